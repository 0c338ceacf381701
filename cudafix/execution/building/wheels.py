"""Build a package's wheel against what its environment holds, and hand it to the installer."""

import os
import zipfile
from email.parser import BytesHeaderParser
from typing import NamedTuple

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement

from cudafix.actions.base import Command
from cudafix.actions.building import BuildPackage
from cudafix.actions.packages import PythonPackages
from cudafix.execution.building.installing import BuiltWheel, WheelInstaller
from cudafix.execution.building.running import run_build
from cudafix.execution.managers.base import PackageManager
from cudafix.execution.managers.pip import Pip
from cudafix.execution.managers.python import PythonManager
from cudafix.execution.managers.uv import Uv
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview, not_yet
from cudafix.model.requirements import normalised
from cudafix.probes.python import describe

# Neither pip nor uv hands out an editable wheel, so the project's backend is asked for it, as PEP 660 describes.
_BUILD_EDITABLE = """
import functools, importlib, os, sys
wheels, folder, backend, *backend_path = sys.argv[1:]
os.chdir(folder)
sys.path[:] = [*map(os.path.abspath, backend_path), *filter(None, sys.path)]
sys.argv[:] = ["setup.py"]
module, _, attributes = backend.partition(":")
functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module)).build_editable(wheels)
"""


class _Folders(NamedTuple):
    wheels: str
    work: str


class WheelBuilder(PackageManager[BuildPackage]):
    @property
    def place(self) -> str:
        return self._installer(self.action.installing).place

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        return not_yet("What else it requires is known once it is built or fetched, and installed with it.", self.place)

    def build(self) -> BuiltWheel:
        """Build the wheel, which changes nothing in the environment."""
        folders = _Folders(self.runner.scratch(self.place), self.runner.scratch(self.place))
        installer = self._installer(self.action.installing)
        variables = installer.variables() | {"UV_NO_CACHE": "false"}
        if self.action.folder and not self.action.editable:
            variables["DIST_EXTRA_CONFIG"] = self._write_setuptools_settings(folders.work)
        command = self._command(installer, folders)
        run_build(self.runner, command, self.action.settings, owner_of=self.place, variables=variables)
        if self.action.wheel_name and installer.action.installer == "uv":
            self._pack_again(folders.wheels)
        return self._read_wheel(folders.wheels)

    def installers(self, wheel: BuiltWheel) -> list[PythonManager]:
        """Return the adapters that install what a wheel requires, and then the wheel."""
        install = self.action.installing
        own = WheelInstaller(self.action, wheel, self.runner)
        # A lock file has all that it requires, and an earlier step installed that.
        if install.options.require_hashes or install.options.no_deps:
            return [own]
        requirements = self._requirements(wheel)
        torch = own.installed().get("torch")
        if torch:  # so that the installer stops sooner than replace what the wheel was built against
            requirements.append(f"torch=={torch}")
        if not requirements:
            return [own]
        return [self._installer(replace(install, verb="install", requirements=tuple(requirements))), own]

    def _installer(self, action: PythonPackages) -> PythonManager:
        return Uv(action, self.runner) if action.installer == "uv" else Pip(action, self.runner)

    def _command(self, installer: PythonManager, folders: _Folders) -> Command:
        action, install = self.action, installer.action
        if action.editable:
            arguments = [folders.wheels, action.folder, action.backend, *action.backend_path]
            return [install.python, "-c", _BUILD_EDITABLE, *arguments]
        # Without --verbose, both keep the compiler's output to themselves until it ends.
        arguments = ["--verbose", "--no-deps", *installer.arguments(install), *action.source_flags]
        if install.installer == "uv":  # it has no command for a wheel, but leaves one in its cache
            return [*install.tool("install"), "--target", folders.work, "--cache-dir", folders.wheels, *arguments]
        options = ["--wheel-dir", folders.wheels, "--use-pep517", "--no-cache-dir", "--disable-pip-version-check"]
        return [*install.tool("wheel"), *options, *arguments]

    def _write_setuptools_settings(self, work: str) -> str:
        """Have setuptools work outside the project, whose build folder may hold objects for another PyTorch or GPU."""
        path, escaped = os.path.join(work, "setup.cfg"), work.replace("%", "%%")
        with self.runner.tree(self.place) as tree, open(tree.native(path), "xb") as file:
            file.write(os.fsencode(f"[build]\nbuild_base = {escaped}/build\n[egg_info]\negg_base = {escaped}\n"))
        return path

    def _pack_again(self, cache: str) -> None:
        """Make a file of the wheel that uv has fetched, since its cache holds it only unpacked."""
        with self.runner.tree(self.place) as tree:
            marks = [path for path in tree.descendants(cache) if path.endswith(".dist-info/WHEEL")]
            if not marks:
                return
            top = os.path.dirname(os.path.dirname(min(marks, key=lambda path: path.count(os.sep))))
            files = [path for path in tree.descendants(top) if not tree.is_folder(path)]
            packed = tree.native(os.path.join(cache, self.action.wheel_name))
            with zipfile.ZipFile(packed, "x", strict_timestamps=False) as archive:
                for path in files:
                    archive.write(tree.native(path), os.path.relpath(path, top))

    def _read_wheel(self, folder: str) -> BuiltWheel:
        with self.runner.tree(self.place) as tree:
            # A source package in uv's cache may hold wheels of its own, further down.
            paths = [path for path in tree.descendants(folder) if path.endswith(".whl")]
            if not paths:
                raise StepFailed("the build made no wheel")
            path = min(paths, key=lambda path: path.count(os.sep))
            try:
                with zipfile.ZipFile(tree.native(path)) as archive:
                    names = [name for name in archive.namelist() if name.count("/") == 1]
                    member = next(name for name in names if name.endswith(".dist-info/METADATA"))
                    content = archive.read(member)
            except (zipfile.BadZipFile, StopIteration):
                raise StepFailed(f"{os.path.basename(path)} is damaged") from None
        metadata = BytesHeaderParser().parsebytes(content)
        return BuiltWheel(
            path=path,
            name=normalised(str(metadata["Name"])),
            version=str(metadata["Version"]),
            metadata_folder=member.partition("/")[0],
            requires=tuple(map(str, metadata.get_all("Requires-Dist", ()))),
        )

    def _requirements(self, wheel: BuiltWheel) -> list[str]:
        """Return what the wheel requires in this environment, with the extras that were asked for."""
        python = describe(self.runner.host(), self.action.install.python, "")
        versions = {"python_version": python.version, "python_full_version": f"{python.version}.0"} if python else {}
        extras, found = ["", *self.action.extras], []
        for extra in extras:  # the list grows where one extra names others
            for line in wheel.requires:
                try:
                    requirement = Requirement(line)
                except InvalidRequirement:
                    raise StepFailed(f"{wheel.name} has a requirement that is not valid: {line[:80]}") from None
                if requirement.marker and not requirement.marker.evaluate({**versions, "extra": extra}):
                    continue
                requirement.marker = None
                if normalised(requirement.name) == wheel.name:
                    extras += sorted(requirement.extras - set(extras))
                else:
                    found.append(str(requirement))
        return list(dict.fromkeys(found))
