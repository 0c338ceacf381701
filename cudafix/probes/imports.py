"""Find what would stop a GPU package's Python code at import, without importing it.

A file that is gone or a requirement that is not installed is only a suspect, since images are often pruned and
installed with --no-deps. It counts if an unconditional import statement leads to it.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from typing import Literal

from cudafix.frameworks.names import PACKAGED
from cudafix.frameworks.python_sources import imports_of, is_undefined, source_of
from cudafix.frameworks.reading import ProbeContext
from cudafix.model.imports import BrokenImport
from cudafix.model.patterns import regex
from cudafix.model.requirements import name_of, normalised
from cudafix.model.snapshot import Package, Skip, Snapshot, Workload
from cudafix.model.versions import numbers
from cudafix.model.wording import first_few

_MOST_MODULES = 3000
_LONGEST_SOURCE = 1 << 20
_LONGEST_NOTICE = 2000  # a module of this many bytes may be only a licence and a docstring
_LONGEST_RECORD = 1 << 25
# The requirements whose module has another name.
_MODULES = {"absl-py": "absl", "pillow": "PIL", "protobuf": "google.protobuf", "pyyaml": "yaml"}
_TORCH_HELPER = "bin/torch_shm_manager"  # PyTorch refuses to be imported without it
_OFTEN_PRUNED = regex(r"/(?:_?tests?|testing|examples?|benchmarks?|docs?|conftest)(?:/|$)|/test_|_test$")
_PYTHON_TAG = regex(r"\.cpython-(\d+)")


def probe_imports(context: ProbeContext, snapshot: Snapshot) -> None:
    """Add the broken imports of each package to the snapshot, and a skip for a framework of which nothing is known."""
    installed: set[str] = {normalised(package.name) for package in context.packages}
    for workload in snapshot.workloads:
        package = snapshot.wheel(workload.package)
        top = _top_module(package, workload) if package else ""
        if not package or not top:
            continue
        broken = list(_unmet_requirements(context, package, workload, top, installed))
        broken += _old_requirements(context, snapshot, package, workload, top)
        snapshot.broken_imports += _hiding_module(context, snapshot, package, workload, top)
        if workload.name in PACKAGED:
            sizes = _recorded_sizes(context, package)
            gone = list(_absent_sources(context, package.location, sizes))
            broken += _damaged_files(context, package, workload, top, sizes, gone)
            broken += _other_python(context, package, workload)
            if workload.cuda.is_unknown and not broken:
                reason = f"the CUDA release of {workload.title} is not known: {workload.cuda.origin}"
                snapshot.skipped += [Skip(fault, reason) for fault in ("driver.too-old", "gpu.arch-unsupported")]
        else:
            lost = _lost_sources(context, package, top)
            broken += _lost_imports(context, package, workload, top, lost)
            gone = [path.removeprefix(f"{package.location}/") for path in lost.values()]
        unreached = [name for name in gone if not _OFTEN_PRUNED.search(name.removesuffix(".py"))]
        if unreached and not broken:
            snapshot.skipped.append(_unreached_skip(workload, unreached))
        snapshot.broken_imports += broken


def _top_module(package: Package, workload: Workload) -> str:
    """Return the folder in site-packages that holds the workload, or ""."""
    site, location = (path.replace("\\", "/") for path in (package.location, workload.location))
    top = location.removeprefix(f"{site}/").partition("/")[0]
    return top if top.isidentifier() else ""


def _hiding_module(
    context: ProbeContext, snapshot: Snapshot, package: Package, workload: Workload, top: str
) -> Iterator[BrokenImport]:
    """Yield the module of the same name that Python finds before the installed package, if there is one."""
    reader = context.reader
    installed = source_of(reader, package.location, top)
    if not installed:
        return
    # A process that runs a script searches that script's folder, and not its working folder.
    here = [] if snapshot.process else [reader.working_folder]
    for folder in (*here, *context.python.site_folders):
        found = source_of(reader, folder.rstrip("/"), top)
        if found:
            if reader.real(found) != reader.real(installed):
                kind: Literal["hidden here", "hidden"] = "hidden here" if folder in here else "hidden"
                yield BrokenImport(workload.name, kind, found.removesuffix("/__init__.py"))
            return


def _unmet_requirements(
    context: ProbeContext, package: Package, workload: Workload, top: str, installed: set[str]
) -> Iterator[BrokenImport]:
    suspects = {}
    for line in package.requires:
        name = name_of(line)
        if ";" in line or "@" in line or name in installed or name.startswith("nvidia-"):
            continue
        module = _MODULES.get(name, name.replace("-", "_"))
        path = module.replace(".", "/")
        if not context.in_site_packages(path, f"{path}.*"):  # it may be there without its metadata
            suspects[module] = line.strip()
    if context.reader.variables.get("PYTHONPATH"):  # or anywhere on that
        return
    for module, importer in _imported(context, package.location, top, {top}, suspects).items():
        yield BrokenImport(workload.name, "not installed", suspects[module], importer)


def _old_requirements(
    context: ProbeContext, snapshot: Snapshot, package: Package, workload: Workload, top: str
) -> Iterator[BrokenImport]:
    """Yield each requirement that is older than its lower bound, and lacks a name that the import takes from it."""
    suspects = {}
    for line in package.requires:
        name, bound = name_of(line), line.partition(">=")[2]
        wheel = snapshot.wheel(name) if bound and ";" not in line and not name.startswith("nvidia-") else None
        if wheel and numbers(wheel.version) < numbers(bound.strip()):
            suspects[_MODULES.get(name, name.replace("-", "_"))] = line.strip(), wheel
    if not suspects or context.reader.variables.get("PYTHONPATH"):
        return
    for name, importer in _reached(context, package.location, top, {top}):
        module = name.partition(".")[0]
        if module in suspects and is_undefined(context.reader, suspects[module][1].location, name):
            yield BrokenImport(workload.name, "too old", suspects.pop(module)[0], importer, name)
            if not suspects:
                return


def _damaged_files(
    context: ProbeContext, package: Package, workload: Workload, top: str, sizes: dict[str, int], gone: list[str]
) -> Iterator[BrokenImport]:
    """Yield the files of a framework that are cut short or lost, and that importing it leads to."""
    site, reader = package.location, context.reader
    for name in sorted(sizes.keys() & {f"{top}/__init__.py", f"{top}/version.py"}):
        path = f"{site}/{name}"
        if reader.exists(path):
            content = reader.read(path, _LONGEST_SOURCE)
            # A file that was patched, or overwritten by another wheel, still ends with a whole line.
            if len(content) < sizes[name] // 2 and not content.endswith(b"\n"):
                yield BrokenImport(workload.name, "cut short", path)
                return
        elif not reader.exists(f"{path}c"):
            yield BrokenImport(workload.name, "lost", path)
            return
    if f"{top}/{_TORCH_HELPER}" in sizes and not reader.exists(f"{site}/{top}/{_TORCH_HELPER}"):
        yield BrokenImport(workload.name, "lost", f"{site}/{top}/{_TORCH_HELPER}")

    lost = _lost_modules(context, site, sizes, gone)
    if lost:
        tops = {name.partition("/")[0] for name in sizes}
        for module, importer in _imported(context, site, top, tops, lost).items():
            yield BrokenImport(workload.name, "lost", lost[module], importer)


def _lost_sources(context: ProbeContext, package: Package, top: str) -> dict[str, str]:
    """Return the path of each of an extension's modules that is gone, however deep, but for tests and the like."""
    by_folder: dict[bytes, list[bytes]] = {}
    # A folder is imported just the same without an empty __init__.py, which wheels that share a namespace all list.
    row = rb"\n(%b[\w/]*)/(?!__init__\.py,[^,\n]*,0\b)(\w+)\.py," % re.escape(top.encode())
    for folder, stem in re.findall(row, _record(context, package)):
        by_folder.setdefault(folder, []).append(stem)
    lost = {}
    for key, stems in by_folder.items():
        folder = key.decode()
        names = context.reader.unrecorded_names(f"{package.location}/{folder}")
        if names is None:
            continue
        for stem in map(bytes.decode, stems):
            if f"{stem}.py" in names or _OFTEN_PRUNED.search(f"{folder}/{stem}"):
                continue
            if f"{stem}.pyc" in names or any(name.startswith(f"{stem}.cpython-") for name in names):  # it is compiled
                continue
            module = f"{folder}/{stem}".removesuffix("/__init__").replace("/", ".")
            lost[module] = f"{package.location}/{folder}/{stem}.py"
    return lost


