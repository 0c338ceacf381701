"""Which file defines a symbol for the binary that uses it, or why none does."""

import re
from collections.abc import Iterator

from cudafix.loader.process import ProcessModel
from cudafix.loader.scopes import Scope
from cudafix.loader.search import Loaded
from cudafix.model.errors import Unknown
from cudafix.model.files import Symbol
from cudafix.model.mangling import readable
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.glibc_loader import tidy
from cudafix.rules.libraries.loader import Considered, Resolution
from cudafix.rules.libraries.symbols import explained_failures


def explain_symbol(context: CheckContext, asked: str, for_file: str) -> list[Resolution]:
    """Follow the look-up of a symbol, named as the loader or as `check` would. Empty if nothing uses such a symbol."""
    name = asked.partition("@")[0]
    if not re.fullmatch(r"[\w:~$]+", name):
        return []
    file = context.files.real(for_file) if for_file else None
    failed = list(_failed(context, name, file))
    if failed:
        return failed
    askers = [(workload.title, process) for workload, process in context.processes]
    if for_file:  # an extension is linked in the process that imports it
        users = [(title, process) for title, process in askers if _binaries(context, process, file)]
        askers = users[:1] or [(for_file, ProcessModel(context.searcher, for_file))]
    answers: dict[str, Resolution] = {}
    try:
        for asker, process in askers:
            answer = _first_use(context, asker, process, name, file)
            if answer:
                answers.setdefault(answer.needed_by, answer)
    except Unknown:
        if name.startswith("_Z"):  # any other word may be a library's short name
            raise
    return list(answers.values())


def _failed(context: CheckContext, name: str, file: str | None) -> Iterator[Resolution]:
    """Yield an answer for each binary that `check` found to lack the symbol."""
    seen = set()
    for failure, finding in explained_failures(context):
        path = context.linker.real_path(failure.binary)
        symbol = next((each for each in failure.symbols if name in (each.name, readable(each.name))), None)
        if symbol and path not in seen and file in (None, path):
            seen.add(path)
            places = [Considered(path, via, "lacks symbol") for path, via in _search_order(context, failure.scope)]
            answer = _answer(context, failure.workload.title, failure.binary, symbol, places)
            yield answer._replace(fault=f"{finding.summary} ({finding.id}).")


def _binaries(context: CheckContext, process: ProcessModel, file: str | None) -> list[tuple[Loaded, Scope]]:
    """List the binaries that must load, or only `file`, each with the scope that it is linked in."""
    first_scopes: dict[Loaded, Scope] = {}
    for scope in process.scopes:
        for binary in scope.local:
            if binary.path and file in (None, context.linker.real_path(binary)):
                first_scopes.setdefault(binary, scope)
    return list(first_scopes.items())


def _first_use(
    context: CheckContext, asker: str, process: ProcessModel, name: str, file: str | None
) -> Resolution | None:
    for binary, scope in _binaries(context, process, file):
        symbol = context.linker.reference(binary, name)
        if not symbol:
            continue
        places: list[Considered] = []
        for path, via in _search_order(context, scope):
            state = "lacks symbol"
            if context.linker.defines(path, symbol):
                state = "later" if any(place.state == "taken" for place in places) else "taken"
            places.append(Considered(path, via, state))
        return _answer(context, asker, binary, symbol, places)
    return None


def _search_order(context: CheckContext, scope: Scope) -> list[tuple[str, str]]:
    """List the files in the order that the loader searches them, each with the name of its scope."""
    names = dict.fromkeys(scope.shared, "global scope")
    for binary in scope.local:
        names.setdefault(binary, "local scope" if scope.shared else "global scope")
    return [(tidy(context, binary.path), via) for binary, via in names.items() if binary.path]


def _answer(context: CheckContext, asker: str, binary: Loaded, symbol: Symbol, places: list[Considered]) -> Resolution:
    taken = next((place for place in places if place.state == "taken"), None)
    remarks = []
    if readable(symbol.name) != symbol.name:
        remarks.append(f"In C++, that is {readable(symbol.name)}.")
    return Resolution(
        library=symbol.name,
        asker=asker,
        needed_by=tidy(context, binary.path),
        resolved=taken.path if taken else None,
        via=taken.via if taken else None,
        version=symbol.version,
        remarks=remarks,
        candidates=places,
        is_symbol=True,
    )
