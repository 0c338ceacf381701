"""Choose the releases of the GPU packages in a request, such as vLLM and CTranslate2, along with its frameworks.

A package that is made for one PyTorch leads: its release is chosen first, and PyTorch follows. The others are then
fitted to the frameworks' builds.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from compat_matrix import Matrix
from compat_matrix.rows import PackageRelease
from cudafix.frameworks.builds import Build
from cudafix.frameworks.names import has_trait
from cudafix.model.requirements import name_of
from cudafix.model.versions import major, numbers, series
from cudafix.projects.installed import admits
from cudafix.solver import offers
from cudafix.solver.bounds import caps, clashing_bounds
from cudafix.solver.libraries import cudnn_versions
from cudafix.solver.offers import bounds_of, pythons_of, torch_bounds
from cudafix.solver.releases import has_binary_for, runs_on_gpu
from cudafix.solver.request import StackRequest
from cudafix.solver.solution import Libraries, Pick
from cudafix.solver.target import Environment, Target, gpu_title


class Base(Struct, frozen=True, kw_only=True):
    """What has been chosen before the packages."""

    builds: tuple[Build, ...]
    libraries: Libraries
    cudas: tuple[str, ...]  # all that the driver and the GPUs run, oldest first

    @property
    def torch(self) -> Build | None:
        return next((build for build in self.builds if build.framework == "torch"), None)


class PackageSearch(Struct, frozen=True, dict=True):
    request: StackRequest
    target: Target  # without a driver, if the plan may bring a new one
    matrix: Matrix
    environment: Environment | None = None
    near: Mapping[str, str] = {}

    @cached_property
    def names(self) -> list[str]:
        """The packages to choose, each before those that it requires. One that the table lacks is the installer's."""
        names = [name for name in self.request.gpu_packages if offers.is_listed(name, self.request, self.matrix)]
        required: set[str] = set()
        for name in names:
            for release in self.offered(name)[:1]:
                required.update(bounds_of(release))
        return sorted(names, key=lambda name: (name in required, not self.request.pins_exactly(name)))

    @cached_property
    def _offered(self) -> dict[str, list[PackageRelease]]:
        return {}

    def offered(self, name: str) -> list[PackageRelease]:
        """Return the releases that the request allows, the most preferred first."""
        if name not in self._offered:
            releases = offers.offered(name, self.request, self.target.platform, self.matrix)
            if name in self.near:
                releases = offers.closest_first(releases, self.near[name])
            installed = self.environment.package(name) if self.environment else None
            if installed:  # what is installed and fits is left alone
                releases.sort(key=lambda release: release.version != installed.version.partition("+")[0])
            self._offered[name] = releases
        return self._offered[name]

    @cached_property
    def _objections(self) -> dict[PackageRelease, str]:
        return {}

    def machine_objection(self, release: PackageRelease) -> str:
        """Say what keeps a release from this machine in any stack, as a clause. Empty if nothing does."""
        if release not in self._objections:
            self._objections[release] = next(self._machine_objections(release), "")
        return self._objections[release]

    @cached_property
    def unfit_for_machine(self) -> list[str]:
        """The packages of which no release can run here."""
        return [name for name in self.names if all(map(self.machine_objection, self.offered(name)))]

    def _machine_objections(self, release: PackageRelease) -> Iterator[str]:
        target, floor = self.target, offers.oldest_gpu(release, self.matrix)
        for gpu in target.gpus:
            if gpu.sm and gpu.sm < floor:
                yield f"needs sm_{floor} or newer, and so cannot use the {gpu_title(gpu)}"
            if not gpu.sm or not release.architectures or runs_on_gpu(release, gpu.sm, target, self.matrix):
                continue
            if runs_on_gpu(release, gpu.sm, replace(target, driver=""), self.matrix):
                yield f"has only PTX for the {gpu_title(gpu)}, which driver {target.driver} is too old to compile"
            yield f"has no kernels for the {gpu_title(gpu)}"
        if target.system.glibc and numbers(release.glibc) > numbers(target.system.glibc):
            yield f"needs glibc {release.glibc}, and this system has {target.system.glibc}"

    # The packages that lead

    @cached_property
    def leaders(self) -> list[str]:
        """The packages that are made for one PyTorch, by their nature or by their pin."""
        leaders = []
        for name in self.names:
            is_pinned = self.request.pins_exactly(name) and any(release.torch for release in self.offered(name))
            if has_trait(name, "chooses-torch") or (is_pinned and not has_trait(name, "optional-binaries")):
                leaders.append(name)
        return leaders

    def torch_choices(self, torches: Sequence[Build]) -> Iterator[tuple[PackageRelease, list[Build]]]:
        """Yield each release of the first leader, the best first, with the builds of PyTorch that suit it."""
        name = self.leaders[0]
        for release in self.offered(name):
            if self.machine_objection(release):
                continue
            suitable = [torch for torch in torches if self.suits_torch(release, torch)]
            # Of several that it allows, the one that it was built with is the one that was tested.
            suitable.sort(key=lambda torch: series(torch.version) != release.torch)
            if suitable:
                yield release, suitable

    def suits_torch(self, release: PackageRelease, torch: Build) -> bool:
        """Tell whether a release works with a build of PyTorch."""
        name = release.project
        if not admits(torch_bounds(release), torch.version) or not self._suits_torchs_pin(release, torch):
            return False
        is_exact = self.request.pins_exactly(name)
        is_torch_settled = self.request.pins("torch") or bool(self.leaders)
        if has_trait(name, "optional-binaries") and (is_exact or is_torch_settled):
            return is_exact or release.is_built_for(torch.version)
        is_guess = "torch" in release.unverified
        if not release.is_built_for(torch.version) and not (is_guess and is_exact and self.request.pins("torch")):
            return False
        if self.comes_from_torchs_index(release, torch):
            return True
        if not release.cuda and has_trait(name, "chooses-torch") and "==" in torch_bounds(release):
            return self._has_pypis_cuda(torch)
        return has_binary_for(release, torch.cudas[0]) or has_trait(name, "any-cuda")

    def _suits_torchs_pin(self, release: PackageRelease, torch: Build) -> bool:
        """Tell whether PyTorch's own requirement, as on Triton, allows a release."""
        own = self.matrix.package_release("torch", torch.version, self.target.platform)
        return own is None or admits(bounds_of(own).get(release.project, ""), release.version)

    def _has_pypis_cuda(self, torch: Build) -> bool:
        """Tell whether a build has the CUDA major of PyPI's, for which the other wheels on PyPI are built."""
        on_pypi = [row.cuda for row in self.matrix.torch_builds(torch.version) if row.on_pypi]
        return all(major(cuda) == major(torch.cudas[0]) for cuda in on_pypi)

    @staticmethod
    def comes_from_torchs_index(release: PackageRelease, torch: Build) -> bool:
        """Tell whether PyTorch's index has a build of a release that serves this PyTorch, where PyPI's does not."""
        if not has_trait(release.project, "on-index") or torch.on_pypi or release.torch != series(torch.version):
            return False
        return not has_binary_for(release, torch.cudas[0]) or release.platform == "windows-x86_64"

    # The rest

    def complete(
        self, base: Base, pythons: frozenset[str], lead: PackageRelease | None
    ) -> tuple[tuple[Pick, ...], frozenset[str]] | None:
        """Return a release of every package, and the Pythons that are left. `lead` is that of the first leader."""
        choices = {name: self.offered(name) for name in self.names}
        if lead:
            choices[self.leaders[0]] = [lead]
        return self._choose(choices, (), base, pythons)

    def _choose(
        self, choices: dict[str, list[PackageRelease]], picks: tuple[Pick, ...], base: Base, pythons: frozenset[str]
    ) -> tuple[tuple[Pick, ...], frozenset[str]] | None:
        if not choices:
            return picks, pythons
        name = next(iter(choices))
        tried = set()
        for release in choices[name]:
            shared = pythons & pythons_of(release)
            demands = (release.requires, shared)
            if not shared or demands in tried:
                continue
            pick = self._pick(name, release, picks, base)
            if pick is None:
                continue
            tried.add(demands)  # a release that asks the same of the rest would fail as this one does
            rest = {other: releases for other, releases in choices.items() if other != name}
            for needed in bounds_of(release):
                if has_trait(needed, "holds-kernels") and all(needed != earlier.name for earlier in picks):
                    rest.setdefault(needed, self.offered(needed))
            found = self._choose(rest, (*picks, pick), base, shared)
            if found:
                return found
        return None

    def _pick(self, name: str, release: PackageRelease, picks: Sequence[Pick], base: Base) -> Pick | None:
        """Return a release with the CUDA and cuDNN that it would use, or None if it does not fit."""
        owners = [pick for pick in picks if release.project in bounds_of(pick.release)]
        bounds = [bounds_of(owner.release)[release.project] for owner in owners]
        if not all(admits(each, release.version) for each in bounds):
            return None
        # Its owner's makers have tested the pair, and may not need all of its kernels.
        is_vouched_for = any(each.startswith("==") for each in bounds) and not has_trait(name, "holds-kernels")
        if not is_vouched_for and not self._fits(release, base):
            return None
        cuda = base.libraries.cuda if is_vouched_for else self._cuda_for(release, base)
        cudnn = self._cudnn_for(release, cuda, base) if cuda and release.cudnn else ""
        if not cuda or (release.cudnn and not cudnn) or self.clashing_bounds(release, picks, base.builds):
            return None
        return Pick(name, release, cuda, cudnn, owners[0].name if owners else "")

    def _fits(self, release: PackageRelease, base: Base) -> bool:
        if self.machine_objection(release):
            return False
        return base.torch is None or self.suits_torch(release, base.torch)

    def _cuda_for(self, release: PackageRelease, base: Base) -> str:
        """Return the stack's CUDA, or another for a package whose libraries can lie beside the stack's."""
        if has_binary_for(release, base.libraries.cuda) or (base.torch and release.torch):
            return base.libraries.cuda
        if not base.builds or not has_trait(release.project, "any-cuda"):
            return ""
        return next((cuda for cuda in reversed(base.cudas) if has_binary_for(release, cuda)), "")

    def _cudnn_for(self, release: PackageRelease, cuda: str, base: Base) -> str:
        """Return the cuDNN that a release would load. All of cuDNN's wheels share a folder, so there is only one."""
        present = base.libraries.cudnn
        if present or base.torch:  # PyTorch brings one, even where the matrix does not know which
            is_same = major(present) == major(release.cudnn) and major(cuda) == major(base.libraries.cuda)
            return present if is_same else ""
        versions = cudnn_versions("wheels", cuda, self.target, self.matrix)
        return next((version for version in reversed(versions) if major(version) == major(release.cudnn)), "")

    def clashing_bounds(
        self, release: PackageRelease, picks: Sequence[Pick] = (), builds: Sequence[Build] = ()
    ) -> tuple[str, ...]:
        """Return the bounds on one package that cannot all be met: the release's, the request's and the stack's."""
        own = {**bounds_of(release), release.project: f"=={release.version}"}
        others = [spec.name + spec.versions for spec in self.request.specs if spec.versions]
        others += [line for pick in picks for line in pick.release.requires]
        others += [f"{pick.release.project}=={pick.release.version}" for pick in picks]
        for build in builds:
            others += [*build.bounds, *(pin.requirement for pin in caps(build, self.request, self.matrix))]
        for name, versions in own.items():
            same = [line for line in others if line.startswith(name) and name_of(line) == name]
            if not versions or not same:
                continue
            # A label tells a build, and is judged by its CUDA.
            clash = clashing_bounds(line.partition("+")[0] for line in (name + versions, *same))
            if clash:
                return clash
        return ()
