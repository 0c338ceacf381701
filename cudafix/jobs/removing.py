"""`remove`: take a toolkit or a cuDNN away through whatever installed it, unless something needs it."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from cudafix.actions import AnyAction
from cudafix.actions.alternatives import ChangeAlternative
from cudafix.actions.base import Manual
from cudafix.actions.files import RemoveFile, SetLink
from cudafix.actions.marks import KeepInDnf, MarkPackages
from cudafix.actions.nvidia.removal import KEPT_SUFFIX, RemoveCudnnFiles, SetAside
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Plan, Step, in_sequence
from cudafix.jobs import dependents, footprints
from cudafix.jobs.default_link import cache_steps
from cudafix.jobs.dependents import Going
from cudafix.jobs.footprints import Footprint, size_of
from cudafix.jobs.toolkits import (
    DEFAULT_LINK,
    active_environment,
    asked_title,
    driver_shortfall,
    is_asked_for,
    matching,
    system_toolkits,
    title_of,
    what_is_there,
)
from cudafix.loader.files import is_under
from cudafix.loader.ldconfig import configured_folders
from cudafix.model.libraries import TOOLKIT_LINK
from cudafix.model.notes import Note
from cudafix.model.ownership import Ownership
from cudafix.model.request import Request
from cudafix.model.versions import release
from cudafix.model.wording import first_few, listing, size
from cudafix.planning.environments import conda_step, pip_step
from cudafix.planning.host_adaptation import adapt_to_host
from cudafix.planning.privileges import privilege_for
from cudafix.planning.targets import target_for
from cudafix.projects.specs import Spec
from cudafix.remedies.driver.safeguards import commented_out
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.alternatives import LINKS, groups
from cudafix.rules.libraries.library_dirs import only_root_writes


def plan_removal(
    specs: Sequence[Spec],
    request: Request,
    context: CheckContext,
    ownership: Ownership,
    environments: Callable[[], Sequence[CheckContext]],
) -> Plan:
    """Plan the removal. `environments` gives every known one, and is called only if there is something to remove."""
    footprint = Footprint()
    absent = []
    for spec in sorted(specs, key=lambda spec: spec.name):  # a toolkit's folder takes its cuDNN along
        if not _add(footprint, spec, request, context, ownership):
            absent.append(spec)
    notes = list(_on_absent(context, request, absent, is_all=not footprint.titles))
    if footprint.obstacles or not footprint.titles:
        return Plan(root=request.root, conflicts=tuple(dict.fromkeys(footprint.obstacles)), notes=tuple(notes))
    footprint.packages = dependents.with_metapackages(footprint.packages, ownership.system)
    footprint.conda = dependents.with_metapackages(footprint.conda, ownership.conda)

    going, title = Going(footprint, footprint.paths), listing(footprint.titles)
    steps = _steps(context, going, ownership, title)
    users = [
        *dependents.needing_packages(context, footprint, ownership),
        *dependents.needing_programs(going, ownership),
    ]
    for environment in environments():
        users += dependents.needing_environment(environment, going, steps)
    if users:
        advice = "Once nothing needs it, run this again. `cudafix check --all` lists the environments."
        return Plan(
            root=request.root, conflicts=(f"cudafix leaves {title}, which is in use.", *dict.fromkeys(users), advice)
        )
    notes += map(Note, _remarks(context, going))
    notes += map(Note, _on_next_default(context, dependents.without(context, going, steps)))
    steps = in_sequence(steps, allow_disruption=request.allow_disruption)
    return Plan(root=request.root, steps=tuple(steps), notes=tuple(notes))


def _add(going: Footprint, spec: Spec, request: Request, context: CheckContext, ownership: Ownership) -> bool:
    """Add what a SPEC names: the system's, or else the active environment's. Return whether there is any."""
    earlier = len(going.titles)
    if spec.name == "cuda":
        for toolkit in matching(system_toolkits(context), spec):
            footprints.add_toolkit(going, context, toolkit, ownership.system)
        if len(going.titles) == earlier:
            footprints.add_leftovers(going, spec, ownership.system)
    else:
        for copy in footprints.system_cudnns(context, ownership.system):
            if is_asked_for(copy.version, spec):
                footprints.add_cudnn(going, context, copy, ownership.system)
    python = None if request.for_system else active_environment(context)
    if len(going.titles) == earlier and python:
        footprints.add_environments_own(going, context, spec, ownership.conda)
        if python.project and len(going.titles) > earlier:
            manifest = python.project.manifest
            going.obstacles.append(
                f"{going.titles[-1]} comes from {manifest}. Take it out there, or a sync brings it back."
            )

    releases = list(dict.fromkeys(release(title.partition(" ")[2]) for title in going.titles[earlier:]))
    if len(releases) > 1:
        advice = f"Name each that is to go, as in `cudafix remove {spec.name}=={releases[0]}`."
        going.obstacles.append(f"{asked_title(spec)} may be {listing(releases, 'or')}. {advice}")
    for folder in going.folders:
        going.obstacles += _why_not_aside(context, folder, going, ownership)
    return bool(releases)


def _why_not_aside(context: CheckContext, folder: str, going: Footprint, ownership: Ownership) -> Iterator[str]:
    for mount in (*ownership.mount_points, *context.snapshot.system.mount_points):
        if is_under(mount, folder):
            yield f"{mount} is a mount point, whose files other machines may share. Unmount it first."
    for toolkit in context.snapshot.toolkits:
        if is_under(toolkit.home, folder) and toolkit.home not in going.homes:
            yield f"{folder} also holds the toolkit {toolkit.home}. Move that out first."


def _on_absent(context: CheckContext, request: Request, absent: Sequence[Spec], *, is_all: bool) -> Iterator[Note]:
    python = None if request.for_system else active_environment(context)
    where = f"on the system or in {python.prefix}" if python else "on the system"
    for spec in absent:
        yield Note(f"{asked_title(spec)} is not installed {where}.", "outcome" if is_all else "general")
    if any(spec.name == "cuda" for spec in absent):
        yield Note(what_is_there(system_toolkits(context)))
    kept = context.files.glob(f"/usr/local/.cud*{KEPT_SUFFIX}") + context.files.glob(f"/opt/.cud*{KEPT_SUFFIX}")
    if absent and kept:
        room = size(size_of(context.files, (), kept))
        yield Note(f"{room} are left in {listing(kept)}. {_kept(context, kept[0])}")


def _steps(context: CheckContext, going: Going, ownership: Ownership, title: str) -> list[Step]:
    """Return the steps in their order. The symlinks go first, so that none is left dangling by a run that stops."""
    footprint = going.footprint
    links = [*_alternative_steps(context, footprint), *_link_steps(context, footprint)]
    steps = [
        *links,
        *_package_steps(context, footprint, ownership, title),
        *_environment_steps(context, footprint, title),
    ]
    for folder in dict.fromkeys(footprint.folders):
        room = size(size_of(context.files, (), [folder]))
        action = SetAside(folder, _free_name(context, folder))
        steps.append(
            _on_path(context, folder, f"Remove {folder}", f"This frees {room}. {_kept(context, folder)}", action)
        )
    entries = [(path, context.files.lstat(path)) for path in dict.fromkeys(footprint.files)]
    if entries:
        removal = RemoveCudnnFiles(tuple((path, entry) for path, entry in entries if entry))
        path = min(footprint.files, key=lambda path: privilege_for(context, path))  # "root" before "user"
        reason = (
            f"No package owns them. This frees {size(size_of(context.files, dict(entries)))}. {_kept(context, path)}"
        )
        steps.append(_on_path(context, path, "Remove cuDNN's files", reason, removal))
    steps += _loader_steps(context, footprint)
    steps += cache_steps(context, dependents.without(context, going, steps))
    return steps


def _on_path(context: CheckContext, path: str, title: str, reason: str, action: AnyAction) -> Step:
    return Step(title=title, reason=reason, action=action, privilege=privilege_for(context, path))


def _kept(context: CheckContext, path: str) -> str:
    """Say when the room is free. What root removes is in root's journal."""
    sudo = "sudo " if context.snapshot.user.uid and privilege_for(context, path) == "root" else ""
    return f"The files are kept for undo, so the room is free after `{sudo}cudafix history --prune`."


