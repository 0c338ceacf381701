"""Install a driver's packages only at the planned branch, under the names that the repositories really have."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from cudafix.actions.base import Action, Executor
from cudafix.actions.files import WriteText
from cudafix.actions.nvidia import AddRepository, HoldBranch
from cudafix.actions.packages import SystemPackages
from cudafix.execution.managers.base import PackageManager, nearest
from cudafix.execution.managers.module_build import failed_build, lacks_module
from cudafix.execution.managers.nvidia.repository import Repository
from cudafix.execution.managers.system import Offers, SystemAdapter
from cudafix.model.driver_packages import companion_stem, driver_version_in, is_core, spellings
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.model.versions import major, numbers


class DriverTransaction(PackageManager[SystemPackages]):
    """Wraps apt's or dnf's adapter for a step that names the driver which it must end in."""

    def __init__(self, adapter: SystemAdapter) -> None:
        super().__init__(adapter.action, adapter.runner)
        self.restores_last = adapter.restores_last
        self._adapter = adapter  # once simulated, with the names and versions that were chosen
        self._is_deferred = False
        versioned = [name for name in self.action.names if is_core(name) or companion_stem(name)]
        self._spellings = {name: spellings(name, major(self.action.driver)) for name in versioned}

    def look_ahead(self, earlier: Sequence[Action]) -> None:
        """Raise StepFailed if the repositories will lack this driver even after the run's earlier actions."""
        self._is_deferred = any(map(_changes_candidates, earlier))
        offers = self._offers()
        if self.action.offline:
            return
        if offers is not None:
            with suppress(StepFailed):  # the lists may be old, or lack a repository
                self._require_ahead(offers)
                return
        self._is_deferred = True  # a simulation would go by the same lists
        coming = [Repository(action, self.runner).entry() for action in earlier if isinstance(action, AddRepository)]
        entries = [entry for entry in coming if entry]
        if not (entries and self.action.from_nvidia):
            entries.append("")
        offers = offers or {}
        for entry in entries:
            fresh = self._adapter.fresh_offers(self._all_spellings, entry)
            if fresh is None:
                return
            for name, versions in fresh.items():
                offers[name] = [*offers.get(name, ()), *versions]
        self._require_ahead(offers)

    def _require_ahead(self, offers: Offers) -> None:
        """Raise StepFailed unless the branch is offered, with the companions of the version that it will come at."""
        self._require_offered(offers)
        core = next(filter(is_core, self._spellings), "")
        if not (core and self.action.from_nvidia and self._is_deferred):
            return
        # A pin or stream gives the branch's newest, and once in place lets an upgrade leave the companions behind.
        offered = [version for version in offers[self._spelling(core, offers)] if _is_of(version, self.action.driver)]
        newest = max(map(driver_version_in, offered), key=numbers)
        for name in filter(companion_stem, self._spellings):
            self._companion(name, newest, offers)

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        if self._is_deferred:
            return not_yet(
                f"It is simulated at its turn, and stops unless it gets driver {self.action.driver}.", "/usr"
            )
        return self._simulate(after_others)

    def prepare(self) -> TransactionPreview:
        self._adapter.refresh()
        preview = self._simulate(after_others=False)
        if not preview.is_complete:
            raise StepFailed(f"{self.action.manager} cannot tell which driver it would install. {preview.remarks[0]}")
        self.runner.remarks += preview.remarks
        return preview

    def fetch(self, preview: TransactionPreview, about_to_go: Iterable[str] = ()) -> None:
        self._adapter.fetch(preview, about_to_go)

    def execute(self, executor: Executor) -> None:
        """Install the packages. The step is done only if the kernel module was built too."""
        if not any(map(is_core, self.action.names)):
            self._adapter.execute(executor)
            return
        branch = major(self.action.driver)
        try:
            self._adapter.execute(executor)
        except StepFailed:
            if not failed_build(self.runner.host(), branch):
                raise
        problem = failed_build(self.runner.host(), branch)
        if not problem and lacks_module(self.runner.host(), branch):
            problem = f"no kernel has a module of driver {branch}. `cudafix check` says why."
        if problem:
            raise StepFailed(f"{problem}\nDo not reboot yet. Undo brings back what was there before.")

    def keep(self, preview: TransactionPreview) -> dict[str, str]:
        return self._adapter.keep(preview)

    def installed(self) -> dict[str, str]:
        return self._adapter.installed() or {}

    def origins(self) -> dict[str, str]:
        return self._adapter.origins()

    def restoring(
        self, remove: list[str], versions: Mapping[str, str], origins: Mapping[str, str]
    ) -> list[PackageManager[SystemPackages]]:
        return self._adapter.restoring(remove, versions, origins)

    def _simulate(self, after_others: bool) -> TransactionPreview:
        """Simulate the driver, and then again with its companions at exactly the version that it gets."""
        offers = self._offers() or {}
        if offers:
            self._require_offered(offers)
        companions = [name for name in self.action.names if companion_stem(name)]
        chosen = {name: self._spelling(name, offers) or name for name in self.action.names if name not in companions}
        version = self.action.driver
        preview = not_yet("")
        if any(map(is_core, chosen)):
            preview = self._try(chosen.values(), after_others)
            if not preview.is_complete:
                return preview
            version = self._checked_version(preview, chosen.values())
        if companions:
            chosen |= {name: self._companion(name, version, offers) if offers else name for name in companions}
        if companions or not preview.is_complete:
            preview = self._try(chosen.values(), after_others)
            self._checked_version(preview, chosen.values())
        for planned, name in chosen.items():
            if name != planned and planned not in companions:
                preview.remarks.append(f"{self.action.manager} has {planned} under the name {name}.")
        return preview

    def _try(self, names: Iterable[str], after_others: bool) -> TransactionPreview:
        self._adapter = type(self._adapter)(replace(self.action, names=tuple(names)), self.runner)
        return self._adapter.preview(after_others=after_others)

    def _checked_version(self, preview: TransactionPreview, names: Iterable[str]) -> str:
        """Return the version of the driver after a transaction. Raise StepFailed if a part is not the planned one."""
        installed = self.installed()
        after = {name: installed[name] for name in names if name in installed}
        after |= preview.added | {name: new for name, (_, new) in preview.replaced.items()}
        parts = {name: driver_version_in(version) for name, version in after.items() if is_core(name)}
        for name, version in parts.items():
            if version and not _is_of(version, self.action.driver):
                raise StepFailed(self._wrong_version(name, version))
        return max(filter(None, parts.values()), key=numbers, default=self.action.driver)

    def _wrong_version(self, name: str, version: str) -> str:
        text = (
            f"{self.action.manager} would leave {name} at {version}, and the plan is for driver {self.action.driver}."
        )
        if 0 < self.action.last_branch < major(version):
            text += f" No driver after {self.action.last_branch} supports every GPU here."
        return f"{text} `{self._adapter.policy_command} {name}` shows where that comes from"

    def _companion(self, planned: str, version: str, offers: Offers) -> str:
        """Return the argument that installs Fabric Manager, or one of its kin, at exactly a driver's version."""
        for name in self._spellings[planned]:
            matching = [offered for offered in offers.get(name, ()) if _is_of(offered, version)]
            if matching:
                return self._adapter.pinned(name, max(matching, key=_digits))
        raise StepFailed(self._not_offered(planned, version, offers))

    @property
    def _all_spellings(self) -> list[str]:
        return [name for names in self._spellings.values() for name in names]

    def _offers(self) -> Offers | None:
        """Return the versions that the package manager can give, which include the installed ones."""
        offers = self._adapter.offers(self._all_spellings) if self._spellings else {}
        if offers:
            for name, version in self.installed().items():
                if name in self._all_spellings:
                    offers.setdefault(name, []).append(version)
        return offers

    def _spelling(self, planned: str, offers: Offers) -> str:
        """Return the name under which a package is offered for the planned driver, or an empty string."""
        for name in self._spellings.get(planned, ()):
            if any(_is_of(version, self.action.driver) for version in offers.get(name, ())):
                return name
        return ""

    def _require_offered(self, offers: Offers) -> None:
        for name in self._spellings:
            if not self._spelling(name, offers):
                raise StepFailed(self._not_offered(name, self.action.driver, offers))

    def _not_offered(self, planned: str, version: str, offers: Offers) -> str:
        names = self._spellings[planned]
        others = [driver_version_in(offered) for name in names for offered in offers.get(name, ())]
        others = list(filter(None, others))
        text = f"{self.action.manager} has no {names[0]} of driver {version}."
        if not others:
            return f"{text} Check that its repository is enabled"
        if 0 < self.action.last_branch < min(map(major, others)):
            text += f" No driver after {self.action.last_branch} supports every GPU here."
        return f"{text} {nearest(version, others)}"


def _is_of(package_version: str, driver: str) -> bool:
    """Whether a package's version is in a branch, such as "580", or is exactly a driver's version."""
    wanted = numbers(driver)
    found = numbers(driver_version_in(package_version))
    return found[:1] == wanted if len(wanted) == 1 else found == wanted


def _digits(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _changes_candidates(action: Action) -> bool:
    """Whether an action changes which version of the driver the package manager would take."""
    if isinstance(action, WriteText):
        return action.path.startswith(("/etc/apt/", "/etc/yum.repos.d/"))
    if isinstance(action, SystemPackages):
        return any(name.startswith("nvidia-driver-pinning-") for name in action.names)
    return isinstance(action, AddRepository | HoldBranch)
