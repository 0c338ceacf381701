"""Parse SPECs: pip-style requirements on the parts of a stack, and on any other package."""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from cudafix.frameworks import framework_named
from cudafix.frameworks.names import ALIASES, COMPANIONS, EXTENSIONS, FRAMEWORKS, extensions_with, part_of
from cudafix.model.errors import UsageError
from cudafix.model.requirements import normalised
from cudafix.model.versions import cuda_of_label

PARTS = (*FRAMEWORKS, *COMPANIONS, "cuda", "cudnn", "python")
# Packages that need a framework and leave its version open.
BUILT_ON = extensions_with("needs-framework")
_KNOWN = (*PARTS, *ALIASES, *EXTENSIONS)
_SHORTEST_GUESSED = 5  # one letter away from a shorter name, there is usually another real package
_EXAMPLE = "Write it as pip does: torch, tensorflow==2.10 or 'jax>=0.5'."


class Spec(Struct, frozen=True):
    name: str  # one of PARTS, or any other package
    versions: str = ""  # ">=2.1,<3"
    cuda: str = ""  # the build that the name, an extra or a label asks for: "11.8" or "12.x"
    marker: str = ""
    extras: tuple[str, ...] = ()  # of Caffe, or of a package that is not one of PARTS
    # jaxlib, or in a file the CPU's onnxruntime. What else is asked for decides if it stands for the framework.
    distribution: str = ""

    def admits(self, version: str) -> bool:
        return not self.versions or _specifiers(self.versions).contains(version)

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return self.name + extras + (self.versions.removesuffix(".*") if self.name in PARTS else self.versions)


@lru_cache(maxsize=1024)
def _specifiers(versions: str) -> SpecifierSet:
    return SpecifierSet(versions)


def parse_specs(words: Iterable[str]) -> list[Spec]:
    """Parse the SPECs of the command line. Raises UsageError for a malformed or misspelt one."""
    specs = []
    for word in _joined(words):
        if re.search(r"\.(txt|in|ya?ml)$", word):
            raise UsageError(f"{word!r} looks like a file.", "Put -r before it.")
        # conda's "torch=2.1" means what "==2.1" does here.
        text = re.sub(r"^([\w.-]+(?:\[.*\])?)\s*=\s*(?=\d)", r"\1==", word.strip().lower())
        text = re.sub(r"(==\d[\d.]*)\.x$", r"\1.*", text)  # as tutorials write it
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise UsageError(f"{word!r} is not a requirement.", _EXAMPLE) from None
        if requirement.url:
            raise UsageError(f"{word!r} names an address, so its build is unknown.", _EXAMPLE)
        spec = spec_of(requirement, series_means_newest=True)
        meant = _meant(spec.name)
        if meant:
            # Installing a misspelt name runs a stranger's code.
            hint = f"Did you mean {meant}? If not, put it in a requirements file, and give that with -r."
            raise UsageError(f"cudafix knows no package named {requirement.name!r}.", hint)
        specs.append(spec)
    return specs


def _joined(words: Iterable[str]) -> list[str]:
    """Rewrite "tensorflow 2.10", given as one word or two, as tensorflow==2.10."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"[A-Za-z][\w-]*", joined[-1]) and re.fullmatch(r"\d[\d.]*", word):
            joined[-1] += f"=={word}"
        else:
            joined.append(re.sub(r"^([A-Za-z][\w-]*) +(?=\d)", r"\1==", word))
    return joined


def _meant(name: str) -> str:
    """Return the SPEC of which a name is likely to be a misspelling, or an empty string."""
    if name in _KNOWN:
        return ""
    glued = re.fullmatch(r"([a-z]+)-?(\d[\d-]*)", name)
    if glued and glued[1] in (*PARTS, *ALIASES):
        return f"{glued[1]}=={glued[2].replace('-', '.')}"
    for known in _KNOWN:
        if _is_slip_for(name, known):
            return ALIASES.get(known, known)
    return ""


def _is_slip_for(typed: str, known: str) -> bool:
    """Tell whether two letters were swapped or, in a longer name, one was dropped, added or changed."""
    for at in range(len(known) - 1):
        if typed == known[:at] + known[at + 1] + known[at] + known[at + 2 :]:
            return True
    if len(known) < _SHORTEST_GUESSED or abs(len(typed) - len(known)) > 1:
        return False
    if typed.startswith(known):  # torchx is a package; torchh is a slip
        return typed[-1] == known[-1]
    if len(typed) == len(known):
        return sum(ours != theirs for ours, theirs in zip(known, typed, strict=True)) == 1
    shorter, longer = sorted((typed, known), key=len)
    return any(longer[:at] + longer[at + 1 :] == shorter for at in range(len(longer)))


def _part_and_cuda(requirement: Requirement) -> tuple[str, str]:
    """Return the name that cudafix knows a package by, and the CUDA that its name or its extras ask for."""
    name: str = normalised(requirement.name)
    name = ALIASES.get(name, name)
    framework = name if name in FRAMEWORKS else part_of(name, "build")
    if framework in FRAMEWORKS:
        cuda = framework_named(framework).parse_requirement(name, requirement.extras)
        if cuda is not None:
            return framework, cuda
    return name, ""


def _caffe_extras(requirement: Requirement) -> tuple[str, ...]:
    unknown = requirement.extras - {"conda", "cpu"}
    if unknown:
        hint = "caffe[cpu] builds it without CUDA, and caffe[conda] with conda-forge's libraries."
        raise UsageError(f"Caffe has no extra named {min(unknown)}.", hint)
    return tuple(sorted(requirement.extras))


def spec_of(requirement: Requirement, *, series_means_newest: bool) -> Spec:
    """Convert a requirement to a Spec. On the command line, `series_means_newest`: ==2.4 is any 2.4 release."""
    name, cuda = _part_and_cuda(requirement)
    marker = str(requirement.marker or "")
    if name not in PARTS:
        return Spec(name, str(requirement.specifier), marker=marker, extras=tuple(sorted(requirement.extras)))
    clauses = []
    for clause in sorted(requirement.specifier, key=str):
        version, _, label = clause.version.partition("+")
        if label.startswith(("cpu", "rocm", "xpu")):
            raise UsageError(f"{requirement} asks for a build without CUDA.", f"Leave out +{label}.")
        cuda = cuda_of_label(label) or cuda
        # Nobody means 8.9.0.0 by cuDNN 8.9, wherever it is written.
        is_series = name in ("cuda", "cudnn", "python") or (series_means_newest and version.count(".") < 2)
        wildcard = ".*" if clause.operator in ("==", "!=") and is_series and re.fullmatch(r"[\d.]+", version) else ""
        clauses.append(clause.operator + version + wildcard)
    spec = Spec(name, ",".join(clauses), cuda, marker, _caffe_extras(requirement) if name == "caffe" else ())
    written = normalised(requirement.name)
    if written == "jaxlib" or (written == "onnxruntime" and not series_means_newest):
        return replace(spec, distribution=written)
    return spec
