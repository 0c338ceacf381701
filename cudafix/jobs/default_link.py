"""Steps that change where /usr/local/cuda leads, and keep the loader's cache true to that."""

import posixpath
from collections.abc import Iterator

from cudafix.actions.alternatives import ChangeAlternative
from cudafix.actions.files import SetLink
from cudafix.actions.plan import Step
from cudafix.actions.system import RefreshCache, SelectAlternative
from cudafix.jobs.toolkits import DEFAULT_LINK, release_of
from cudafix.loader.cache import CACHE, answers
from cudafix.loader.files import is_under
from cudafix.loader.ldconfig import predict_cache
from cudafix.model.libraries import is_driver_library, is_gpu_library
from cudafix.model.snapshot import Toolkit
from cudafix.model.versions import major
from cudafix.planning.privileges import privilege_for
from cudafix.remedies.libraries.alternatives import links_after
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.alternatives import LINKS, Alternative, Group, groups


def owning_group(context: CheckContext, link: str) -> Group | None:
    """Return the alternatives group that owns a symlink. A runfile may have put its own link in that one's place."""
    entry = context.files.lstat(link)
    for group in groups(context.files):
        if group.links[group.name] == link and (not entry or entry.target == f"{LINKS}/{group.name}"):
            return group
    return None


def choice_of(context: CheckContext, group: Group, home: str) -> str:
    """Return the name under which a group offers this toolkit, or ""."""
    return next((path for path in group.choices if context.files.real(path) == home), "")


def link_steps(context: CheckContext, toolkit: Toolkit) -> Iterator[Step]:
    """Yield the steps that point /usr/local/cuda at a toolkit, and /usr/local/cuda-12 if alternatives own that."""
    files, home = context.files, toolkit.home
    if files.real(DEFAULT_LINK) != home:
        group = owning_group(context, DEFAULT_LINK)
        if group:
            yield from _selecting(context, group, home)
        else:
            path = files.resolve_parent(DEFAULT_LINK)
            yield Step(
                title=f"Point {DEFAULT_LINK} at {home}",
                reason="Builds look for the toolkit there.",
                action=SetLink(path, files.lstat(path), home),
                privilege=privilege_for(context, path),
            )
    of_major = f"{DEFAULT_LINK}-{major(release_of(toolkit))}"
    group = owning_group(context, of_major)
    if group and choice_of(context, group, home) and files.real(of_major) != home:
        yield from _selecting(context, group, home)


def _selecting(context: CheckContext, group: Group, home: str) -> Iterator[Step]:
    link = group.links[group.name]
    choice = choice_of(context, group, home)
    if not choice:
        choice = home
        yield Step(
            title=f"Add {home} to the alternatives for {link}",
            reason="No package brought this toolkit, so they do not know it.",
            action=ChangeAlternative("install", group.name, link, home),
            privilege="root",
        )
    added = Alternative(0, {**dict.fromkeys(group.links, ""), group.name: home})
    links = links_after(context, group, group.choices.get(choice, added))
    yield Step(
        title=f"Point {link} at {home}",
        reason="The alternatives system owns that symlink. It keeps this choice when a newer toolkit comes.",
        action=SelectAlternative(group.name, choice, False, group.record, links),
        privilege="root",
    )


def cached_libraries(context: CheckContext, *, rebuilt: bool) -> dict[str, str]:
    """Return the path that the loader's cache gives for each GPU library: as it is, or once it is rebuilt."""
    settings = context.snapshot.system.loader
    entries = predict_cache(context.files, settings, is_gpu_library) if rebuilt else context.files.cache(CACHE) or ()
    found = answers(entries, settings.subfolders)
    return {name: path for (name, _), path in found.items() if is_gpu_library(name)}


def cache_steps(context: CheckContext, later: CheckContext) -> list[Step]:
    """Return the step that rebuilds the loader's cache, if something else belongs in it `later`."""
    if not context.files.lstat(CACHE) or _files_cached(context) == _files_cached(later):
        return []
    # The rebuild refuses to lose or downgrade a library, except in these folders, where that is the job.
    homes = [toolkit.home for toolkit in context.snapshot.toolkits if toolkit.kind == "standalone"]
    dropped = []
    for name, path in cached_libraries(context, rebuilt=False).items():
        real = context.files.real(path) or path
        if not is_driver_library(name) and any(is_under(real, home) for home in homes):
            dropped.append(posixpath.dirname(path))
    action = RefreshCache(tuple(dict.fromkeys(dropped)))
    reason = "It lists each library by its path."
    privilege = privilege_for(context, CACHE)
    return [Step(title="Rebuild the loader's cache", reason=reason, action=action, privilege=privilege)]


def _files_cached(context: CheckContext) -> dict[str, str | None]:
    return {name: context.files.real(path) for name, path in cached_libraries(context, rebuilt=True).items()}