def _lost_imports(
    context: ProbeContext, package: Package, workload: Workload, top: str, lost: dict[str, str]
) -> Iterator[BrokenImport]:
    """Yield those of the lost modules that importing the package leads to."""
    if top in lost:
        yield BrokenImport(workload.name, "lost", lost[top])
        return
    # A folder is still imported without its __init__.py.
    suspects = [name for name, path in lost.items() if not context.reader.exists(path.removesuffix("/__init__.py"))]
    for module, importer in _imported(context, package.location, top, {top}, set(suspects)).items():
        yield BrokenImport(workload.name, "lost", lost[module], importer)


def _unreached_skip(workload: Workload, names: list[str]) -> Skip:
    reason = f"{workload.title} has lost {first_few(names, 2)}. cudafix cannot tell whether your program needs that"
    return Skip("library.missing", reason)


def _record(context: ProbeContext, package: Package) -> bytes:
    """Return a package's RECORD, with a line break before each row."""
    metadata = f"{package.name.replace('-', '_')}-{package.version}.dist-info"
    return b"\n" + context.reader.read(f"{package.location}/{metadata}/RECORD", _LONGEST_RECORD)


def _recorded_sizes(context: ProbeContext, package: Package) -> dict[str, int]:
    """Return the size that RECORD gives each module and program in the package's folders."""
    # Most of PyTorch's rows are headers, which the look-ahead turns down at once.
    row = rb"\n(\w+/(?!include/)(?:[\w/]+\.py|bin/\w+)),[^,\n]*,(\d{0,15})"
    return {found[1].decode(): int(found[2] or 0) for found in re.finditer(row, _record(context, package))}


