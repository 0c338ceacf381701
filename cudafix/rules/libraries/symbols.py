"""What an undefined symbol means: a shadowing copy, another PyTorch, an overwritten wheel, or nothing more exact."""

import glob
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.loader.search import Loaded
from cudafix.model.files import Symbol
from cudafix.model.findings import Finding
from cudafix.model.libraries import DRIVER_API, is_driver_library, stem
from cudafix.model.mangling import readable, string_abi
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Package, Skip
from cudafix.model.wording import count, first_few
from cudafix.rules.context import CheckContext, cached_per_context
from cudafix.rules.driver.installed import is_stub
from cudafix.rules.libraries.linking import LinkFailure, is_of_torch, linked, package_of
from cudafix.rules.libraries.origins import how_reached
from cudafix.rules.libraries.shadowing import Shadowed
from cudafix.rules.packages.conflicts import SharedFiles, shared_file_findings
from cudafix.rules.packages.misfits import Misfit, its_broken_pin
from cudafix.rules.packages.requirements import pins_of
from cudafix.rules.packages.subjects import framework, title_of
from cudafix.rules.packages.torch_addons import BrokenPins

ID = "library.symbol-missing"
_CONFLICT = "framework.package-conflict"

_NVJITLINK = regex(r"__nvJitLink[A-Za-z]+_(\d\d)_(\d+)")
# c10::Error's constructor, which takes a std::string. Every PyTorch has it in exactly one of these forms.
_ABI_MARKS = {
    "old": Symbol("_ZN3c105ErrorC2ENS_14SourceLocationESs"),
    "cxx11": Symbol("_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"),
}
_ABI_NAMES = {"old": "the old C++ ABI (cxx11abiFALSE)", "cxx11": "the C++11 ABI (cxx11abiTRUE)"}


class Altered(Struct, frozen=True):
    """A package's library is not the file that it installed."""

    package: Package


class OldWheel(Struct, frozen=True):
    """A wheel lacks a symbol that came with a later release, which `requirement` asks for."""

    package: Package
    requirement: str


def symbol_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report each cause once, however many binaries and workloads it stops."""
    merged: dict[tuple[str, str], Finding] = {}
    for failure, finding in explained_failures(context):
        first = merged.setdefault(finding.key, finding)
        worse = finding if finding.severity == "error" and first.severity != "error" else first
        merged[finding.key] = replace(worse, workloads=tuple(dict.fromkeys([*first.workloads, failure.workload.name])))
    yield from merged.values()
    for error in list(linked(context).unknown.values())[:1]:
        yield Skip(ID, str(error))
    context.linker.close()


@cached_per_context
def explained_failures(context: CheckContext) -> list[tuple[LinkFailure, Finding]]:
    """Pair each binary that lacks symbols with the finding for the narrowest cause that the files show."""
    explained = []
    for failure in linked(context).failures:
        library = expected_definer(failure, failure.symbols[0])
        if library and library.elf.soname == DRIVER_API and is_stub(context, library.path):
            continue  # the stub is the fault
        finding = _shadowed(context, failure) or _for_other_torch(context, failure)
        if library and not finding:
            finding = _overwritten(context, failure, library) or _not_as_pinned(context, failure, library)
        explained.append((failure, finding or _unexplained(context, failure, library)))
    return explained


def expected_definer(failure: LinkFailure, symbol: Symbol) -> Loaded | None:
    """Return the library that should define a symbol: by its version, or else by its name, as libnccl for ncclSend."""
    by_name = failure.scope.by_name
    if symbol.library in by_name:
        return by_name[symbol.library]
    if re.match(r"cu[A-Z]", symbol.name):
        return by_name.get(DRIVER_API)
    word = readable(symbol.name).lstrip("_").lower()
    prefixes = {re.split(r"[_-]", stem(name).lower().removeprefix("lib"))[0]: name for name in reversed(list(by_name))}
    if "cudart" in prefixes:
        prefixes["cuda"] = prefixes["cudart"]
    matching = [prefix for prefix in prefixes if len(prefix) > 2 and word.startswith(prefix)]
    return by_name[prefixes[max(matching, key=len)]] if matching else None


def shown(symbol: Symbol) -> str:
    """Name a symbol for a person, and also as the loader's message would."""
    name = readable(symbol.name)
    return str(symbol) if name == symbol.name else f"{name} ({symbol})"


