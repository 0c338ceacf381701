"""Find how a project's folders and repositories are built, by reading their files."""

import os
import re
from collections.abc import Iterable
from functools import cache
from urllib.parse import unquote

from msgspec.structs import replace

from cudafix.actions.base import outside
from cudafix.frameworks.names import extensions_with
from cudafix.host import children
from cudafix.host.machine import require_answer
from cudafix.model.requirements import normalised
from cudafix.projects.builds import BuildSystem, build_system
from cudafix.projects.contents import Source
from cudafix.projects.limits import LARGEST_FILE

_FILES = ("setup.py", "pyproject.toml")
_REPOSITORY = re.compile(r"git\+((?:https?|ssh|git|file)://[^/]*/[^@#]*)(?:@([^#]+))?(?:#(.*))?")
_FETCH_SECONDS = 60


def build_systems(sources: Iterable[Source], root: str, *, may_fetch: bool) -> dict[Source, BuildSystem]:
    """Return how each source is built. Without `may_fetch`, a remote one is known only by its name."""
    found = {}
    for source in sources:
        if source.is_wheel:
            found[source] = BuildSystem()
            continue
        texts = None
        if source.folder:
            texts = tuple(_local_text(outside(root, os.path.join(source.folder, name))) for name in _FILES)
        elif may_fetch or source.address.startswith("git+file:"):
            texts = _repository_texts(source.address)
        system = build_system(*texts) if texts else BuildSystem(is_read=False)
        if not texts and _likely_name(source) in _compiled_names():
            system = replace(system, needs_torch=True)
        found[source] = system
    return found


def _compiled_names() -> set[str]:
    return {name for name, framework in extensions_with("compiled").items() if framework == "torch"}


def _likely_name(source: Source) -> str:
    repository = _REPOSITORY.fullmatch(source.address)
    last_part = repository[1].rstrip("/").rpartition("/")[2] if repository else ""
    return source.name or normalised(last_part.removesuffix(".git"))


def _local_text(path: str) -> str:
    require_answer(path)
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(LARGEST_FILE)
    except OSError:
        return ""


@cache  # a run plans more than once
def _repository_texts(address: str) -> tuple[str, ...] | None:
    """Fetch the two files of a git address, with no checkout. None if that fails."""
    repository = _REPOSITORY.fullmatch(address)
    if not repository:
        return None
    url, revision, fragment = repository.groups("")
    folder = unquote(fragment.partition("subdirectory=")[2].partition("&")[0]).strip("/")
    variables = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    variables["GIT_TERMINAL_PROMPT"] = "0"
    import tempfile  # which few plans need

    with tempfile.TemporaryDirectory(prefix="cudafix-") as clone:

        def git(*words: str) -> children.Finished:
            return children.run(["git", "-C", clone, *words], seconds=_FETCH_SECONDS, variables=variables)

        if git("init", "--bare").problem or git("remote", "add", "--", "origin", url).problem:
            return None
        fetch = ("fetch", "--depth=1", "--filter=blob:none", "--no-tags", "--", "origin")
        fetched = git(*fetch, unquote(revision) or "HEAD")
        # No server looks up an abbreviated commit, and the newest is likely built in the same way.
        if fetched.problem and revision and not fetched.timed_out:
            fetched = git(*fetch, "HEAD")
        if fetched.problem:
            return None
        paths = [f"{folder}/{name}".lstrip("/") for name in _FILES]
        return tuple(git("cat-file", "blob", f"FETCH_HEAD:{path}").output[:LARGEST_FILE] for path in paths)
