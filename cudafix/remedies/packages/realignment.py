"""Decide, once for a whole environment, whether the packages that do not fit change or their PyTorch does."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from compat_matrix.rows import PackageRelease
from cudafix.actions.plan import Plan
from cudafix.frameworks.builds import Build
from cudafix.frameworks.names import COMPANIONS, extensions_with
from cudafix.model.requirements import Bound, name_of
from cudafix.model.snapshot import Package
from cudafix.model.versions import major, series
from cudafix.planning.plans import install_build
from cudafix.planning.targets import target_for
from cudafix.projects.installed import admits
from cudafix.rules.context import CheckContext, cached_per_context
from cudafix.rules.engine import diagnose
from cudafix.rules.packages.misfits import Cause, Misfit
from cudafix.rules.packages.subjects import framework
from cudafix.rules.stack import installed_cudnn
from cudafix.solver.builds import builds_of
from cudafix.solver.dependents import installed_set
from cudafix.solver.releases import Surroundings, has_binary_for, installable, replacement, suits_torch
from cudafix.solver.target import Environment

# Changing PyTorch also changes Triton and NVIDIA's libraries, so it counts as three packages.
_COST_OF_TORCH = 3
_OF_TORCH: tuple[Cause, ...] = ("torch", "abi", "cuda")
_COLUMN_OF: dict[Cause, str] = {
    "torch": "torch",
    "abi": "torch",
    "cuda": "cuda",
    "cudnn": "cudnn",
    "kernels": "architectures",
}


class Realignment(Struct, frozen=True):
    """What is to change. A misfit that is in neither `releases` nor `served` has no wheel that suits."""

    torch: str  # the version that the environment ends with; empty without PyTorch
    releases: dict[str, PackageRelease]  # by package
    torch_plan: Plan | None = None  # the steps to another PyTorch, with its companions
    served: tuple[str, ...] = ()  # the misfits that the other PyTorch mends


@cached_per_context
def realignment(context: CheckContext) -> Realignment:
    environment = target_for(context).environment
    return Choice(context, environment).best() if environment else Realignment("", {})


class Choice:
    """The misfits of one environment, and the ways to mend them."""

    def __init__(self, context: CheckContext, environment: Environment) -> None:
        self.context, self.matrix, self.environment = context, context.matrix, environment
        self.target = target_for(context)
        self.misfits: dict[str, Misfit] = {}
        for finding in diagnose(context).findings:
            if isinstance(finding.detail, Misfit) and finding.severity != "info":
                self.misfits.setdefault(finding.detail.package.name, finding.detail)
        wheel, workload = environment.package("torch"), framework(context, "torch")
        self.torch = wheel.version if wheel else ""
        self.cuda = (workload.cuda.value or "") if workload else ""
        self._installed = installed_set(environment, self.target)

    def best(self) -> Realignment:
        """Keep PyTorch, unless that leaves a package broken or changes more than replacing it would."""
        releases = self._replacements(self.misfits, self.torch, self.cuda)
        staying = Realignment(self.torch, releases)
        tied = [name for name, misfit in self.misfits.items() if misfit.cause in _OF_TORCH and self._is_tied(name)]
        is_stuck = any(name not in releases and name not in COMPANIONS for name in tied)
        if not self._may_change_torch() or not (is_stuck or len(tied) > _COST_OF_TORCH):
            return staying
        moves = filter(None, (self._move_to(build, tied) for build in self._wanted_torches(tied)))
        move = min(moves, key=lambda each: len(each.releases), default=None)
        if move and (is_stuck or _COST_OF_TORCH + len(move.releases) < len(tied)):
            return move
        return staying

    def surroundings(self, misfit: Misfit, torch: str, cuda: str, bounds: tuple[Bound, ...]) -> Surroundings:
        """Describe what another release of a package would have to suit, beside this PyTorch."""
        cudas = [cuda] if cuda else [toolkit.version.value or "" for toolkit in self.context.snapshot.toolkits]
        present = self._release_of(misfit.package)
        if misfit.cause != "cuda" and not self._is_tied(misfit.package.name):
            # It loads CUDA by itself, so it may as well keep the major that it has.
            cudas = [*cudas, *(built.replace(".x", ".0") for built in present.cuda)] if present else []
        cudnns = [cudnn.version for cudnn in installed_cudnn(self.context)] if misfit.cause == "cudnn" else []
        return Surroundings(
            target=self.target,
            python=self.environment.python,
            torch=torch,
            cudas=tuple(dict.fromkeys(series(each) for each in cudas if each)),
            cudnn=max(cudnns, key=major, default=""),
            bounds=bounds,
            must_know=(_COLUMN_OF[misfit.cause],),
        )

    def bounds_without(self, changing: set[str]) -> tuple[Bound, ...]:
        """Return the version bounds of the packages that stay, whether or not they are met now."""
        bounds = self._installed.bounds_from(self._installed.versions, without=changing)
        return tuple(bound for bound in bounds if bound.versions)

    def _replacements(self, misfits: dict[str, Misfit], torch: str, cuda: str) -> dict[str, PackageRelease]:
        """Choose a release for each. A package goes before those that it requires, since it may pin them."""
        bounds = self.bounds_without({*misfits, "torch", *COMPANIONS})
        chosen = {}
        for name in sorted(misfits, key=lambda name: -len(self._installed.needed_by([name]))):
            is_condas = self.environment.package(name, "conda") or (self._is_tied(name) and self._has_condas_torch())
            if name in COMPANIONS or is_condas:
                continue
            around = self.surroundings(misfits[name], torch, cuda, bounds)
            release = replacement(name, misfits[name].package.version, around, self.matrix)
            if release:
                chosen[name] = release
                bounds += tuple(_bounds_of(release))
        return chosen

    def _release_of(self, package: Package) -> PackageRelease | None:
        return self.matrix.package_release(package.name, package.version, self.target.platform)

    def _is_tied(self, name: str) -> bool:
        """Tell whether the matrix has wheels of a package that are built for some PyTorch."""
        return any(release.torch for release in self.matrix.package_releases(name, self.target.platform))

    def _has_condas_torch(self) -> bool:
        return bool(self.environment.package("pytorch", "conda"))

    def _may_change_torch(self) -> bool:
        """Leave alone conda's PyTorch, somebody's own build, and one so new that the matrix lacks its extensions."""
        version, _, label = self.torch.partition("+")
        is_known = self.matrix.package_release("torch", version, self.target.platform) is not None
        return is_known and bool(self.cuda) and label[:2] in ("", "cu") and not self._has_condas_torch()

    def _wanted_torches(self, names: list[str]) -> Iterator[Build]:
        """Yield a build for each package as it is, and then one for its newest release."""
        around = Surroundings(target=self.target, python=self.environment.python)
        wanted = [self._release_of(self.misfits[name].package) for name in names]
        wanted += [next(iter(installable(name, around, self.matrix)), None) for name in names]
        seen = {(self.torch.partition("+")[0], major(self.cuda))}
        for release in filter(None, wanted):
            builds = [build for build in builds_of("torch", self.target, self.matrix) if _serves(build, release)]
            # With the stable ABI many releases serve, and then only another build of the present one is tried.
            same_version = [build for build in builds if build.version == self.torch.partition("+")[0]]
            for build in same_version or builds[:1]:
                key = build.version, major(build.cudas[0])
                if release.torch and key not in seen:
                    seen.add(key)
                    yield build

    def _move_to(self, build: Build, tied: list[str]) -> Realignment | None:
        """Plan the change to another PyTorch. Return None if the machine or an installed package rules it out."""
        wheels = {package.name: package for package in self.environment.packages if package.manager == "pip"}
        changing = {name: misfit for name, misfit in self.misfits.items() if name not in tied}
        served = []
        for name, package in wheels.items():
            if name in ("torch", *COMPANIONS) or name in changing:
                continue
            if not self._suits(package, build):
                changing[name] = self.misfits.get(name) or Misfit(package, "torch")
            elif name in tied:
                served.append(name)
        releases = self._replacements(changing, build.label, build.cudas[0])
        if any(name not in releases for name in changing if name in tied or name not in self.misfits):
            return None
        # These are settled here, so the planner need not heed their bounds or warn of them.
        settled = {*changing, *served}
        others = tuple(package for package in self.environment.packages if package.name not in settled)
        target = replace(self.target, environment=replace(self.environment, packages=others))
        plan = install_build("torch", build.version, f"{major(build.cudas[0])}.x", target, self.matrix)
        if not plan:
            return None
        return Realignment(build.version, releases, plan, (*served, *COMPANIONS))

    def _suits(self, package: Package, build: Build) -> bool:
        """Tell whether an installed package works beside another PyTorch, as far as that is known."""
        bounds = self._installed.bounds_from([package.name], without=set(self._installed.versions) - {package.name})
        if not all(admits(bound.versions, build.label) for bound in bounds if bound.name == "torch"):
            return False
        release = self._release_of(package)
        if release and release.platform != "source":
            uses_torch = bool(release.torch) or "torch" in map(name_of, release.requires)
            return _serves(build, release) or not uses_torch
        return package.name not in extensions_with("compiled") or series(build.version) == series(self.torch)


def _serves(build: Build, release: PackageRelease) -> bool:
    return suits_torch(release, build.version) and has_binary_for(release, build.cudas[0])


def _bounds_of(release: PackageRelease) -> Iterator[Bound]:
    for line in release.requires:
        name = name_of(line)
        yield Bound(release.project, release.version, name, line.removeprefix(name))
