"""The binaries that load, and then lack a symbol."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from cudafix.frameworks.extensions.binaries import is_torch_library
from cudafix.frameworks.extensions.choosing import is_plugin
from cudafix.loader.linking import Unlinked
from cudafix.loader.process import ProcessModel
from cudafix.loader.scopes import Scope
from cudafix.loader.search import Loaded
from cudafix.model.errors import Unknown
from cudafix.model.files import Symbol
from cudafix.model.patterns import regex
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import DlopenCall, Package, Workload
from cudafix.rules.context import CheckContext, cached_per_context
from cudafix.rules.packages.requirements import pins_of

_OF_TORCH = regex(r"_Z(T[VISWH]|GV)?Z?N?[KRO]*(3c10|2at|5torch|6caffe2|4c10d)|aoti_torch_|torch_|THP")


class LinkFailure(NamedTuple):
    """One binary of a workload, and the symbols that it lacks."""

    workload: Workload
    process: ProcessModel
    binary: Loaded
    symbols: tuple[Symbol, ...]
    scope: Scope
    is_optional: bool = False  # the package may work without this binary

    @property
    def stops_loading(self) -> bool:
        """Whether the load itself fails. Otherwise the program dies if it calls one of them."""
        return any(self.scope.stops_at(symbol.is_call) for symbol in self.symbols)


class Linked(NamedTuple):
    failures: list[LinkFailure]
    unknown: dict[str, Unknown]  # why a workload's symbols could not be judged, by its name


@cached_per_context
def linked(context: CheckContext) -> Linked:
    """Link every binary that a workload must load."""
    result = Linked([], {})
    for workload, process in context.processes:
        if not workload.name:
            continue
        try:
            failures = list(_failures(context, workload, process))
            result.failures.extend(failures or _optional_failures(context, workload, process))
        except Unknown as error:
            result.unknown[workload.name] = error
    return result


def links(context: CheckContext, name: str) -> bool | None:
    """Tell whether a workload's binaries find all their symbols. None if they were not judged, or do not all load."""
    judged = next((pair for pair in context.processes if pair[0].name == name), None)
    if not judged or name in linked(context).unknown:
        return None
    workload, process = judged
    failures = linked(context).failures
    failed = {failure.binary.path for failure in failures if failure.workload is workload}
    failed_beneath = {failure.binary.path for failure in failures if failure.workload.name == workload.on_top_of}
    if failed:
        return False if failed - failed_beneath else None
    if workload.binaries and not any(binary.essential for binary in workload.binaries):
        return None
    # What is opened lazily after the start, such as cuDNN's parts, is no binary of the workload's own.
    own_scopes = [process.scopes[0], *(scope for scope in process.scopes if not scope.is_lazy)]
    return True if all(scope.is_whole for scope in own_scopes) else None


def is_of_torch(symbol: Symbol) -> bool:
    """Tell whether a symbol is in one of PyTorch's namespaces, or in its C interface."""
    return _OF_TORCH.match(symbol.name) is not None


def package_of(context: CheckContext, binary: Loaded) -> Package | None:
    """Return the package that a binary came from."""
    path = context.linker.real_path(binary)
    return context.linker.wheel_of(path) or context.owner(path)


def _failures(context: CheckContext, workload: Workload, process: ProcessModel) -> Iterator[LinkFailure]:
    started = process.scopes[0].local if workload.package else ()  # the interpreter is taken to start
    for unlinked in context.linker.unlinked(process.scopes, done=started):
        symbols = _beyond_doubt(context, workload, process, unlinked)
        if symbols:
            yield LinkFailure(workload, process, unlinked.binary, symbols, unlinked.scope)


def _optional_failures(context: CheckContext, workload: Workload, process: ProcessModel) -> list[LinkFailure]:
    """Find the optional binaries that are built for another PyTorch.

    If none is essential they may be alternatives, so it takes all of them to fail. Beside an essential one, they are
    worth the time only if the package's pin on PyTorch is broken: one for the stable ABI links whatever the others do.
    """
    package = context.snapshot.wheel(workload.package)
    if not package or not workload.on_top_of:
        return []
    has_essential = any(binary.essential for binary in workload.binaries)
    if has_essential and not _breaks_torch_pin(context, package):
        return []
    failures: list[LinkFailure] = []
    failed = 0
    for binary in workload.binaries:
        elf = context.files.elf(binary.path)
        is_optional_part = is_plugin(posixpath.relpath(binary.path, package.location))
        if binary.essential or not elf or is_optional_part or not any(map(is_torch_library, elf.needed)):
            continue
        trial = process.fork()
        trial.open(DlopenCall(binary.path))
        found = [failure for failure in _failures(context, workload, trial) if _is_from(context, failure, package)]
        found = [failure for failure in found if any(map(is_of_torch, failure.symbols))]
        if not found and not has_essential:
            return []
        failures += found
        failed += bool(found)
    is_left_with_none = workload.needs_a_binary and failed == len(workload.binaries)
    return [failure._replace(is_optional=not is_left_with_none) for failure in failures]


def _breaks_torch_pin(context: CheckContext, package: Package) -> bool:
    torch = context.snapshot.wheel("torch")
    pins = [pin for pin in pins_of(context, package, "torch") if pin.name == "torch"]
    return torch is not None and any(pin.is_broken_by(torch.version) for pin in pins)


def _is_from(context: CheckContext, failure: LinkFailure, package: Package) -> bool:
    return context.linker.real_path(failure.binary) in package.files


def _beyond_doubt(
    context: CheckContext, workload: Workload, process: ProcessModel, unlinked: Unlinked
) -> tuple[Symbol, ...]:
    """Leave out the symbols that code which cudafix does not read may supply."""
    symbols = unlinked.symbols
    if workload.package:
        # Python code can open any of these with RTLD_GLOBAL first. A second copy that it opens by path, as PyTorch
        # does with NVIDIA's wheels, is no help to a binary that is bound to the first.
        others = [binary for binary in process.binaries if binary.elf.soname not in unlinked.scope.by_name]
        loaded = [context.linker.real_path(binary) for binary in others]
        symbols = context.linker.still_missing(unlinked, loaded)
        if symbols:
            symbols = context.linker.still_missing(unlinked, [*loaded, *_within_reach(context, process, unlinked)])
        if not process.program.elf.needed:  # the interpreter is a script, or cannot be read
            symbols = tuple(symbol for symbol in symbols if not symbol.is_pythons)
    elif not process.program.elf.is_program:  # a library by itself leaves symbols to the program that loads it
        symbols = tuple(symbol for symbol in symbols if symbol.version)
    if unlinked.scope is not process.scopes[0]:  # what a library opens lazily, it may call only in part
        symbols = tuple(symbol for symbol in symbols if unlinked.scope.stops_at(symbol.is_call))
    return symbols


def _within_reach(context: CheckContext, process: ProcessModel, unlinked: Unlinked) -> Iterator[str]:
    """Yield the libraries of a binary's package and of those that it requires, but no second copy of a loaded one."""
    package = package_of(context, unlinked.binary)
    if not package:
        return
    names = {package.name, *(name_of(line) for line in package.requires)}
    loaded = {posixpath.basename(binary.path) for binary in process.binaries}
    for other in context.snapshot.packages:
        if other.manager != "pip" or other.name not in names:
            continue
        for path in other.files:
            elf = context.files.elf(path) if posixpath.basename(path) not in loaded else None
            if elf and not elf.defect and elf.soname not in loaded and "/stubs/" not in path:
                yield context.files.real(path) or path
