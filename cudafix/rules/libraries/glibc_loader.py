"""The Loader of Linux: answers from the model of glibc's ld.so."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from cudafix.loader.process import Lookup, ProcessModel
from cudafix.loader.search import Candidate
from cudafix.model.errors import Unknown
from cudafix.model.libraries import stem, suffix
from cudafix.model.snapshot import DlopenCall, Workload
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.failures import failures
from cudafix.rules.libraries.library_dirs import copies, library_folders, version_of
from cudafix.rules.libraries.loader import Considered, Library, Resolution
from cudafix.rules.libraries.origins import how_reached


class GlibcLoader:
    def __init__(self, context: CheckContext) -> None:
        self._context = context

    def loaded(self, workload: Workload, stem: str) -> Library | None:
        context = self._context
        for dependency in context.dependencies():
            if (
                dependency.workload is workload
                and dependency.name.startswith(f"{stem}.so")
                and dependency.lookup.loaded
            ):
                path = dependency.lookup.loaded.path
                return Library(context.files.resolve_parent(path), version_of(context, path) or suffix(dependency.name))
        return None

    def stopped_workloads(self) -> set[str]:
        return {dependency.workload.name for dependency in failures(self._context)}

    def installed_cudnn(self) -> list[Library]:
        context = self._context
        found: dict[tuple[str, str], Library] = {}
        with suppress(Unknown):
            for folder in library_folders(context):
                for name in folder.names:
                    real = context.files.real(folder.at(name)) if name.startswith("libcudnn.so.") else None
                    if real:
                        version = version_of(context, real) or suffix(name)
                        found.setdefault((posixpath.dirname(real), version), Library(real, version))
        return list(found.values())

    def resolve(self, library: str, for_file: str) -> list[Resolution]:
        context = self._context
        if for_file:
            process = ProcessModel(context.searcher, for_file)
            process.open_deferred()
            askers = [(for_file, process)]
        else:
            askers = [(workload.title, process) for workload, process in context.processes]
        resolutions = [
            self._resolution(asker, process, lookup, needed_by=lookup.requester.path)
            for asker, process in askers
            for lookup in _asking(process, library)
        ]
        if resolutions:
            return _without_repeats(context, resolutions)
        # Nothing asks for it, so show what a dlopen would get.
        name = library if ".so" in library else f"lib{library.removeprefix('lib')}.so"
        for asker, process in askers:
            fresh = ProcessModel(context.searcher, process.program.path)
            resolutions.append(self._resolution(asker, fresh, fresh.open(DlopenCall(name)), needed_by=""))
        return resolutions

    def _resolution(self, asker: str, process: ProcessModel, lookup: Lookup, *, needed_by: str) -> Resolution:
        context, name = self._context, posixpath.basename(lookup.name)
        unresolved = Resolution(name, asker, needed_by, None, None, "", [], self._candidates(process, lookup))
        if not lookup.loaded or lookup.fails:
            return unresolved
        taken = lookup.candidates[-1]
        remarks = how_reached(context, taken) if taken.via != "path" else []
        if lookup.loaded.elf.soname not in ("", name):
            remarks.append(f"Its SONAME is {lookup.loaded.elf.soname}.")
        version = version_of(context, lookup.loaded.path)
        return unresolved._replace(
            resolved=tidy(context, taken.path), as_searched=taken.path, via=taken.via, version=version, remarks=remarks
        )

    def _candidates(self, process: ProcessModel, lookup: Lookup) -> list[Considered]:
        """List the places that the search tries, then the copies that it never reaches."""
        context = self._context
        searched = [*lookup.candidates, *process.passed_over(lookup)]
        considered = [_considered(candidate, lookup) for candidate in searched]
        seen = {context.files.real(place.path) for place in searched if place.state in ("taken", "later", "fatal")}
        for path in copies(context, posixpath.basename(lookup.name), process.program.elf.abi):
            if context.files.real(path) not in seen:
                considered.append(Considered(path, "", "not searched"))
        return [place._replace(path=tidy(context, place.path)) for place in considered]


def _without_repeats(context: CheckContext, resolutions: list[Resolution]) -> list[Resolution]:
    """Leave out an extension's answer where it only repeats that of the framework which it imports first."""
    titles = {workload.name: workload.title for workload in context.snapshot.workloads}
    beneath = {workload.title: titles.get(workload.on_top_of) for workload in context.snapshot.workloads}
    return [each for each in resolutions if each._replace(asker=beneath.get(each.asker) or "") not in resolutions]


def _considered(candidate: Candidate, lookup: Lookup) -> Considered:
    if candidate.state == "taken" and lookup.missing_version:
        return Considered(candidate.path, candidate.via, "lacks version", lookup.missing_version)
    if candidate.state == "absent" and candidate.via == "ld.so.cache":
        return Considered(candidate.path, candidate.via, "stale in cache")
    return Considered(candidate.path, candidate.via, candidate.state, candidate.detail)


def _asking(process: ProcessModel, library: str) -> Iterator[Lookup]:
    """Yield the process's searches for a library. "cudnn" and "libcudnn" stand for whichever version is asked for."""
    if ".so" in library:
        lookup = process.find(library)
        if lookup and lookup.candidates:
            yield lookup
        return
    wanted = f"lib{library.lower().removeprefix('lib')}"
    for name in dict.fromkeys(posixpath.basename(lookup.name) for lookup in process.lookups):
        lookup = process.find(name)
        if lookup and stem(name).lower() == wanted:
            yield lookup


def tidy(context: CheckContext, path: str) -> str:
    """Take out the ".." that an RPATH leaves in a path, where that changes nothing."""
    short = posixpath.normpath(path)
    if ".." in path.split("/") and context.files.resolve_parent(short) != context.files.resolve_parent(path):
        return path
    return short