def _free_name(context: CheckContext, folder: str) -> str:
    parent, name = posixpath.split(folder)
    kept_as, number = f".{name}{KEPT_SUFFIX}", 1
    while context.files.lstat(f"{parent}/{kept_as}"):
        number += 1
        kept_as = f".{name}.{number}{KEPT_SUFFIX}"
    return kept_as


def _alternative_steps(context: CheckContext, going: Footprint) -> Iterator[Step]:
    """Deselect what goes, and take out the choices that no package's script will."""
    files = context.files
    for group in groups(files):
        link = group.links[group.name]
        leaving = [path for path in group.choices if files.real(path) in going.homes]
        others = [path for path in group.choices if path not in leaving and files.stat(path)]
        successor = max(others, key=lambda path: group.choices[path].priority, default="")
        for path in leaving:
            is_selected = files.real(f"{LINKS}/{group.name}") == files.real(path)
            fields = (group.name, link, path, group.choices[path].priority, successor if is_selected else "")
            if is_selected and (files.text(group.record) or "").startswith("manual"):
                title, reason = f"Let the alternatives choose {link} again", f"It was set to {path}."
                yield Step(title=title, reason=reason, action=ChangeAlternative("auto", *fields), privilege="root")
            if files.real(path) in going.folders:
                title, reason = f"Take {path} out of the alternatives for {link}", "No package will do that."
                yield Step(title=title, reason=reason, action=ChangeAlternative("remove", *fields), privilege="root")


