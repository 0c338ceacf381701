"""Offer installed packages to the resolver as wheels that hold only metadata, since no index may have them."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from cudafix.model.snapshot import Package


def write_stand_ins(packages: Iterable[Package], folder: Path) -> None:
    folder.mkdir()
    for package in packages:
        try:
            version = Version(package.version)
        except InvalidVersion:
            continue
        if not re.fullmatch(r"[\w-]+", package.name, re.A):
            continue
        stem = f"{package.name.replace('-', '_')}-{version}"
        extras = set(re.findall(r"""extra *== *["']([\w.-]+)""", " ".join(package.requires)))
        lines = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {version}"]
        lines += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
        lines += [f"Requires-Dist: {line}" for line in package.requires]
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