def _absent_sources(context: ProbeContext, site: str, sizes: dict[str, int]) -> Iterator[str]:
    """Yield each of a framework's sources that is gone. Slim images keep a .pyc in place of a .py."""
    listings: dict[str, set[str] | None] = {}
    for source in sizes:
        folder, _, name = source.rpartition("/")
        if folder not in listings:
            listings[folder] = context.reader.unrecorded_names(f"{site}/{folder}")
        names = listings[folder]
        if names is None or name in names or f"{name}c" in names or not name.endswith(".py"):
            continue
        is_empty_init = name == "__init__.py" and not sizes[source]
        if not (is_empty_init and context.reader.exists(f"{site}/{folder}")):
            yield source


def _lost_modules(context: ProbeContext, site: str, sizes: dict[str, int], gone: list[str]) -> dict[str, str]:
    """Return the path of each module or subpackage that can surely not be imported, given the sources that are gone."""
    lost = {}
    for source in gone:
        # A folder is still imported without its __init__.py, which is no loss if that held no code.
        entry = source if sizes[source] > _LONGEST_NOTICE else source.removesuffix("/__init__.py")
        if not context.reader.exists(f"{site}/{entry}"):
            lost[entry.removesuffix(".py").removesuffix("/__init__").replace("/", ".")] = f"{site}/{entry}"
    # Below a folder that is gone, only the folder counts.
    return {module: path for module, path in lost.items() if module.rpartition(".")[0] not in lost}


def _other_python(context: ProbeContext, package: Package, workload: Workload) -> Iterator[BrokenImport]:
    """Yield a binary of a package whose extension modules are all named for another Python."""
    by_tag = {tag: path for path in package.files for tag in _PYTHON_TAG.findall(path)}
    ours = "".join(context.python.version.split(".")[:2])
    if by_tag and ours.isdecimal() and ours not in by_tag:
        yield BrokenImport(workload.name, "other Python", next(iter(by_tag.values())))


def _imported(context: ProbeContext, site: str, top: str, own: set[str], wanted: Collection[str]) -> dict[str, str]:
    """Return each wanted module that importing `top` reaches, with its importer."""
    found: dict[str, str] = {}
    if not wanted:
        return found
    for name, importer in _reached(context, site, top, own):
        if name in wanted:
            found.setdefault(name, importer)
            if len(found) == len(wanted):
                break
    return found


def _reached(context: ProbeContext, site: str, top: str, own: set[str]) -> Iterator[tuple[str, str]]:
    """Follow the imports from `top` through the packages in `own`. Yield each imported name, with its importer."""
    seen, queue = {top}, deque([top])
    sources = 0
    while queue and sources < _MOST_MODULES:
        module = queue.popleft()
        path = source_of(context.reader, site, module)
        if not path:
            continue
        sources += 1
        for name in _sure_imports(context, path, module):
            yield name, path
            if name.partition(".")[0] in own and name not in seen:
                seen.add(name)
                queue.append(name)


def _sure_imports(context: ProbeContext, path: str, module: str) -> Iterator[str]:
    """Yield what a module's unconditional imports may load, each after the packages above it."""
    for name, is_certain in imports_of(context.reader, path, module):
        parts = name.split(".") if is_certain else []
        yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))
