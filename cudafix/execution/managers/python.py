"""The base of pip's and uv's adapters: resolve within what is installed, and find an environment's folders."""

import json
import os
import sys
from collections.abc import Collection, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from cudafix.actions.base import Command, Executor, outside
from cudafix.actions.packages import PythonPackages
from cudafix.execution.dependencies.installed import read_installed
from cudafix.execution.dependencies.resolving import BreaksPackages, bounds_on, newly_unmet, resolve_within
from cudafix.execution.environments.footprint import Footprint, Scheme
from cudafix.execution.managers.environment import EnvironmentManager
from cudafix.execution.requirement_files import with_credentials
from cudafix.execution.runner import failure
from cudafix.frameworks.names import PACKAGED
from cudafix.host.children import Finished
from cudafix.host.portable import WINDOWS
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.model.requirements import PipOptions, StepScope, WholeChange, describe_bounds, name_of
from cudafix.model.snapshot import PythonEnvironment
from cudafix.probes.packages import distributions
from cudafix.probes.python import describe
from cudafix.projects.installed import InstalledSet, provider_of

_PRINT_SCHEME = "import json, sysconfig; print(json.dumps(sysconfig.get_paths()))"
SOURCE_ONLY = "Some of its packages may come only as source, so it is resolved when it runs, before anything changes."


def coming_versions(preview: TransactionPreview) -> dict[str, str]:
    """Return the version of each package that a transaction adds or replaces."""
    return {**preview.added, **{name: new for name, (_, new) in preview.replaced.items()}}