def _link_steps(context: CheckContext, going: Footprint) -> Iterator[Step]:
    """Point /usr/local/cuda at the best toolkit that stays, and remove the other symlinks to what goes."""
    files, owned = context.files, going.paths
    for path in map(files.resolve_parent, (*files.glob("/usr/local/cuda*"), *files.glob("/opt/cuda*"))):
        entry = files.lstat(path)
        if not entry or entry.kind != "link" or not TOOLKIT_LINK.fullmatch(posixpath.basename(path)) or path in owned:
            continue
        if files.real(path) not in going.homes or any(is_under(link, LINKS) for link in files.trace(path).links):
            continue
        home, reason = _next_default(context, going, entry.uid)
        if home and path == files.resolve_parent(DEFAULT_LINK):
            yield _on_path(context, path, f"Point {path} at {home}", reason, SetLink(path, entry, home))
        else:
            yield _on_path(
                context, path, f"Remove the symlink {path}", "It would lead nowhere.", RemoveFile(path, entry)
            )


def _next_default(context: CheckContext, going: Footprint, owner: int) -> tuple[str, str]:
    """Return the folder of the newest toolkit that stays, if possible one that the driver runs, and the reason."""
    staying = [each for each in system_toolkits(context) if each.kind == "standalone" and each.nvcc]
    staying = [each for each in staying if each.home not in going.homes and only_root_writes(context, each.home, owner)]
    runnable = [each for each in staying if not driver_shortfall(context, each)]
    if runnable and runnable != staying:
        return runnable[-1].home, "Of the toolkits that stay, that is the newest which the driver runs."
    return staying[-1].home if staying else "", "That is the newest toolkit that stays."


def _on_next_default(context: CheckContext, later: CheckContext) -> Iterator[str]:
    """Warn if the default passes to a toolkit that is too new for the driver."""
    home = later.files.real(DEFAULT_LINK)
    if home == context.files.real(DEFAULT_LINK):
        return
    for toolkit in system_toolkits(context):
        if toolkit.home == home and (shortfall := driver_shortfall(context, toolkit)):
            yield f"{title_of(toolkit)} becomes the default. {shortfall}"


