"""List and open a project's files with pip's own client, so that pip's index, proxy and certificates apply."""

import json
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urljoin

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

# pip has no public call that lists files or reads part of a wheel. These are what `--use-feature=fast-deps` runs.
from pip._internal.commands import create_command
from pip._internal.network.lazy_wheel import LazyZipOverHTTP

GLIBC_OF_OLD_TAG = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


class File(NamedTuple):
    """A wheel or a source archive of a final release."""

    name: str
    url: str
    size: int
    date: str
    version: Version
    platform: str  # as the matrix names it, or "source"
    glibc: str
    python: str  # "3.11" if it is for that Python alone
    requires_python: str


def platform_of(tag: str) -> tuple[str, str] | None:
    """Return the platform and the glibc of a wheel's tag: "manylinux_2_28_x86_64" is ("linux-x86_64", "2.28")."""
    if tag in ("win_amd64", "any"):
        return tag.replace("win_amd64", "windows-x86_64"), ""
    found = re.fullmatch(r"(manylinux\d+|manylinux_2_(\d+))_(x86_64|aarch64)", tag)
    if not found:
        return None
    glibc = f"2.{found[2]}" if found[2] else GLIBC_OF_OLD_TAG[found[1]]
    return f"linux-{found[3]}", glibc


class Index:
    """The main index of pip's settings. Extra indexes and local folders are not asked."""

    def __init__(self) -> None:
        command = create_command("index")
        options, _ = command.parse_args([])
        self._url = options.index_url.rstrip("/")
        self._session = command._build_session(options)

    def files(self, project: str) -> list[File]:
        """List the files that pip could choose, for the platforms of the matrix."""
        page = self._session.get(f"{self._url}/{project}/", headers={"Accept": "application/vnd.pypi.simple.v1+json"})
        page.raise_for_status()
        files = (_parse(entry, page.url) for entry in json.loads(page.content)["files"] if not entry.get("yanked"))
        return [file for file in files if file and not file.version.is_prerelease and not file.version.local]

    @contextmanager
    def wheel(self, file: File, chunk: int = 1 << 16) -> Iterator[zipfile.ZipFile]:
        """Open a wheel. Only the parts that are read are fetched, into a temporary file."""
        with LazyZipOverHTTP(file.url, self._session, chunk) as remote, zipfile.ZipFile(remote) as archive:
            yield archive

    def source_metadata(self, file: File) -> str:
        """Return the PKG-INFO of a source archive."""
        with self._session.get(file.url, stream=True) as response:
            response.raise_for_status()
            with tarfile.open(fileobj=response.raw, mode="r|gz") as archive:
                for member in archive:
                    if os.path.basename(member.name) == "PKG-INFO":
                        return archive.extractfile(member).read().decode(errors="replace")
        return ""


def _parse(entry: dict, page: str) -> File | None:
    name = entry["filename"]
    python_bounds = [entry.get("requires-python") or ""]
    platform, glibc, python = "source", "", ""
    try:
        if name.endswith(".tar.gz"):
            version = parse_sdist_filename(name)[1]
        else:
            _, version, _, tags = parse_wheel_filename(name)
            places = list(filter(None, (platform_of(tag.platform) for tag in tags)))
            tag = min(tags, key=str)
            is_free_threaded = tag.abi.endswith("t")
            if not places or is_free_threaded or tag.interpreter.startswith("pp"):
                return None
            platform, glibc = min(places, key=lambda place: Version(place[1] or "0"))
            named = f"{tag.interpreter[2]}.{tag.interpreter[3:]}"
            if tag.interpreter.startswith("cp") and tag.abi != "abi3":
                python = named
            elif tag.interpreter[3:]:  # cp310-abi3 and py39-none serve later Pythons too
                python_bounds.append(f">={named}")
    except ValueError:
        return None
    bounds = ",".join(sorted({bound.strip() for bound in ",".join(python_bounds).split(",")} - {""}))
    url = urljoin(page, entry["url"])
    date = (entry.get("upload-time") or "")[:10]
    return File(name, url, entry.get("size") or 0, date, version, platform, glibc, python, bounds.replace(" ", ""))
