"""List the builds that suit the request and the machine, in order of preference, and find the best stack of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from compat_matrix import Matrix, coverage
from compat_matrix.rows import CudaUpdate, PackageRelease
from cudafix.frameworks.builds import Build
from cudafix.frameworks.companions import is_withdrawn, paired_release
from cudafix.frameworks.names import COMPANIONS, FRAMEWORKS, has_trait
from cudafix.model.requirements import Bound
from cudafix.model.versions import major, numbers, series
from cudafix.solver.backtracking import Backtracker, Stack
from cudafix.solver.bounds import clashing_bounds
from cudafix.solver.builds import builds_of
from cudafix.solver.dependents import broken_by, dependents_bounds
from cudafix.solver.drivers import choose_driver, drives_every_gpu
from cudafix.solver.libraries import needs_compiler
from cudafix.solver.packages import PackageSearch
from cudafix.solver.request import USUAL_PYTHON, StackRequest
from cudafix.solver.solution import DriverChoice, Libraries, Solution
from cudafix.solver.target import Environment, Installed, Target

_ANOTHER_MAJOR = 100  # as a distance in minor releases, further than any within one major


def runs_on(build: Build, sm: int, matrix: Matrix) -> bool:
    """Whether a build runs on a GPU without compiling PTX. PyTorch's cuDNN is part of its build."""
    if build.sms and coverage(build.targets, sm) != "binary":
        return False
    if build.framework == "torch" and matrix.cudnn_supports(build.cudnn, sm, build.cudas[0]) is False:
        return False
    is_in_range = build.sm_min <= sm and (build.sm_max is None or sm // 10 <= build.sm_max // 10)
    return is_in_range and any(matrix.cuda_runs_on(cuda, sm) for cuda in build.cudas)


def is_installed(build: Build, installed: Installed | None) -> bool:
    if installed is None or installed.version != build.version or not installed.cuda:
        return False
    return installed.cuda in build.cudas if build.variant else major(installed.cuda) == major(build.cudas[0])


def installed_build(framework: str, target: Target, matrix: Matrix) -> Build | None:
    installed = target.environment.frameworks.get(framework) if target.environment else None
    builds = builds_of(framework, target, matrix) if installed and framework in FRAMEWORKS else ()
    return next((build for build in builds if is_installed(build, installed)), None)


class Search(Struct, frozen=True, dict=True):
    request: StackRequest
    target: Target
    matrix: Matrix
    near: Mapping[str, str] = {}  # the version to stay close to, in place of the newest
    is_relaxing: bool = False  # the request's pins have become `near`
    is_signed_only: bool = False  # a new driver must be the distribution's, whose modules are signed

    def best(self) -> Solution | None:
        """Return the best solution. Keeping the driver counts most, then the environment, then a newer framework."""
        searches = [(self, True), (self, False)]
        if self.target.needs_signed_modules and self.target.distro.has_signed_modules and not self.request.frameworks:
            # The newest toolkit is not worth a key that someone has to enrol at the console.
            searches.insert(1, (replace(self, is_signed_only=True), False))
        for search, keep_driver in searches:
            for environment in self._environments():
                if solution := search.attempt(environment, keep_driver=keep_driver):
                    return solution
        return None

    def admits_python(self, python: str) -> bool:
        """Whether the request allows a Python, and its pin on NumPy has a wheel for it."""
        if not self.request.admits_python(python):
            return False
        if self.numpy_pythons and self.request.admits("numpy", "9999"):  # a lower bound rules out only old Pythons
            return numbers(python) >= min(map(numbers, self.numpy_pythons))
        return not self.numpy_pythons or python in self.numpy_pythons

    @cached_property
    def numpy_pythons(self) -> frozenset[str]:
        """The Pythons that a pin on NumPy has wheels for. Empty if it sets no limit."""
        request, environment = self.request, self.target.environment
        if not request.pins("numpy"):
            return frozenset()
        installed = environment.package("numpy") if environment else None
        if installed and request.admits("numpy", installed.version):
            return frozenset()
        wheels = self.matrix.wheels("numpy", self.target.platform)
        pythons = {python for wheel in wheels if request.admits("numpy", wheel.version) for python in wheel.pythons}
        # Beside a pin on another Python, it is to be built from source, which only the installer can judge.
        return frozenset(filter(request.admits_python, pythons))

    def _environments(self) -> Iterator[Environment | None]:
        environment = self.target.environment
        # The system's Python belongs to the distribution, so a stack goes into a new environment beside it.
        if environment and environment.kind != "system" and self.admits_python(environment.python):
            yield environment
        yield None

    def attempt(self, environment: Environment | None, *, keep_driver: bool) -> Solution | None:
        """Find a stack within the bounds of the environment's other packages, or else one that says which it breaks."""
        bounds = dependents_bounds(self.request, environment, self.target) if environment else ()
        solution = self._attempt(environment, (), keep_driver=keep_driver)
        if solution is None:
            return None
        asked = [build for build in solution.builds if build.framework not in solution.kept]
        broken = [bound for build in asked for bound in broken_by(build, bounds, self.request, self.matrix)]
        if not broken:
            return solution
        within = self._attempt(environment, bounds, keep_driver=keep_driver)
        return replace(within, bounds=bounds) if within else replace(solution, broken=tuple(dict.fromkeys(broken)))

    def _attempt(
        self, environment: Environment | None, bounds: Sequence[Bound], *, keep_driver: bool
    ) -> Solution | None:
        cudas = [cuda for cuda in self.usable_cudas if self.driver_allows(cuda, keep_driver=keep_driver)]
        packages = self.package_search(environment, keep_driver=keep_driver)
        if not cudas or packages.unfit_for_machine:
            return None
        choices = {}
        for name in self.request.frameworks:
            candidates = self._candidates(name, environment)
            choices[name] = [build for build in candidates if not broken_by(build, bounds, self.request, self.matrix)]
        kept = self._bystanders(environment)
        choices |= {build.framework: [build] for build in kept}
        found = self._first_stack(choices, packages, cudas)
        if found is None:
            return None
        builds, libraries, pythons, picks = found
        new_driver = None if keep_driver else self._new_driver(builds, libraries)
        return Solution(
            request=self.request,
            builds=builds,
            libraries=libraries,
            python=self._best_python(pythons),
            environment=environment,
            driver=str(new_driver.branch.branch) if new_driver else self.target.driver or "",
            new_driver=new_driver,
            packages=picks,
            kept=tuple(build.framework for build in kept),
        )

    def _first_stack(self, choices: dict[str, list[Build]], packages: PackageSearch, cudas: list[str]) -> Stack | None:
        for lead, narrowed in _led_choices(choices, packages):
            backtracker = Backtracker(
                request=self.request,
                target=self.target,
                matrix=self.matrix,
                admits_python=self.admits_python,
                packages=packages,
                lead=lead,
                choices=list(narrowed.values()),
                cudas=tuple(sorted(cudas, key=numbers)),
            )
            if stack := backtracker.first((), frozenset(cudas), None):
                return stack
        return None

    def package_search(self, environment: Environment | None, *, keep_driver: bool) -> PackageSearch:
        target = self.target if keep_driver else replace(self.target, driver="")
        return PackageSearch(self.request, target, self.matrix, environment, self.near)

    @cached_property
    def requested_cudas(self) -> list[str]:
        updates = {series(row.version) for row in self.matrix.rows(CudaUpdate) if self._pins_update(row.version)}
        releases = (row.cuda for row in self.matrix.cuda_releases())
        return [cuda for cuda in releases if self.request.admits("cuda", cuda) or cuda in updates]

    def _pins_update(self, version: str) -> bool:
        pinned = any(spec.name == "cuda" and spec.versions.startswith("==") for spec in self.request.specs)
        return pinned and self.request.admits("cuda", version)

    @cached_property
    def usable_cudas(self) -> list[str]:
        sms = self.target.sms
        return [cuda for cuda in self.requested_cudas if all(self.matrix.cuda_runs_on(cuda, sm) for sm in sms)]

    def driver_allows(self, cuda: str, *, keep_driver: bool) -> bool:
        """Whether the present driver or, without `keep_driver`, some new one runs a CUDA release."""
        target = self.target
        floor = self.matrix.driver_floor(cuda, target.driver_os)
        if floor is None:
            return False
        if keep_driver:
            driver = target.driver or ""
            # A bare branch, as in `--driver 535`, stands for its later releases.
            version = numbers(driver) if "." in driver else (major(driver), 999)
            return bool(driver) and version >= numbers(floor) and drives_every_gpu(driver, target, self.matrix)
        if self.is_signed_only:
            choice = choose_driver(self.matrix.driver_paired(cuda, target.driver_os) or floor, target, self.matrix)
            return target.may_change_driver and choice is not None and choice.origin == "distribution"
        is_open_question = target.may_change_driver or not target.driver
        return is_open_question and choose_driver(floor, target, self.matrix) is not None

    def _new_driver(self, builds: tuple[Build, ...], libraries: Libraries) -> DriverChoice | None:
        target, matrix = self.target, self.matrix
        if not target.may_change_driver:
            return None
        minimums = [matrix.driver_floor(libraries.cuda, target.driver_os)]
        if needs_compiler(builds) and (builds or libraries.channel != "wheels"):
            minimums.insert(0, matrix.driver_paired(libraries.cuda, target.driver_os))
        from_nvidia = libraries.channel == "repository"
        choices = (choose_driver(minimum, target, matrix, from_nvidia=from_nvidia) for minimum in minimums if minimum)
        return next(filter(None, choices), None)

    def requested_builds(self, framework: str) -> list[Build]:
        """Return a framework's builds that the request allows, the most preferred first."""
        builds = []
        allowed = {
            row.cuda for row in self.matrix.cuda_releases() if self.request.admits_build_for(framework, row.cuda)
        }
        for build in builds_of(framework, self.target, self.matrix):
            cudas = tuple(cuda for cuda in build.cudas if cuda in allowed)
            if numbers(build.version):
                is_wanted = self.request.admits(framework, build.version)
            else:  # a branch's name, which meets no pin
                is_wanted = not self.request.pins(framework)
            if not build.on_pypi and not build.variant:  # only an index that the user's file names has it
                is_wanted = is_wanted and self.request.names_build_of(framework)
            if not cudas or not is_wanted:
                continue
            narrowed = self._with_companions(replace(build, cudas=cudas))
            if narrowed:
                builds.append(narrowed)
        if framework == "torch":  # of one version, a build whose CUDA knows the GPU comes before one that only runs
            builds.sort(key=lambda build: (numbers(build.version), not self._predates_a_gpu(build)), reverse=True)
        return builds

    def _predates_a_gpu(self, build: Build) -> bool:
        release = self.matrix.cuda_release(build.cudas[0])
        return release is not None and any(
            sm > max(release.sms) and runs_on(build, sm, self.matrix) for sm in self.target.sms
        )

    def _with_companions(self, build: Build) -> Build | None:
        """Narrow a torch build to the Pythons that the requested torchvision and torchaudio have wheels for."""
        if build.framework != "torch":
            return build
        for name in filter(self.request.names, COMPANIONS):
            available = self._pythons_of_companion(build, name)
            pythons = tuple(python for python in build.pythons if python in available)
            if not pythons:
                return None
            build = replace(build, pythons=pythons)
        return build

    def _pythons_of_companion(self, torch: Build, name: str) -> set[str]:
        """Return the Pythons for which a companion has a wheel that suits both a torch build and the request."""
        paired = paired_release(name, torch.version, self.request.bounds(name), self.matrix)
        if paired is None:
            return set()
        if is_withdrawn(name, torch.version, self.request.bounds(name), self.matrix):  # and so not among the wheels
            return set(torch.pythons)
        is_range = paired.count(".") < 2 or paired.startswith(">")
        pythons: set[str] = set()
        for wheel in self.matrix.wheels(name, self.target.platform):
            is_wanted = (is_range or wheel.version == paired) and self.request.admits(name, wheel.version)
            if is_wanted and self.matrix.companion_fits(torch.version, name, wheel.version):
                pythons.update(wheel.pythons or torch.pythons)  # a wheel that lists none suits any
        return pythons

    def filters(self) -> dict[str, Callable[[Build], bool]]:
        """Return the checks that each build must pass by itself, in the order that best explains a failure."""
        target, glibc = self.target, numbers(self.target.system.glibc)
        return {
            "gpu": lambda build: all(self._serves(build, sm) for sm in target.sms),
            "python": lambda build: not build.pythons or any(map(self.admits_python, build.pythons)),
            "glibc": lambda build: not glibc or numbers(build.glibc) <= glibc,
            "bounds": lambda build: not self.clashing_bounds(build),
        }

    def _serves(self, build: Build, sm: int) -> bool:
        is_pinned = self.request.pins(build.framework) or (self.is_relaxing and build.framework in self.near)
        if build.ptx_works and sm > (build.ptx or sm) and is_pinned:
            build = replace(build, sms=())
        return runs_on(build, sm, self.matrix)

    def clashing_bounds(self, build: Build) -> tuple[str, ...]:
        """Return the build's bounds and the request's on one package, if no version meets them all."""
        specs = self.request.other_packages
        asked = [spec.name + spec.versions for spec in specs if any(spec.name in bound for bound in build.bounds)]
        return clashing_bounds((*build.bounds, *asked)) if asked else ()

    def _candidates(self, framework: str, environment: Environment | None) -> list[Build]:
        checks = self.filters().values()
        builds = [build for build in self.requested_builds(framework) if all(check(build) for check in checks)]
        installed = environment.frameworks.get(framework) if environment else None
        if framework in self.near:
            builds = _closest_first(builds, self.near[framework])
        # What is installed and fits is left alone.
        return sorted(builds, key=lambda build: not is_installed(build, installed))

    def _bystanders(self, environment: Environment | None) -> list[Build]:
        """Return the environment's other working frameworks, which share its CUDA and must not be broken."""
        has_packages = bool(self.request.frameworks or self.request.gpu_packages)
        names = self.working_others(environment) if environment and has_packages else ()
        return list(filter(None, (installed_build(name, self.target, self.matrix) for name in names)))

    def working_others(self, environment: Environment) -> list[str]:
        """Return the frameworks that were not asked for, except those known not to run on these GPUs or this driver."""
        names = []
        for name, installed in environment.frameworks.items():
            if name not in FRAMEWORKS or name in self.request.frameworks or not installed.cuda:
                continue
            build = installed_build(name, self.target, self.matrix)
            driver, floor = self.target.driver, self.matrix.driver_floor(installed.cuda, self.target.driver_os)
            is_too_new = bool(driver and floor and major(driver) < major(floor))
            if not is_too_new and (build is None or self.filters()["gpu"](build)):
                names.append(name)
        return names

    def _best_python(self, pythons: frozenset[str] | None) -> str:
        if pythons is None:
            return ""
        for usual in (self.target.default_python, USUAL_PYTHON):
            if usual in pythons:
                return usual
        older = [python for python in pythons if numbers(python) < numbers(USUAL_PYTHON)]
        return max(older, key=numbers) if older else min(pythons, key=numbers)


def _closest_first(builds: list[Build], version: str) -> list[Build]:
    """Sort builds: the version itself, its minor release, then by minor releases away. The newer wins a tie."""
    minors = sorted({numbers(build.version)[:2] for build in builds} | {numbers(version)[:2]})
    home = minors.index(numbers(version)[:2])

    def distance(build: Build) -> tuple[bool, int, int]:
        minor = numbers(build.version)[:2]
        is_other_version = build.version != version
        if len(minors[home]) == 2 and minor[:1] == minors[home][:1]:
            return is_other_version, abs(minor[1] - minors[home][1]), 0
        return is_other_version, _ANOTHER_MAJOR, abs(minors.index(minor) - home)

    return sorted(builds, key=distance)


def _led_choices(
    choices: dict[str, list[Build]], packages: PackageSearch
) -> Iterator[tuple[PackageRelease | None, dict[str, list[Build]]]]:
    """Yield each release of the package that chooses PyTorch, with the frameworks' builds that are then left."""
    if not packages.leaders or "torch" not in choices:
        yield None, choices
        return
    torches = choices["torch"]
    tries = [torches]
    installed = packages.environment.frameworks.get("torch") if packages.environment else None
    if has_trait(packages.leaders[0], "on-index"):  # an addition to PyTorch, for which nobody wants another PyTorch
        tries.insert(0, [torch for torch in torches if is_installed(torch, installed)])
    for builds in tries:
        for release, suitable in packages.torch_choices(builds):
            suitable.sort(key=lambda torch: not is_installed(torch, installed))
            yield release, {**choices, "torch": suitable}