def _package_steps(context: CheckContext, going: Footprint, ownership: Ownership, title: str) -> Iterator[Step]:
    if not going.packages:
        return
    yield from _driver_keeping_steps(context, going, ownership)
    manager = context.snapshot.system.package_manager
    names = tuple(sorted(package.name for package in going.packages))
    room = size(size_of(context.files, {path for package in going.packages for path in package.paths}))
    reason = f"This frees {room}, and the driver stays. Undo works as long as a repository has these versions."
    action = SystemPackages("remove", names, manager) if manager else Manual()
    yield Step(title=f"Remove the packages of {title}", reason=reason, action=action, privilege="root")


def _driver_keeping_steps(context: CheckContext, going: Footprint, ownership: Ownership) -> Iterator[Step]:
    """Mark the driver as wanted, where the package manager may have it only for the toolkit's sake."""
    manager = context.snapshot.system.package_manager
    action: MarkPackages | KeepInDnf
    if manager == "apt":
        action = MarkPackages(tuple(dependents.orphaned_driver(going.packages, ownership.system)))
    elif manager == "dnf":
        is_dnf5 = (context.files.real("/usr/bin/dnf") or "").endswith("dnf5")
        action = KeepInDnf(tuple(dependents.driver_of_metapackages(going.packages, ownership.system)), is_dnf5)
    else:
        return
    if action.names:
        reason = f"Otherwise the next `{manager} autoremove` could take {first_few(action.names)}."
        yield Step(title="Keep the driver", reason=reason, action=action, privilege="root")


def _environment_steps(context: CheckContext, going: Footprint, title: str) -> Iterator[Step]:
    environment = target_for(context).environment if going.conda or going.wheels else None
    if not environment:
        return
    title = f"Remove {title} from {environment.prefix}"
    kept = f"{_kept(context, f'{environment.prefix}/bin')} What the installer's cache shares stays there."
    if going.conda:
        room = size(size_of(context.files, {path for package in going.conda for path in package.paths}))
        names = [package.name for package in going.conda]
        yield adapt_to_host(context, conda_step(title, f"This frees {room}. {kept}", "remove", names, environment))
    if going.wheels:
        room = size(sum(footprints.size_of_wheel(context.files, wheel) for wheel in going.wheels))
        names = [wheel.name for wheel in going.wheels]
        yield adapt_to_host(context, pip_step(title, f"This frees {room}. {kept}", "remove", names, environment))


def _loader_steps(context: CheckContext, going: Footprint) -> Iterator[Step]:
    """Comment out the lines of ld.so.conf that name a folder which is set aside. A package's own file is left to it."""
    lines: dict[str, list[int]] = {}
    for named in configured_folders(context.files):
        if any(is_under(named.folder, folder) for folder in going.folders) and named.file not in going.paths:
            lines.setdefault(named.file, []).append(named.line)
    for path, numbers in lines.items():
        action = commented_out(context, path, numbers, "removed")
        yield _on_path(context, path, f"Take its library folder out of {path}", "That folder will be gone.", action)


def _remarks(context: CheckContext, going: Going) -> Iterator[str]:
    files, footprint = context.files, going.footprint
    for home in footprint.homes:
        libraries = [path for path in files.glob(f"{home}/lib64/libcudnn.so.*") if files.real(path)]
        if libraries and home in footprint.folders:
            yield f"The cuDNN that was copied into {home} goes with it."
        elif libraries and not going.takes(files.real(libraries[0]) or ""):
            yield f"The cuDNN that was copied into {home} stays, as do other files there that no package owns."
        if files.real(DEFAULT_LINK) == home:
            yield f"{home} has been the default toolkit. `cudafix use` chooses among those that stay."
    for name in ("CUDA_HOME", "CUDA_PATH", "PATH", "LD_LIBRARY_PATH"):
        named = context.snapshot.variables.get(name, "").split(":")
        gone = [path for path in named for home in footprint.homes if home != "/usr" and is_under(path, home)]
        if gone:
            yield f"{name} names {gone[0]}. Take that out where it is set."
