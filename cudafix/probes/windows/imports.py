"""Find the extensions of PyTorch that import a function which its DLLs do not export (WinError 127).

`import torch` has loaded every DLL in torch\\lib by then, so those are the ones that an extension gets.
"""

import ntpath
import re

from cudafix.frameworks.reading import ProbeContext
from cudafix.loader.windows.functions import UnreadableImage, imported_functions, not_exported
from cudafix.model.errors import Unknown
from cudafix.model.snapshot import Package, Skip, Snapshot
from cudafix.model.windows import MissingImports, is_torch_dll

_PYTHON_TAG = re.compile(r"\.cp(\d+)t?-", re.I)
_MAIN_MODULE = re.compile(r"_C\.")  # by PyTorch's convention
_MOST_MODULES = 40  # a package with more, such as SciPy, is no extension of PyTorch


def probe_missing_imports(context: ProbeContext, snapshot: Snapshot) -> None:
    """Record one module of each package that cannot be loaded with this PyTorch."""
    torch = next((workload for workload in snapshot.workloads if workload.name == "torch"), None)
    if not torch or not snapshot.windows:
        return
    dlls = {ntpath.basename(path).lower(): path for path in context.find(torch.location, "lib/*.dll")}
    for package in snapshot.packages:
        if package.name == torch.package or package is not snapshot.wheel(package.name):
            continue
        try:
            missing = _of_package(context, package, dlls)
        except (Unknown, UnreadableImage):
            snapshot.skipped.append(Skip("library.symbol-missing", f"the imports of {package.name} cannot be followed"))
            continue
        if missing:
            snapshot.windows.missing_imports.append(missing)


def _of_package(context: ProbeContext, package: Package, dlls: dict[str, str]) -> MissingImports | None:
    """Judge a package by its main module, or else by all: it may have one for each release of PyTorch."""
    modules = [path for path in package.files if _is_for_this_python(context, path)]
    if len(modules) > _MOST_MODULES:
        return None
    linked = [path for path in modules if any(map(is_torch_dll, context.needed(path)))]
    main = [path for path in linked if _MAIN_MODULE.match(ntpath.basename(path))]
    first = None
    for path in main or linked:
        missing = _of_module(context, package, path, dlls)
        if not missing:
            return None
        first = first or missing
    return first


def _is_for_this_python(context: ProbeContext, path: str) -> bool:
    tag = _PYTHON_TAG.search(ntpath.basename(path))
    return path.lower().endswith(".pyd") and (not tag or tag[1] == context.python.version.replace(".", ""))


def _of_module(context: ProbeContext, package: Package, path: str, dlls: dict[str, str]) -> MissingImports | None:
    with context.reader.open(path) as file:
        imported = imported_functions(file)
    # PyTorch's own DLLs first: where they lack something, that is the cause.
    for name in sorted(imported, key=lambda name: not is_torch_dll(name)):
        dll = dlls.get(name.lower())
        if not dll:
            continue
        with context.reader.open(dll) as file:
            missing = not_exported(file, imported[name])
        if missing:
            return MissingImports(package.name, path, dll, missing[0], len(missing))
    return None
