"""Read what the frameworks, and the packages that are built on them, declare in their metadata."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from compat_matrix import load
from matrix_releases import facts
from matrix_releases.index import File, Index
from matrix_releases.reading import listing_of

_BROUGHT = ("torchvision", "torchaudio", "onnxruntime", "xformers", "faster-whisper")
_SHARED = ("numpy", "ml-dtypes", "typing-extensions", "keras", "sympy")
# Each framework's projects, of which the first that has a release speaks for it, and its oldest release of interest.
_FRAMEWORKS = {
    "torch": (("torch",), "2.0"),
    "tensorflow": (("tensorflow",), "2.0"),
    "jax": (("jax",), "0.4.26"),
    "cupy": (("cupy-cuda12x", "cupy-cuda11x"), "11"),
    "onnxruntime": (("onnxruntime-gpu",), "1.14"),
}
_AT_ONCE = 6


def brought_by(project: str, index: Index) -> list[str]:
    """Return the GPU packages that a project's newest wheel requires. Source alone does not tell."""
    wheels = [file for file in index.files(project) if file.platform in ("any", "linux-x86_64")]
    if not wheels:
        return []
    newest = max(wheels, key=lambda file: file.version)
    required = {each.name for each in facts.applicable(listing_of(index, newest).requires or (), newest.platform)}
    return [name for name in _BROUGHT if name in required]


def declared_pins(index: Index) -> Iterator[dict[str, str]]:
    """Yield a row of pins.csv for each run of releases that put one bound on a shared package."""
    for framework, (projects, oldest) in _FRAMEWORKS.items():
        wheels = _one_wheel_each(projects, oldest, index)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            declared = list(pool.map(lambda wheel: listing_of(index, wheel).requires or [], wheels))
        for name in _SHARED:
            bounds = zip(wheels, (_bound_on(name, lines) for lines in declared), strict=True)
            for bound, run in groupby(bounds, key=lambda pair: pair[1]):
                versions = [str(wheel.version) for wheel, _ in run]
                if bound:
                    row = {"framework": framework, "first": versions[0], "last": versions[-1]}
                    yield row | {"requirement": name + bound, "declared": "true", "fatal": "false", "source": "pypi"}


def _one_wheel_each(projects: tuple[str, ...], oldest: str, index: Index) -> list[File]:
    """Return a Linux wheel of each release that plans can take, oldest first."""
    wheels: dict[str, File] = {}
    for project in projects:
        planned = {wheel.version for wheel in load().wheels("jaxlib" if project == "jax" else project)}
        for file in index.files(project):
            is_wanted = str(file.version) in planned and file.version >= Version(oldest)
            if is_wanted and file.platform in ("any", "linux-x86_64"):
                wheels.setdefault(str(file.version), file)
    return sorted(wheels.values(), key=lambda file: file.version)


def _bound_on(name: str, lines: list[str]) -> str:
    """Return the clauses that hold on every Python. A line for only some Pythons counts as far as all lines agree."""
    requirements = [Requirement(line) for line in lines if "extra ==" not in line]
    same = [each for each in requirements if canonicalize_name(each.name) == name]
    always = [each for each in same if not each.marker]
    if always:
        clauses = {str(clause) for each in always for clause in each.specifier}
    elif len(same) > 1:
        clauses = set.intersection(*({str(clause) for clause in each.specifier} for each in same))
    else:
        clauses = set()
    return ",".join(sorted(clauses, reverse=True))
