"""The adapter for uv, which downloads everything into its cache before it changes an environment."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from cudafix.actions.base import Command
from cudafix.actions.packages import PythonPackages
from cudafix.execution.environments.footprint import GENERATED, Footprint, files_of_trial, has_damaged_source
from cudafix.execution.environments.records import installed_packages
from cudafix.execution.index_settings import IndexSettings
from cudafix.execution.managers.base import diff_packages, nearest
from cudafix.execution.managers.python import SOURCE_ONLY, PythonManager, coming_versions
from cudafix.execution.runner import failure
from cudafix.host.children import Finished
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.model.requirements import name_of, normalised


class Uv(PythonManager):
    staged = ""  # a prefix that holds a copy of all that `execute` installs

    def simulate(self, *, wheels_only: bool, shallow: bool) -> TransactionPreview:
        coming = self.resolve(wheels_only=wheels_only, shallow=shallow)
        if coming is None:
            return not_yet(SOURCE_ONLY)
        preview = diff_packages(self.installed(), coming)
        preview.is_complete = not shallow
        return preview

    def fetch(self, preview: TransactionPreview, about_to_go: Iterable[str] = ()) -> None:
        """Fill uv's cache by installing into a throwaway folder, since uv has no download command."""
        if self.removes or self.staged:
            return
        going = set(about_to_go)
        wanted = coming_versions(preview)
        if going:
            wanted = {**(self.resolve_replacements(going) or {}), **wanted}
        pins = tuple(f"{name}=={version}" for name, version in wanted.items())
        self.staged = self._stage(pins)
        if self.action.verb == "reinstall" and self._is_damaged():
            # An installed file is a hard link to the cache's, so a reinstall would only link the same damage again.
            self.run(["uv", "cache", "clean", *wanted])
            self.staged = self._stage(pins)
        self._constraints += pins

    def _stage(self, pins: tuple[str, ...]) -> str:
        folder = self.runner.scratch(self.place)
        if pins:
            action = self.action.narrowed_to(pins)
            command = [*action.tool("install"), "--prefix", folder, "--no-deps", *self.arguments(action)]
            self.run(command, only_downloads=True)
        return folder

    def _is_damaged(self) -> bool:
        """Return whether a staged file is not what its record says, or has no hash to tell by."""
        with self.runner.tree(self.place) as tree:
            files = files_of_trial(tree, self.staged, self.place).values()
            libraries = [file for file in files if re.search(r"\.(so[.\d]*|dll)$", file.source)]
            return has_damaged_source(tree, files) or not all(library.sha256 for library in libraries)

    def footprint(self, preview: TransactionPreview) -> Footprint:
        footprint = super().footprint(preview)
        scheme = self.scheme
        footprint.incoming[os.path.join(scheme.data, ".lock")] = GENERATED
        if self.staged:
            with self.runner.tree(self.place) as tree:
                footprint.incoming |= files_of_trial(tree, self.staged, scheme.data, scheme)
                staged_sites = [path for path in tree.descendants(self.staged) if path.endswith("site-packages")]
                footprint.names |= {package.name for package in installed_packages(tree, self.staged, staged_sites)}
        marked = self._marked_as_requested(footprint)
        footprint.edited += marked
        footprint.incoming |= dict.fromkeys(marked, GENERATED)
        return footprint

    def _marked_as_requested(self, footprint: Footprint) -> list[str]:
        """Return the files that uv writes for a package which is named, and which stays as it is."""
        staying = set(map(name_of, self.action.requirements)) - footprint.names
        with self.runner.tree(self.place) as tree:
            packages = installed_packages(tree, tree.real_folder(self.place), footprint.site_folders)
            folders = [each.metadata for each in packages if each.name in staying]
            folders = [folder for folder in folders if folder.endswith(".dist-info")]
            unmarked = [folder for folder in folders if not tree.entry(os.path.join(folder, "REQUESTED"))]
        return [os.path.join(folder, name) for folder in unmarked for name in ("RECORD", "REQUESTED")]

    def change(self) -> None:
        command = self.action.commands("/")[0] if self.removes else self._install_command(self._constraints)
        try:
            self.run(command)
        except StepFailed:
            if not self.staged:
                raise
            self.run([*command, "--offline"])

    def capture(self, command: Command) -> Finished:
        """Run a command, and remove the lock file that even a dry run makes: the user may have agreed to nothing."""
        lock = os.path.join(self.place, ".lock")
        had_lock = self.runner.host().exists(lock)
        try:
            return super().capture(command)
        finally:
            if not had_lock:
                with suppress(OSError), self.runner.tree(self.place) as tree:
                    tree.unlink(tree.resolve(lock))

    def variables(self) -> dict[str, str]:
        """Pass on pip's settings, and a file's --index-url, which only as a variable outranks uv's own, as in pip."""
        if self.action.offline:
            return {}
        variables = self._settings.uv_variables()
        if self.action.index_url:  # where it is asked, PyTorch's index has to stay the first
            variables.pop("UV_INDEX_STRATEGY", None)
        index_url = self.options_in_full(self.action).index_url
        if index_url:
            variables["UV_DEFAULT_INDEX"] = index_url
        return variables

    def arguments(self, action: PythonPackages, constraints: Sequence[str] = ()) -> Command:
        arguments = super().arguments(action, constraints)
        return arguments if "--no-index" in arguments else [*self._settings.uv_flags(), *arguments]

    @cached_property
    def _settings(self) -> IndexSettings:
        return IndexSettings(self.place, "uv", self.runner.root)

    def _install_command(self, constraints: Sequence[str]) -> Command:
        arguments = self.arguments(self.action, constraints)
        # uv knows none of pip's files, and its own variable gives way to any -c.
        for path in self._settings.constraint_files:
            arguments += ["-c", path]
        if self.action.options.require_hashes:
            # An installed 2.4.1+cpu meets a locked 2.4.1, and uv would then stop for want of a hash for it.
            installed = self.installed()
            for requirement in self.action.requirements:
                if "+" in installed.get(name_of(requirement), "") and "+" not in requirement:
                    arguments += ["--reinstall-package", name_of(requirement)]
        return [*self.action.tool("install"), *self.action.manner, *arguments]

    def dry_run(
        self, constraints: Sequence[str], *, wheels_only: bool, shallow: bool = False, from_scratch: bool = False
    ) -> dict[str, str] | None:
        command = [*self._install_command(constraints), "--dry-run"]
        if wheels_only:
            command += ["--only-binary", ":all:"]
        if shallow and not self.action.manner:
            command.append("--no-deps")
        if from_scratch:
            command += ["--target", self.runner.scratch(self.place)]
        result = self.capture(command)
        if not result.problem:
            return {
                normalised(name): version
                for name, version in re.findall(r"^ [+~] ([\w.-]+)==(\S+)", result.errors, re.M)
            }
        errors = " ".join(result.errors.split())
        lacking = re.search(r"there is no version of ([\w.-]+)\S*?==([^\s,]+)", errors)
        if lacking:
            name, version = lacking.groups()
            source = self.action.offline or "the index"
            hint = nearest(version, self._neighbouring_versions(name, version))
            raise StepFailed(f"{source} has no {name}=={version}. {hint}")
        if wheels_only and "no usable wheels" in errors:
            return None
        raise failure(command, result.problem, result.errors)

    def _neighbouring_versions(self, name: str, version: str) -> list[str]:
        """Resolve the versions just below and above a missing one, since uv does not list what is available."""
        bare = version.partition("+")[0].removesuffix(".*")
        unpinned = replace(self.action, options=replace(self.action.options, constraints=(), require_hashes=False))
        command = [*self.action.tool("install"), "--dry-run", "--no-deps", "--reinstall", "--only-binary", ":all:"]
        versions = []
        for bound, options in ((f"<={bare}", []), (f">{bare}", ["--resolution", "lowest"])):
            arguments = self.arguments(replace(unpinned, requirements=(name + bound,)))
            result = self.capture([*command, *options, *arguments])
            versions += re.findall(r"^ [+~] [\w.-]+==(\S+)", result.errors, re.M)
        return versions
