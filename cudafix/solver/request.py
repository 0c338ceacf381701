"""Narrow the user's specs to those that apply to a target, and query them by name."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace
from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName

from cudafix.frameworks.names import COMPANIONS, EXTENSIONS, FRAMEWORKS, has_trait
from cudafix.model.errors import UsageError
from cudafix.model.versions import in_series, numbers
from cudafix.projects.specs import BUILT_ON, PARTS, Spec
from cudafix.solver.target import Target

USUAL_PYTHON = "3.12"


class StackRequest(Struct, frozen=True):
    specs: tuple[Spec, ...]
    passed_on: tuple[Spec, ...] = ()  # for the installer alone, though they may have a framework's name

    def names(self, name: str) -> bool:
        """Whether the request mentions this package."""
        return any(spec.name == name for spec in self.specs)

    def admits(self, name: str, version: str) -> bool:
        return all(spec.admits(version) for spec in self.specs if spec.name == name)

    def admits_python(self, python: str) -> bool:
        """Whether some patch release of a Python will do: 3.10 meets ">=3.10.4"."""
        return self.admits("python", python) or self.admits("python", f"{python}.99")

    def admits_build_for(self, framework: str, cuda: str) -> bool:
        family = (framework, *COMPANIONS) if framework == "torch" else (framework,)
        return all(in_series(cuda, spec.cuda) for spec in self.specs if spec.name in family and spec.cuda)

    def names_build_of(self, framework: str) -> bool:
        """Whether the request asks for a framework's build for one CUDA."""
        return any(spec.name == framework and spec.cuda for spec in self.specs)

    def pins(self, name: str) -> bool:
        """Whether the request limits this package's version or CUDA."""
        return any(spec.name == name and (spec.versions or spec.cuda) for spec in self.specs)

    def bounds(self, name: str) -> str:
        """Return all the bounds on a package's version: ">=2.1,<3"."""
        return ",".join(spec.versions for spec in self.specs if spec.name == name and spec.versions)

    def pins_exactly(self, name: str) -> bool:
        """Whether the request names one release of this package."""
        return any(clause.startswith("==") and not clause.endswith("*") for clause in self.bounds(name).split(","))

    def wording(self, name: str) -> str:
        """Return what was asked of a package, for a message: "torch==2.4 for CUDA 12.1"."""
        specs = [spec for spec in self.specs if spec.name == name]
        clauses = (str(replace(spec, extras=())).removeprefix(name) for spec in specs if spec.versions)
        versions = ",".join(dict.fromkeys(clauses))
        return name + versions + "".join(sorted({f" for CUDA {spec.cuda}" for spec in specs if spec.cuda}))

    def without(self, *names: str) -> "StackRequest":
        return replace(self, specs=tuple(spec for spec in self.specs if spec.name not in names))

    def plus(self, *specs: Spec) -> "StackRequest":
        return replace(self, specs=(*self.specs, *specs))

    @property
    def frameworks(self) -> list[str]:
        """The frameworks in the order asked for, which is the order in which they get to be newest."""
        names = ("torch" if spec.name in COMPANIONS else spec.name for spec in self.specs)
        return [name for name in dict.fromkeys(names) if name in FRAMEWORKS]

    @property
    def other_packages(self) -> list[Spec]:
        return [*(spec for spec in self.specs if spec.name not in PARTS), *self.passed_on]

    @property
    def gpu_packages(self) -> list[str]:
        """The other packages whose releases the solver chooses."""
        return [name for name in dict.fromkeys(spec.name for spec in self.specs) if has_trait(name, "tabled")]

    @property
    def names_toolkit(self) -> bool:
        return self.names("cuda") or self.names("cudnn")

    @property
    def needs_gpu(self) -> bool:
        has_gpu_package = not all(has_trait(name, "passed-on") for name in self.gpu_packages)
        return bool(self.frameworks) or self.names_toolkit or has_gpu_package


