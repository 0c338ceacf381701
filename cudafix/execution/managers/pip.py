"""The adapter for pip: resolve, download, and only then install from the downloaded files."""

import json
import os
import re
import zipfile
from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from cudafix.actions.base import outside
from cudafix.execution.dependencies.resolving import resolve_within
from cudafix.execution.environments.footprint import Footprint, files_of_wheel
from cudafix.execution.index_settings import IndexSettings
from cudafix.execution.managers.base import diff_packages, nearest
from cudafix.execution.managers.python import SOURCE_ONLY, PythonManager, coming_versions
from cudafix.execution.managers.sizes import total_size
from cudafix.execution.runner import failure
from cudafix.host.disk import sha256
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.model.requirements import PipOptions, name_of, normalised
from cudafix.model.versions import numbers

_FIRST_DRY_RUN = (22, 2)
_ARCHIVE = re.compile(r"(.+?)-(\d[^-]*?)(-.*|\.tar\.\w+|\.tgz|\.zip)$")
_NO_VERSION_CHECK = ["--disable-pip-version-check"]


class Pip(PythonManager):
    downloads = ""  # the folder of the wheels that `execute` installs
    _pins: tuple[str, ...] = ()  # the versions in that folder
    _addresses: tuple[str, ...] = ()  # of the files that the last resolution chose

    def simulate(self, *, wheels_only: bool, shallow: bool) -> TransactionPreview:
        if not self._can_simulate:
            return not_yet("This pip is too old to simulate, so everything is downloaded before anything changes.")
        coming = self.resolve(wheels_only=wheels_only, shallow=shallow)
        if coming is None:
            return not_yet(SOURCE_ONLY)
        preview = diff_packages(self.installed(), coming)
        preview.is_complete = not shallow
        preview.download_bytes = total_size(self._addresses) if wheels_only else None
        return preview

    def fetch(self, preview: TransactionPreview, about_to_go: Iterable[str] = ()) -> None:
        if self.removes or self.downloads:
            return
        self._require_no_redirection()
        if preview.is_complete:
            folder = self.runner.scratch(self.place)
            self._fetch_resolved(folder, coming_versions(preview), set(about_to_go))
        else:
            # An old pip tells what may change only by what it has downloaded.
            folder, downloaded = self._fetch_unresolved()
            for name in downloaded:
                preview.added.setdefault(name, "")
            self._build_wheels(folder, set(self.installed()) - set(about_to_go))
        self.downloads = folder
        wheels = [name for name in self._files() if name.endswith(".whl")]
        preview.disk_bytes = sum(_unpacked_size(outside(self.runner.root, f"{folder}/{name}")) for name in wheels)

    def _fetch_resolved(self, folder: str, wanted: dict[str, str], going: set[str]) -> None:
        if going:
            wanted |= self.resolve_replacements(going) or {}
        self._pins = tuple(f"{name}=={version}" for name, version in wanted.items())
        if not self._pins:
            return
        action = self.action.narrowed_to(self._pins)
        command = [
            *action.tool("wheel"),
            "--no-deps",
            "--wheel-dir",
            folder,
            *_NO_VERSION_CHECK,
            *self.arguments(action),
        ]
        self.run(command, only_downloads=True)

    def _fetch_unresolved(self) -> tuple[str, dict[str, str]]:
        """Download with dependencies, until the files break no installed package. Return their folder and versions."""
        action = self.action
        no_deps = ["--no-deps"] if "--no-deps" in action.manner else []
        folders = []

        def download(constraints: Sequence[str]) -> dict[str, str]:
            folders.append(self.runner.scratch(self.place))
            command = [*action.tool("download"), *no_deps, "--dest", folders[-1], *_NO_VERSION_CHECK]
            self.run([*command, *self.arguments(action, constraints)], only_downloads=True)
            files = map(_ARCHIVE.match, os.listdir(outside(self.runner.root, folders[-1])))
            return {normalised(found[1]): found[2] for found in files if found}

        if action.verb == "reinstall":
            downloaded = download(())
        else:
            downloaded = resolve_within(self._installed_set(), action.scope, download)[0] or {}
        return folders[-1], downloaded

    def _build_wheels(self, folder: str, staying: set[str]) -> None:
        """Replace the source packages among the downloads by wheels, since only a wheel tells what it will write."""
        options = replace(self.action.options, require_hashes=False, locked=(), constraints=())  # they were checked
        for name in os.listdir(outside(self.runner.root, folder)):
            found = _ARCHIVE.match(name)
            if not found or name.endswith(".whl"):
                continue
            action = replace(self.action, requirements=(os.path.join(folder, name),), options=options)
            command = [*action.tool("wheel"), "--no-deps", "--use-pep517", "--wheel-dir", folder, *_NO_VERSION_CHECK]
            try:
                self.run([*command, *self.arguments(action)], only_downloads=True)
            except StepFailed:
                if normalised(found[1]) not in staying:  # the installed copy may well do
                    raise
            os.unlink(outside(self.runner.root, os.path.join(folder, name)))

    def _require_no_redirection(self) -> None:
        """Refuse a prefix, target or root setting, with which pip removes a package here and installs elsewhere."""
        settings = self.capture([*self.action.tool("config"), "list"]).output
        found = re.search(r"^(?:global|install|:env:)\.(prefix|target|root)='[^']", settings, re.M)
        if found:
            raise StepFailed(
                f"pip's `{found[1]}` setting would install outside the environment. "
                f"Unset PIP_{found[1].upper()}, or take it out of pip's configuration"
            )

    def footprint(self, preview: TransactionPreview) -> Footprint:
        footprint = super().footprint(preview)
        if self.removes:
            return footprint
        scheme, files = self.scheme, self._files()
        footprint.names |= {normalised(found[1]) for found in map(_ARCHIVE.match, files) if found}
        with self.runner.tree(self.place) as tree:
            for name in files:
                footprint.incoming |= files_of_wheel(tree, os.path.join(self.downloads, name), scheme)
        return footprint

    def change(self) -> None:
        action = self.action
        if self.removes:
            self.run([*action.commands("/")[0], *_NO_VERSION_CHECK])
            return
        if action.options.require_hashes:
            if not self._files():
                return
            options = PipOptions(require_hashes=True, locked=tuple(map(self._hashed_line, self._files())))
            arguments = ["--no-deps", *self.arguments(replace(action, offline=self.downloads, options=options))]
        else:
            # What had to be built from source has been, and --no-binary would refuse the result.
            action = replace(action, offline=self.downloads, options=replace(action.options, no_binary=()))
            # The pins keep pip to the versions that were checked, whatever other folders its settings name.
            arguments = self.arguments(action, self._pins)
        self.run([*action.tool("install"), *action.manner, "--no-user", *_NO_VERSION_CHECK, *arguments])

    def _hashed_line(self, wheel: str) -> str:
        """Pin a wheel whose download passed the hash check. One built from a source package has a hash of its own."""
        with open(outside(self.runner.root, f"{self.downloads}/{wheel}"), "rb") as file:
            digest = sha256(file)
        name, version, _ = wheel.split("-", 2)
        return f"{name}=={version} --hash=sha256:{digest}"

    @cached_property
    def _can_simulate(self) -> bool:
        return numbers(self.installed().get("pip") or self._version()) >= _FIRST_DRY_RUN

    def variables(self) -> dict[str, str]:
        """Give pip the index that the packages were resolved on, where only uv's variable names it."""
        return IndexSettings(self.place, "pip", self.runner.root).pip_variables() if self.action.is_resolved else {}

    def _files(self) -> list[str]:
        return os.listdir(outside(self.runner.root, self.downloads))

    def _version(self) -> str:
        result = self.capture(self.action.tool("--version"))
        if result.problem:
            raise failure(self.action.tool(""), "does not run in this environment", result.errors)
        return result.output

    def dry_run(
        self, constraints: Sequence[str], *, wheels_only: bool, shallow: bool = False, from_scratch: bool = False
    ) -> dict[str, str] | None:
        if not self._can_simulate:
            return None
        action = self.action
        command = [*action.tool("install"), "--dry-run", "--quiet", "--report", "-", *action.manner, *_NO_VERSION_CHECK]
        command += self.arguments(action, constraints)
        if wheels_only:
            command += ["--only-binary", ":all:"]
        if shallow:
            command.append("--no-deps")
        if from_scratch:
            command.append("--ignore-installed")
        result = self.capture(command)
        if not result.problem:
            return self._read_report(result.output)
        is_unreachable = "Retrying" in result.errors or "Could not fetch URL" in result.errors
        if is_unreachable:
            raise failure(command, result.problem, result.errors)
        lacking = re.search(r"satisfies the requirement (\S+).*\(from versions: (.*)\)", result.errors)
        if lacking and (not wheels_only or self.is_essential(name_of(lacking[1]))):
            raise self._unavailable(requirement=lacking[1], listed_versions=lacking[2])
        if wheels_only and (lacking or "ResolutionImpossible" in result.errors):
            return None  # source packages may yet give an answer
        raise failure(command, result.problem, result.errors)

    def _read_report(self, output: str) -> dict[str, str]:
        """Return the versions in pip's JSON report, and remember their files' addresses."""
        start = re.search(r"^\{", output, re.M)  # PIP_VERBOSE cancels --quiet, and puts text around the report
        try:
            items = json.JSONDecoder().raw_decode(output, start.start() if start else 0)[0]["install"]
            self._addresses = tuple(item["download_info"]["url"] for item in items)
            return {normalised(item["metadata"]["name"]): item["metadata"]["version"] for item in items}
        except (ValueError, KeyError):
            raise StepFailed("pip's report cannot be read") from None

    def _unavailable(self, requirement: str, listed_versions: str) -> StepFailed:
        available = [] if listed_versions == "none" else listed_versions.split(", ")
        source = self.action.offline or "the index"
        hint = nearest(requirement.partition("==")[2], available)
        return StepFailed(f"{source} has no {requirement} for this Python. {hint}")


def _unpacked_size(path: str) -> int:
    try:
        with zipfile.ZipFile(path) as wheel:
            return sum(member.file_size for member in wheel.infolist())
    except zipfile.BadZipFile:
        raise StepFailed(f"{os.path.basename(path)} is damaged") from None
