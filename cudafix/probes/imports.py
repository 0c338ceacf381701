"""Find what would stop a GPU package's Python code at import, without importing it.

A file that is gone or a requirement that is not installed is only a suspect, since images are often pruned and
installed with --no-deps. It counts if an unconditional import statement leads to it.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping

from packaging.utils import canonicalize_name

from cudafix.frameworks.names import PACKAGED
from cudafix.frameworks.reading import ProbeContext
from cudafix.model.imports import BrokenImport
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Package, Skip, Snapshot, Workload

_MOST_MODULES = 3000
_LONGEST_SOURCE = 1 << 20
_LONGEST_RECORD = 1 << 25
# The requirements whose module has another name.
_MODULES = {"absl-py": "absl", "pillow": "PIL", "protobuf": "google.protobuf", "pyyaml": "yaml"}
_LONG_STRING = re.compile(r'""".*?"""' r"|'''.*?'''", re.S)
# Only statements at the margin: an indented one may be conditional, or in a function.
_IMPORT = re.compile(r"\n(?:import ([\w., ]+)|from (\.*)([\w.]*) import (\([^()]*\)|[^\n#]+))")
_TORCH_HELPER = "bin/torch_shm_manager"  # PyTorch refuses to be imported without it
_PYTHON_TAG = re.compile(r"\.cpython-(\d+)")


def probe_imports(context: ProbeContext, snapshot: Snapshot) -> None:
    """Add the broken imports of each package to the snapshot, and a skip for a framework of which nothing is known."""
    installed: set[str] = {canonicalize_name(package.name) for package in context.packages}
    for workload in snapshot.workloads:
        package = snapshot.wheel(workload.package)
        top = _top_module(package, workload) if package else ""
        if not package or not top:
            continue
        broken = list(_unmet_requirements(context, package, workload, top, installed))
        if workload.name in PACKAGED:
            broken += [*_damaged_files(context, package, workload, top), *_other_python(context, package, workload)]
            if workload.cuda.is_unknown and not broken:
                reason = f"the CUDA release of {workload.title} is not known: {workload.cuda.origin}"
                snapshot.skipped += [Skip(fault, reason) for fault in ("driver.too-old", "gpu.arch-unsupported")]
        snapshot.broken_imports += broken


def _top_module(package: Package, workload: Workload) -> str:
    """Return the folder in site-packages that holds the workload, or ""."""
    site, location = (path.replace("\\", "/") for path in (package.location, workload.location))
    top = location.removeprefix(f"{site}/").partition("/")[0]
    return top if top.isidentifier() else ""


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
    for module, importer in _imported(context, package.location, top, suspects).items():
        yield BrokenImport(workload.name, "not installed", suspects[module], importer)


def _damaged_files(context: ProbeContext, package: Package, workload: Workload, top: str) -> Iterator[BrokenImport]:
    """Compare the top of a package's folder with its RECORD. Listing every folder below would take too long."""
    folder = f"{package.location}/{top}"
    sizes = _recorded_sizes(context, package, top)
    for name in sorted(sizes.keys() & {"__init__.py", "version.py"}):
        path = f"{folder}/{name}"
        if not context.reader.exists(path):
            yield BrokenImport(workload.name, "lost", path)
            return
        content = context.reader.read(path, _LONGEST_SOURCE)
        # A file that was patched, or overwritten by another wheel, still ends with a whole line.
        if len(content) < sizes[name] // 2 and not content.endswith(b"\n"):
            yield BrokenImport(workload.name, "cut short", path)
            return

    present = set(context.reader.names(folder))
    suspects = {}
    for name in sizes:
        entry = name.partition("/")[0]
        if entry != "bin" and entry not in present:
            suspects[f"{top}.{entry.removesuffix('.py')}"] = f"{folder}/{entry}"
        elif name == _TORCH_HELPER and not context.reader.exists(f"{folder}/{name}"):
            yield BrokenImport(workload.name, "lost", f"{folder}/{name}")
    for module, importer in _imported(context, package.location, top, suspects).items():
        yield BrokenImport(workload.name, "lost", suspects[module], importer)


def _recorded_sizes(context: ProbeContext, package: Package, top: str) -> dict[str, int]:
    """Return the size that RECORD gives each module, subpackage and program at the top of the package's folder."""
    metadata = f"{package.name.replace('-', '_')}-{package.version}.dist-info"
    record = b"\n" + context.reader.read(f"{package.location}/{metadata}/RECORD", _LONGEST_RECORD)
    row = rb"\n%b/(\w+\.py|\w+/__init__\.py|bin/\w+),[\w=-]*,(\d{0,15})" % top.encode()
    return {name.decode(): int(size or 0) for name, size in re.findall(row, record)}


def _other_python(context: ProbeContext, package: Package, workload: Workload) -> Iterator[BrokenImport]:
    """Yield a binary of a package whose extension modules are all named for another Python."""
    by_tag = {tag: path for path in package.files for tag in _PYTHON_TAG.findall(path)}
    ours = "".join(context.python.version.split(".")[:2])
    if by_tag and ours.isdecimal() and ours not in by_tag:
        yield BrokenImport(workload.name, "other Python", next(iter(by_tag.values())))


def _imported(context: ProbeContext, site: str, top: str, wanted: Mapping[str, str]) -> dict[str, str]:
    """Follow the import statements of a package. Return each wanted module that they reach, with its importer."""
    found: dict[str, str] = {}
    seen, queue = {top}, deque([top])
    while queue and len(found) < len(wanted) and len(seen) < _MOST_MODULES:
        module = queue.popleft()
        stem = f"{site}/{module.replace('.', '/')}"
        path, parent = f"{stem}/__init__.py", module
        source = context.reader.text(path, _LONGEST_SOURCE)
        if not source:
            path, parent = f"{stem}.py", module.rpartition(".")[0]
            source = context.reader.text(path, _LONGEST_SOURCE)
        for name in _modules_named(source, parent):
            if name in wanted:
                found.setdefault(name, path)
            elif name.startswith(f"{top}.") and name not in seen:
                seen.add(name)
                queue.append(name)
    return found


def _modules_named(source: str, parent: str) -> Iterator[str]:
    """Yield all that a module's unconditional imports may load. `parent` is what a leading dot stands for."""
    for plain, dots, origin, members in _IMPORT.findall("\n" + _LONG_STRING.sub("", source)):
        if plain:
            names = [clause.split()[0] for clause in plain.split(",") if clause.strip()]
        else:
            if dots:
                origin = f"{parent.rsplit('.', len(dots) - 1)[0]}.{origin}".rstrip(".")
            # A member may be a submodule. One in capitals is a class or a constant.
            members = re.sub(r"#.*|\bas \w+", "", members)
            names = [origin, *(f"{origin}.{member}" for member in re.findall(r"\b_*[a-z]\w*", members))]
        for name in names:
            parts = name.split(".")
            yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))
