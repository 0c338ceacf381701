"""Install a wheel that was just built, and record where it came from and what it was built for."""

import base64
import hashlib
import json
import os
import re
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cudafix.actions.building import BUILD_RECORD, BuildPackage
from cudafix.actions.packages import PythonPackages
from cudafix.execution.environments.footprint import GENERATED, Footprint, files_of_wheel
from cudafix.execution.managers.base import diff_packages
from cudafix.execution.managers.python import PythonManager
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview


class BuiltWheel(NamedTuple):
    path: str
    name: str
    version: str
    metadata_folder: str  # "kernels-1.0.dist-info"
    requires: tuple[str, ...]


class WheelInstaller(PythonManager):
    """Installs one file with pip or uv. Naming the file leaves them no other wheel of that version to prefer."""

    def __init__(self, build: BuildPackage, wheel: BuiltWheel, runner: CommandRunner) -> None:
        super().__init__(
            PythonPackages("install", (wheel.path,), build.install.python, build.install.installer), runner
        )
        self._build, self._wheel = build, wheel

    def prepare(self) -> TransactionPreview:
        return replace(diff_packages(self.installed(), {self._wheel.name: self._wheel.version}), folder=self.place)

    def footprint(self, preview: TransactionPreview) -> Footprint:
        footprint, scheme = super().footprint(preview), self.scheme
        with self.runner.tree(self.place) as tree:
            footprint.incoming |= files_of_wheel(tree, self._wheel.path, scheme)
        for folder in self._metadata_folders():
            footprint.incoming[os.path.join(folder, BUILD_RECORD)] = GENERATED
        if self.action.installer == "uv":
            footprint.incoming[os.path.join(scheme.data, ".lock")] = GENERATED
        return footprint

    def change(self) -> None:
        options = ["--force-reinstall", "--no-deps", "--no-index", "--no-cache-dir"]
        if self.action.installer == "pip":
            options += ["--no-user", "--disable-pip-version-check"]
        self.run([*self.action.tool("install"), *options, self._wheel.path])
        self._write_records()

    def _metadata_folders(self) -> list[str]:
        sites = dict.fromkeys([self.scheme.platlib, self.scheme.purelib])
        return [os.path.join(site, self._wheel.metadata_folder) for site in sites]

    def _write_records(self) -> None:
        """Add the build's record, and replace the installer's note of the temporary wheel by the true source."""
        files = {BUILD_RECORD: msgspec.json.encode(self._build.built_for)}
        if self._build.address:
            files["direct_url.json"] = json.dumps(_direct_url(self._build)).encode()
        stem = self._wheel.metadata_folder
        with self.runner.tree(self.place) as tree:
            folder = next(filter(tree.is_folder, map(tree.real_folder, self._metadata_folders())), None)
            if not folder:
                raise StepFailed(f"{self._wheel.name} was not installed into {self.place}")
            listed = tree.read(os.path.join(folder, "RECORD")).splitlines(keepends=True)
            listed = [line for line in listed if not line.startswith(f"{stem}/direct_url.json,".encode())]
            listed += [_record_line(f"{stem}/{name}", content) for name, content in files.items()]
            tree.unlink(os.path.join(folder, "direct_url.json"))
            for name, content in {**files, "RECORD": b"".join(listed)}.items():
                with open(tree.native(os.path.join(folder, name)), "wb") as file:
                    file.write(content)


def _record_line(path: str, content: bytes) -> bytes:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}\n".encode()


def _direct_url(build: BuildPackage) -> dict[str, Any]:
    """Return the record of PEP 610, from which `pip freeze` names a package's source."""
    if build.folder:
        return {"url": build.address, "dir_info": {"editable": build.editable}}
    address, _, fragment = build.address.partition("#")
    subdirectory = re.search(r"(?:^|&)subdirectory=([^&]+)", fragment)
    record: dict[str, Any] = {"subdirectory": subdirectory[1]} if subdirectory else {}
    repository = re.fullmatch(r"(\w+)\+(\w+://[^/]*/[^@]*)(?:@(.+))?", address)
    if not repository:
        return record | {"url": address, "archive_info": {}}
    system, url, revision = repository.groups()
    # The installers do not tell which commit they built, so the revision stands for it.
    info = {"vcs": system, "commit_id": revision or "HEAD"}
    if revision:
        info["requested_revision"] = revision
    return record | {"url": url, "vcs_info": info}