def request_for(specs: Iterable[Spec], target: Target) -> StackRequest:
    """Return the specs whose markers hold on the target, with the frameworks that they imply."""
    specs = list(specs)
    if target.python_version:
        specs.append(Spec("python", f"=={target.python_version}.*"))
    python = _python_for_markers(specs, target)
    if any("python_" in spec.marker for spec in specs):  # the markers are true of this Python only
        specs.append(Spec("python", f"=={python}.*"))
    request = StackRequest(tuple(spec for spec in specs if applies(spec.marker, target, python)))
    request = _with_implied(request)
    for spec in request.specs:
        if _is_beside_framework(spec, request):
            others = tuple(other for other in request.specs if other is not spec)
            request = StackRequest(others, (*request.passed_on, replace(spec, name=spec.distribution)))
    if "onnxruntime" in request.frameworks:  # the GPU's build gives the same module, in the same folder
        request = replace(request, passed_on=tuple(spec for spec in request.passed_on if spec.name != "onnxruntime"))
    return request


def _with_implied(request: StackRequest) -> StackRequest:
    """Add the frameworks and the companions that the other packages need."""
    names = [spec.name for spec in request.specs]
    implied = [BUILT_ON[name] for name in names if name in BUILT_ON and BUILT_ON[name] not in request.frameworks]
    for name in names:
        if name in EXTENSIONS:
            implied += [brought for brought in EXTENSIONS[name].brings if brought not in FRAMEWORKS]
    if set(names) - {"python", "numpy"} == {"numba"}:  # alone, it can only be meant for the GPU
        implied.append("numba-cuda")
    return request.plus(*(Spec(name) for name in dict.fromkeys(implied) if name not in names))


def _is_beside_framework(spec: Spec, request: StackRequest) -> bool:
    """Whether a line for jaxlib or onnxruntime means that very package, and not a GPU build of the framework."""
    others = StackRequest(tuple(other for other in request.specs if not other.distribution))
    if spec.distribution == "onnxruntime":
        return others.needs_gpu
    if spec.distribution != "jaxlib" or spec.cuda or not spec.versions.startswith("==") or not others.pins("jax"):
        return False
    # A patch release of JAX may ask for the jaxlib of the one before.
    version = numbers(spec.versions)
    following = ".".join(map(str, (*version[:-1], version[-1] + 1)))
    return others.admits("jax", following) and not others.admits("jax", spec.versions.removeprefix("=="))


def _python_for_markers(specs: list[Spec], target: Target) -> str:
    """Return the target's Python, the usual one or else the newest, whichever the specs without markers allow."""
    unconditional = StackRequest(tuple(spec for spec in specs if not spec.marker))
    newest_first = [f"3.{minor}" for minor in range(15, 4, -1)]
    for python in (target.default_python, USUAL_PYTHON, *newest_first):
        if python and unconditional.admits_python(python):
            return python
    return USUAL_PYTHON


def marker_values(target: Target, python: str) -> dict[str, str]:
    """Return every variable of a marker, so that none is taken from the machine that does the planning."""
    windows = target.os == "windows"
    return {
        "os_name": "nt" if windows else "posix",
        "sys_platform": "win32" if windows else "linux",
        "platform_system": "Windows" if windows else "Linux",
        "platform_machine": "AMD64" if windows else target.processor,
        "platform_release": "0",
        "platform_version": "",
        "platform_python_implementation": "CPython",
        "implementation_name": "cpython",
        "implementation_version": f"{python}.99",
        "python_full_version": f"{python}.99",
        "python_version": python,
    }


def applies(marker: str, target: Target, python: str, extra: str = "") -> bool:
    """Whether an environment marker holds on the target."""
    try:
        return not marker or Marker(marker).evaluate({**marker_values(target, python), "extra": extra})
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
        raise UsageError(f"The marker {marker!r} cannot be evaluated.", "Correct it, or remove it.") from None