def _finding(
    fault_id: str,
    failure: LinkFailure,
    subject: str,
    summary: str,
    cause: list[str],
    advice: str,
    detail: object = None,
    explains: tuple[str, ...] = (),
) -> Finding:
    first, *others = failure.symbols
    evidence = [f"{failure.binary.path} uses {shown(first)}, which nothing that is loaded defines."]
    names = [name for name in dict.fromkeys(readable(other.name) for other in others) if name != readable(first.name)]
    if names:
        evidence.append(f"The same goes for {first_few(names, 3)}.")
    if failure.is_optional:
        effect = f"So that part of {failure.workload.title} does not load, though the package may import without it."
    elif failure.stops_loading:
        effect = f"So {failure.workload.title} fails to load, with an undefined symbol."
    else:
        effect = f"So {failure.workload.title} starts, and dies if it calls that function."
    return new_finding(
        fault_id,
        severity="error" if failure.stops_loading and not failure.is_optional else "warning",
        subject=subject,
        summary=summary,
        evidence=(*evidence, *cause, effect),
        advice=advice,
        explains=explains,
        detail=detail,
    )


def _shadowed(context: CheckContext, failure: LinkFailure) -> Finding | None:
    """Report a loaded library that lacks the symbol, where a copy that lost to it has it."""
    for name, library in failure.scope.by_name.items():
        lookup = failure.process.find(name)
        if not lookup or not lookup.candidates or is_driver_library(name):
            continue
        taken = lookup.candidates[-1]
        if taken.via not in ("LD_LIBRARY_PATH", "LD_PRELOAD") and package_of(context, library):
            continue
        others = [path for package in context.snapshot.packages for path in package.files if path.endswith(f"/{name}")]
        others += [candidate.path for candidate in failure.process.passed_over(lookup)]
        for other in others:
            if _would_serve(context, other, library, failure.symbols[0]):
                folder = posixpath.dirname(posixpath.normpath(other))
                return _finding(
                    "library.shadowed",
                    failure,
                    taken.path,
                    f"Another {name} hides the one that {failure.workload.title} needs",
                    [f"It takes {taken.path}. The copy in {folder} has that symbol.", *how_reached(context, taken)],
                    f"Let {folder} come before {posixpath.dirname(taken.path)}.",
                    Shadowed(taken, (folder,)),
                )
    return None


def _would_serve(context: CheckContext, path: str, library: Loaded, symbol: Symbol) -> bool:
    if "/stubs/" in path or context.searcher.examine(path, "path", library.elf.abi).state != "taken":
        return False
    return context.files.real(path) != context.linker.real_path(library) and context.linker.defines(path, symbol)


def _for_other_torch(context: CheckContext, failure: LinkFailure) -> Finding | None:
    torch, package = framework(context, "torch"), package_of(context, failure.binary)
    symbols = [symbol for symbol in failure.symbols if is_of_torch(symbol)]
    if not torch or not package or not symbols or package.name == torch.package:
        return None
    name = f"{package.name} {package.version}"
    torch_abi = _abi_of_torch(context, failure)
    of_other_abi = [symbol for symbol in symbols if torch_abi and string_abi(symbol.name) not in ("", torch_abi)]
    if of_other_abi:
        symbols = of_other_abi
        summary = f"{name} is built for the other C++ ABI than {title_of(torch)}"
        cause = f"It is built with {_ABI_NAMES[string_abi(symbols[0].name)]}, and PyTorch with {_ABI_NAMES[torch_abi]}."
        advice = f"Install a build of {package.name} for this PyTorch with {_ABI_NAMES[torch_abi]}."
    else:
        summary = f"{name} is not built for {title_of(torch)}"
        cause = "That symbol belongs to another release of PyTorch."
        advice = f"Install the {package.name} that goes with this PyTorch, or build it from source against it."
    reordered = failure._replace(symbols=tuple(dict.fromkeys([*symbols, *failure.symbols])))
    detail = Misfit(package, "abi" if of_other_abi else "torch")
    return _finding(_CONFLICT, reordered, package.name, summary, [cause], advice, detail, its_broken_pin(package))


def _abi_of_torch(context: CheckContext, failure: LinkFailure) -> str:
    c10 = failure.scope.by_name.get("libc10.so")
    return next((abi for abi, mark in _ABI_MARKS.items() if c10 and context.linker.defines(c10.path, mark)), "")


