"""Decide which binaries a package cannot do without: by binaries.csv where that lists it, or else by its own files."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from compat_matrix.rows import PackageBinary
from cudafix.frameworks.extensions import bitsandbytes
from cudafix.frameworks.extensions.binaries import Binaries, file_name, is_torch_library
from cudafix.frameworks.extensions.imports import imported_binaries
from cudafix.frameworks.extensions.setting import Setting
from cudafix.frameworks.extensions.variants import for_these_gpus, for_this_environment
from cudafix.frameworks.reading import ProbeContext
from cudafix.loader.search import Loaded, Searcher
from cudafix.model.errors import Unknown
from cudafix.model.files import Elf
from cudafix.model.libraries import is_gpu_library
from cudafix.model.patterns import regex
from cudafix.model.versions import numbers

_MAIN_MODULE = regex(r"_C\.")  # PyTorch's convention for an extension's one compiled module
_PLUGIN = regex(r"plugin|contrib|backends?/|providers?[/_]|optional|(^|/)(tests?|examples?)/")


class Choice(NamedTuple):
    """The binaries that a package's Python code opens."""

    essential: list[str]
    others: list[str]  # it may work without these
    is_listed: bool = False  # its loading code is known, and loads no library that is not its own beforehand
    needs_one: bool = False  # none is known to be essential, but it has no other GPU code than `others`


def choose(context: ProbeContext, setting: Setting, binaries: Binaries) -> Choice:
    """Sort the binaries that a package opens on this machine. Raises Undecidable."""
    package = binaries.package
    if package.name == "bitsandbytes" and any("libbitsandbytes_" in path for path in package.files):
        library = bitsandbytes.library_in_use(context, setting, binaries)
        return Choice([library] if library else [], [], is_listed=True)
    rows = [row for row in context.matrix.rows(PackageBinary) if package.name in row.packages]
    uses = _listed_uses(binaries, rows)
    if uses:
        return _by_table(context, setting, binaries, uses)
    return _by_evidence(context, setting, binaries)


def _listed_uses(binaries: Binaries, rows: Sequence[PackageBinary]) -> dict[str, PackageBinary]:
    """Pair each binary with the first row that matches it."""
    uses: dict[str, PackageBinary] = {}
    paths = {binaries.relative(path): path for path in binaries.needed}
    for row in rows:
        if row.beside and not any(fnmatchcase(relative, row.beside) for relative in paths):
            continue
        for relative, path in paths.items():
            if any(fnmatchcase(relative, pattern) for pattern in row.files):
                uses.setdefault(path, row)
    return uses


def _by_table(context: ProbeContext, setting: Setting, binaries: Binaries, uses: dict[str, PackageBinary]) -> Choice:
    """Follow the rows. A binary that has none is optional."""
    paths = list(dict.fromkeys([*uses, *binaries.entry_points()]))
    paths = for_this_environment(context, setting, binaries, paths)
    alternatives = [path for path in paths if path in uses and uses[path].one_of]
    unused = set(alternatives) - set(_best_alternative(context, setting, binaries, alternatives))
    paths = [path for path in paths if path not in unused]
    essential = [path for path in paths if path in uses and uses[path].essential]
    others = [path for path in paths if path not in essential]
    return Choice(
        for_these_gpus(setting, binaries, essential, falls_back=True),
        for_these_gpus(setting, binaries, others, falls_back=False),
        is_listed=True,
    )


def _by_evidence(context: ProbeContext, setting: Setting, binaries: Binaries) -> Choice:
    """Take a binary as essential if the package's import leads to it, or if it is plainly the package's main one."""
    suitable = for_this_environment(context, setting, binaries, binaries.entry_points())
    paths = for_these_gpus(setting, binaries, suitable, falls_back=False)
    if not paths:
        return Choice([], [])
    imported = imported_binaries(context, binaries, paths)
    essential = [path for path in paths if path in imported.always]
    likely = [path for path in paths if path not in imported.maybe and not _seems_optional(binaries, path)]
    if not essential:
        essential = [path for path in likely if _MAIN_MODULE.match(file_name(path))]
    if not essential and len(paths) == 1 and not _is_side_library(binaries, paths[0]):
        essential = likely
    others = [path for path in paths if path not in essential]
    return Choice(essential, others, needs_one=not essential and likely == paths)


def is_plugin(path_in_wheel: str) -> bool:
    """Tell whether its place below the package's own folder, or its name, marks a binary as an optional part."""
    return _PLUGIN.search(path_in_wheel.split("/", 1)[-1]) is not None


def _seems_optional(binaries: Binaries, path: str) -> bool:
    """Tell whether a binary is a plugin, or a library for TensorRT."""
    if is_plugin(binaries.relative(path)):
        return True
    return _is_library(path) and any(name.startswith("libnvinfer") for name in binaries.names_needed([path]))


def _is_side_library(binaries: Binaries, path: str) -> bool:
    """Tell whether a library sits beside a Python module without GPU code, which may never open it."""
    return _is_library(path) and not all(map(_is_library, binaries.needed))


def _is_library(path: str) -> bool:
    name = file_name(path)
    return name.startswith("lib") or name.endswith(".dll")


def _best_alternative(context: ProbeContext, setting: Setting, binaries: Binaries, paths: list[str]) -> list[str]:
    """Of numbered sets of binaries that are tried from the highest number down, return the first that loads.

    If none does, return the one that is easiest to mend: its libraries can be installed, or the fewest are missing.
    """
    sets: dict[tuple[int, ...], list[str]] = {}
    for path in paths:
        number = re.sub(r"\D", "", file_name(path).partition(".")[0])
        sets.setdefault(numbers(number), []).append(path)
    newest_first = [sets[number] for number in sorted(sets, reverse=True)]
    searcher = setting.searcher
    if not searcher or not newest_first:
        return newest_first[0] if newest_first else []

    def effort(members: list[str]) -> tuple[int, int]:
        missing = _not_found(context, searcher, binaries, members)
        return sum(not setting.is_packaged(name) for name in missing), len(missing)

    return min(newest_first, key=effort)


def _not_found(context: ProbeContext, searcher: Searcher, binaries: Binaries, paths: list[str]) -> set[str]:
    """Return the libraries that these binaries would not find, apart from their own, PyTorch's and CUDA's."""
    files, own = context.reader.files, set(map(file_name, binaries.needed))
    bits, machine = searcher.settings.abi
    missing = set()
    try:
        interpreter = files.real(context.python.interpreter) or context.python.interpreter
        program_elf = files.elf(interpreter)
        if not program_elf or program_elf.defect:
            program_elf = Elf(bits=bits, machine=machine)
        program = Loaded(interpreter, program_elf)
        for path in paths:
            requester = Loaded(path, files.elf(path) or Elf())
            for name in requester.elf.needed:
                if name in own or is_torch_library(name) or is_gpu_library(name):
                    continue
                if not any(each.state == "taken" for each in searcher.candidates(name, requester, program)):
                    missing.add(name)
    except Unknown:
        pass  # the rules meet the same obstacle, and report it
    return missing