class PythonManager(EnvironmentManager[PythonPackages]):
    _constraints: tuple[str, ...] = ()  # those of the installed packages that the resolver has needed so far

    @property
    def place(self) -> str:
        folder = os.path.dirname(self.action.python)
        if WINDOWS and os.path.basename(folder).lower() != "scripts":  # only a venv keeps its interpreter below its top
            return folder
        return os.path.dirname(folder)

    @property
    def removes(self) -> tuple[str, ...]:
        return tuple(map(name_of, self.action.requirements)) if self.action.verb == "remove" else ()

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        if not self.runner.host().files.is_file(self.action.python):
            return not_yet("It is simulated once the environment exists.", self.place)
        if self.removes:
            before = self.installed()
            preview = TransactionPreview(removed={name: before[name] for name in self.removes if name in before})
        else:
            shallow = after_others and not self.action.is_resolved
            preview = self.simulate(wheels_only=True, shallow=shallow)
            if shallow and preview.names:
                preview.remarks.append("Their dependencies come too, and are known only after the earlier steps.")
        return replace(preview, folder=self.place)

    def once_removed(self, preview: TransactionPreview, gone: Collection[str]) -> TransactionPreview:
        """Also preview the requirements that are removed first. The index was not asked for them, as they are met."""
        unseen = set(gone) - set(preview.names)
        again = tuple(requirement for requirement in self.action.requirements if name_of(requirement) in unseen)
        if again and not self.removes:
            reinstall = replace(self.action.narrowed_to(again), verb="reinstall")
            anew = type(self)(reinstall, self.runner).preview()
            preview.replaced |= anew.replaced
            preview.download_bytes = (preview.download_bytes or 0) + (anew.download_bytes or 0)
        coming = coming_versions(preview)
        for bound in self.action.scope.owed:
            provider = provider_of(bound.name, coming)
            if provider not in ("", bound.name):
                preview.remarks.append(f"{bound}. {provider} has the same module, though `pip check` will not know it.")
        return super().once_removed(preview, gone)

    def prepare(self) -> TransactionPreview:
        if self.removes:
            return self.preview()
        scope = self.action.scope
        if scope.unchecked:
            self.resolve_whole(scope.unchecked, self._installed_set(), scope.advice, wheels_only=False)
        return replace(self.simulate(wheels_only=False, shallow=False), folder=self.place)

    def simulate(self, *, wheels_only: bool, shallow: bool) -> TransactionPreview:
        """Preview an install. Until the user agrees only wheels count: resolving a source package runs its code."""
        raise NotImplementedError

    def execute(self, executor: Executor) -> None:
        if self.action.verb != "install":
            self.change()
            return
        before = self._installed_set()
        self.change()
        unmet = newly_unmet(before, self._installed_set(), self.action.scope)
        if unmet:
            raise StepFailed(f"a requirement that was met before is not any more: {describe_bounds(unmet)}")

    def change(self) -> None:
        """Run the installer."""
        raise NotImplementedError

    def dry_run(
        self, constraints: Sequence[str], *, wheels_only: bool, shallow: bool = False, from_scratch: bool = False
    ) -> dict[str, str] | None:
        """Return what the installer would install. None if it cannot tell, as from wheels alone.

        `shallow` leaves out dependencies, and `from_scratch` disregards what is installed.
        """
        raise NotImplementedError

    def resolve(self, *, wheels_only: bool, shallow: bool) -> dict[str, str] | None:
        """Return what `dry_run` does, within the requirements of the installed packages."""
        if wheels_only and self.action.options.no_binary:
            return None
        dry_run = partial(self.dry_run, wheels_only=wheels_only, shallow=shallow)
        if self.action.verb == "reinstall":  # which changes no version
            return dry_run(())
        coming, constraints = resolve_within(self._installed_set(), self.action.scope, dry_run)
        self._constraints = tuple(constraints)
        return coming

    def resolve_replacements(self, going: Collection[str], *, wheels_only: bool = False) -> dict[str, str] | None:
        """Return which of the packages that are about to be removed this step brings back, with their versions."""

        def dry_run(constraints: Sequence[str]) -> dict[str, str] | None:
            everything = self.dry_run([*self._constraints, *constraints], wheels_only=wheels_only, from_scratch=True)
            if everything is None:
                return None
            return {name: version for name, version in everything.items() if name in going}

        if self.action.verb == "reinstall":
            return dry_run(())
        returning, constraints = resolve_within(self._installed_set(), self.action.scope, dry_run)
        self._constraints += tuple(constraints)
        return returning

    def resolve_whole(
        self, whole: WholeChange, installed: InstalledSet, advice: str, *, wheels_only: bool
    ) -> dict[str, str] | None:
        """Resolve all of a plan's steps in this environment at once. Raises BreaksPackages if they break a package."""
        removed = {name: installed.versions[name] for name in whole.removed if name in installed.versions}
        scope = StepScope(outgoing=tuple(removed.items()), owed=tuple(bounds_on(removed, installed, ())), advice=advice)
        action = replace(self.action, requirements=whole.requirements, scope=scope)
        if len(whole.index_urls) > 1 and not action.options.no_index:
            extra = (*action.options.extra_index_urls, *filter(None, whole.index_urls))
            action = replace(action, index_url="", options=replace(action.options, extra_index_urls=extra))
        together = type(self)(action, self.runner)
        coming = together.resolve(wheels_only=wheels_only, shallow=False)
        if coming is None:
            return None

        # The resolver still sees what is about to be removed, so it does not say what of that comes back.
        staying = set(installed.versions) - set(removed)
        present = staying | set(coming) | set(map(name_of, whole.requirements))
        lacking = [bound for bound in bounds_on(removed, installed, coming) if not provider_of(bound.name, present)]
        if lacking:
            returning = together.resolve_replacements(removed, wheels_only=wheels_only)
            if returning is None:
                return None
            lacking = [bound for bound in lacking if not provider_of(bound.name, returning)]
        if lacking:
            raise BreaksPackages(lacking, "the plan removes that", advice)
        return coming

    def arguments(self, action: PythonPackages, constraints: Sequence[str] = ()) -> Command:
        """Return the action's arguments, with further constraints and with its files written."""
        options = self.options_in_full(action)
        options = replace(options, constraints=(*options.constraints, *constraints))
        return replace(action, options=options).arguments(self._write)

    def options_in_full(self, action: PythonPackages) -> PipOptions:
        """Return the options with their passwords, which go only to the installer."""
        return with_credentials(action.options, self.runner.root)

    def _write(self, name: str, lines: list[str]) -> str:
        """Write a file that only the environment's owner can read, since an address in it may hold a password."""
        folder = self.runner.scratch(self.place)
        path = os.path.join(folder, f"{name}.txt")
        descriptor = os.open(outside(self.runner.root, path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
            if sys.platform != "win32" and os.geteuid() == 0:
                os.fchown(descriptor, os.stat(outside(self.runner.root, folder)).st_uid, -1)
            file.writelines(f"{line}\n" for line in lines)
        return path

    def _installed_set(self) -> InstalledSet:
        return read_installed(self.runner, self.action.python, self.place)

    def installed(self) -> dict[str, str]:
        host = self.runner.host()
        python = self._environment()
        versions: dict[str, str] = {}
        for folder in reversed(python.site_folders):  # so that the first on sys.path wins
            # Those of the base that a venv can see are not the venv's to change.
            if python.kind == "system" or folder.startswith(python.prefix + os.sep):
                versions |= {name: version for name, version, _ in distributions(host, folder)}
        return versions

    def site_folders(self) -> list[str]:
        """Return the folders that the installer may remove a package from. Outside a venv, that is all it can see."""
        python = self._environment()
        folders = [self.scheme.purelib, self.scheme.platlib, *python.site_folders]
        if python.kind in ("venv", "uv"):
            return [folder for folder in folders if folder.startswith(python.prefix + os.sep)] or folders
        return folders

    @cached_property
    def scheme(self) -> Scheme:
        command = [self.action.python, "-B", "-E", "-s", "-c", _PRINT_SCHEME]
        result = self.runner.capture(command, owner_of=self.place)
        try:
            paths = json.loads(result.output.splitlines()[-1])
            scheme = Scheme(paths["purelib"], paths["platlib"], paths["scripts"], paths["data"], paths["include"])
        except (ValueError, LookupError):
            raise failure(command, result.problem or "does not run as a Python", result.errors) from None
        python = self._environment()
        if python.kind in ("venv", "uv"):
            return scheme._replace(headers=os.path.join(scheme.data, "include", "site", f"python{python.version}"))
        return scheme

    def outline(self, preview: TransactionPreview) -> Footprint:
        home = self.scheme.purelib if self._environment().kind == "system" else self.place
        return Footprint(home, self.site_folders(), self.action.python, names={*preview.names, *self.removes})

    def footprint(self, preview: TransactionPreview) -> Footprint:
        footprint = self.outline(preview)
        footprint.scripts = self.scheme.scripts
        footprint.edited = [os.path.join(folder, "easy-install.pth") for folder in footprint.site_folders]
        return footprint

    def _environment(self) -> PythonEnvironment:
        python = describe(self.runner.host(), self.action.python, "")
        if not python:
            raise StepFailed(f"{self.action.python} is not a Python interpreter")
        return python

    def capture(self, command: Command) -> Finished:
        """Run a command of the installer's that changes nothing, and return its output."""
        return self.runner.capture(command, owner_of=self.place, variables=self.variables())

    def run(self, command: Command, *, only_downloads: bool = False) -> None:
        """Run a command of the installer's as part of a step. Ctrl-C ends it only if it merely downloads."""
        self.runner.run(command, owner_of=self.place, variables=self.variables(), may_interrupt=only_downloads)

    def variables(self) -> dict[str, str]:
        """Return the environment variables that the installer gets besides the user's."""
        return {}

    def is_essential(self, name: str) -> bool:
        """Return whether a package's absence is final: the step itself asks for it, and it always comes as a wheel."""
        return name in map(name_of, self.action.requirements) and name.startswith(("nvidia", "cuda", *PACKAGED))