def _overwritten(context: CheckContext, failure: LinkFailure, library: Loaded) -> Finding | None:
    """Report a library that two wheels list, where the sizes in their RECORDs show that the wrong one came last."""
    path = context.linker.real_path(library)
    wheels = [package for package in context.snapshot.packages if package.manager == "pip" and path in package.files]
    intruder = context.linker.wheel_of(path)
    owners = [wheel for wheel in wheels if intruder and wheel.name != intruder.name]
    if not intruder or not owners:
        return None
    detail: object = SharedFiles(tuple(wheels), tuple(owners[:1]))
    advice = f"Uninstall both, then install {owners[0].name} again. Removing only one would delete the other's file."
    explains: tuple[str, ...] = ()
    # NVIDIA's wheels for two CUDA majors are untangled all at once, in favour of the frameworks' major.
    for general in shared_file_findings(context):
        if isinstance(general.detail, SharedFiles) and intruder in general.detail.keep:
            return None
        if not isinstance(general.detail, SharedFiles) or intruder in general.detail.packages:
            detail, explains = general.detail, (f"{_CONFLICT} {glob.escape(general.subject)}",)
            advice = advice if detail else general.advice
    name = posixpath.basename(path)
    cause = f"{path} has the size that {intruder.name} {intruder.version} lists, not {owners[0].name}'s."
    summary = f"{intruder.name} overwrote the {name} of {owners[0].name}"
    return _finding(_CONFLICT, failure, path, summary, [cause], advice, detail, explains)


def _not_as_pinned(context: CheckContext, failure: LinkFailure, library: Loaded) -> Finding | None:
    """Report a library from another release of a wheel than the workload or the binary's package requires."""
    wheel = package_of(context, library)
    if not wheel or wheel.manager != "pip":
        return None
    for package in (context.snapshot.wheel(failure.workload.package), package_of(context, failure.binary)):
        broken = _broken_pins(context, package, wheel) if package else {}
        if package and wheel.name in broken:
            return _finding(
                _CONFLICT,
                failure,
                wheel.name,
                f"{wheel.name} {wheel.version} lacks a symbol that {package.name} uses",
                [f"{package.name} {package.version} requires {broken[wheel.name]}."],
                "Put back that version. If another package changed it, give that an environment of its own.",
                BrokenPins(tuple(broken.values())),
                tuple(f"{_CONFLICT} {name}" for name in broken),
            )
    return _older_than_its_caller(failure, wheel)


def _broken_pins(context: CheckContext, package: Package, wheel: Package) -> dict[str, str]:
    """Return a package's unmet requirement on a wheel, by name. NVIDIA's wheels are put right all together."""
    broken = {}
    for pin in pins_of(context, package, "nvidia-" if wheel.name.startswith("nvidia-") else wheel.name):
        installed = context.snapshot.wheel(pin.name)
        if installed and pin.is_broken_by(installed.version):
            broken[pin.name] = pin.name + pin.versions
    return broken


def _older_than_its_caller(failure: LinkFailure, wheel: Package) -> Finding | None:
    """Report a wheel of nvJitLink, which nothing pins. Its functions are named after the release that they need."""
    named = _NVJITLINK.fullmatch(failure.symbols[0].name)
    if not named or not wheel.name.startswith("nvidia-nvjitlink"):
        return None
    requirement = f"{wheel.name}>={named[1]}.{named[2]},<{int(named[1]) + 1}"
    return _finding(
        ID,
        failure,
        wheel.name,
        f"{wheel.name} {wheel.version} is older than the CUDA libraries that call it",
        [f"That function came with CUDA {named[1]}.{named[2]}."],
        f"Install {requirement}.",
        OldWheel(wheel, requirement),
    )


def _unexplained(context: CheckContext, failure: LinkFailure, library: Loaded | None) -> Finding:
    package = package_of(context, failure.binary)
    who = f"{package.name} {package.version}" if package else posixpath.basename(failure.binary.path)
    cause, advice, detail = [], "", None
    altered = _altered_package(context, library) if library else None
    if library:
        cause.append(f"It should come from {context.linker.real_path(library)}.")
    if altered:
        cause.append(f"That is not the file which {altered.name} {altered.version} installed: its size differs.")
        advice, detail = f"Reinstall {altered.name}.", Altered(altered)
    elif library and is_driver_library(library.elf.soname):
        advice = f"That function came with a later driver. Upgrade it, or use a build of {who} for an older CUDA."
    elif library:
        advice = f"Install the release of {posixpath.basename(library.path)} that {who} was built with, or rebuild it."
    elif failure.symbols[0].is_pythons:
        advice = f"It was built for another Python. Reinstall {who} with this one."
    summary = f"{who} needs {count(len(failure.symbols), 'symbol')} that no loaded library defines"
    if len(failure.symbols) == 1:
        summary = f"{who} needs {readable(failure.symbols[0].name)}, which no loaded library defines"
    return _finding(ID, failure, package.name if package else failure.binary.path, summary, cause, advice, detail)


def _altered_package(context: CheckContext, library: Loaded) -> Package | None:
    """Return the wheel that lists a library with another size than it has."""
    path = context.linker.real_path(library)
    owner = context.owner(path)
    if not owner or context.linker.wheel_of(path):
        return None
    return owner if dict(zip(owner.files, owner.sizes, strict=False)).get(path) else None
