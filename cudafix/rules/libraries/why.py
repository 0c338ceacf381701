"""Which copy of a library the loader takes for a workload, which it passes over, and why."""

from cudafix.model.errors import Unknown, UsageError
from cudafix.rules.context import CheckContext
from cudafix.rules.engine import diagnose
from cudafix.rules.libraries.loader import Resolution
from cudafix.rules.libraries.symbols import expected_definer, explained_failures, shown
from cudafix.rules.libraries.why_symbol import explain_symbol
from cudafix.rules.stack import loader_of


def explain_library(context: CheckContext, library: str, for_file: str = "") -> list[Resolution]:
    """Follow the loader's search for one file, or else for each workload, and add any fault of the copy it takes."""
    resolutions = loader_of(context).resolve(library, for_file)
    return [resolution._replace(fault=_fault_of(context, resolution)) for resolution in resolutions]


def explain_name(context: CheckContext, name: str, for_file: str = "") -> list[Resolution]:
    """Explain a library or a symbol. A word such as cudnn could be either, and is a library if one is asked for."""
    if context.snapshot.windows:
        return explain_library(context, name, for_file)
    if name.startswith("_") or "::" in name or "@" in name:
        symbols = explain_symbol(context, name, for_file)
        if symbols or ".so" in name:
            return symbols or explain_library(context, name, for_file)
        raise UsageError(f"No binary that cudafix follows uses {name}.", "Name the one that does with --for FILE.")
    try:
        libraries = explain_library(context, name, for_file)
    except Unknown:  # a snapshot records no search for a library named after a symbol
        symbols = explain_symbol(context, name, for_file)
        if not symbols:
            raise
        return symbols
    if any(answer.needed_by or answer.resolved for answer in libraries):
        return libraries
    return explain_symbol(context, name, for_file) or libraries


def _fault_of(context: CheckContext, resolution: Resolution) -> str:
    if not resolution.resolved:
        return ""
    path = resolution.as_searched or resolution.resolved
    spellings = (path, context.files.resolve_parent(path))
    for finding in diagnose(context).findings:
        if finding.severity != "info" and finding.subject in spellings:
            return f"{finding.summary} ({finding.id})."
    return "" if context.snapshot.windows else _symbol_fault(context, resolution.asker, path)


def _symbol_fault(context: CheckContext, asker: str, path: str) -> str:
    """Say which symbol a file lacks: one that it uses, or one that it should define."""
    real = context.files.real(path)
    for failure, finding in explained_failures(context):
        is_for_it = asker.startswith("/") and context.files.real(asker) == context.linker.real_path(failure.binary)
        if asker != failure.workload.title and not is_for_it:
            continue
        symbol = failure.symbols[0]
        definer = expected_definer(failure, symbol)
        if context.linker.real_path(failure.binary) == real:
            return f"Nothing defines {shown(symbol)}, which it uses: {finding.summary} ({finding.id})."
        if definer and context.linker.real_path(definer) == real:
            return f"It does not define {shown(symbol)}: {finding.summary} ({finding.id})."
    return ""
