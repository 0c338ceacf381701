"""List the distribution's packages that belong to the GPU stack, from the databases of dpkg, rpm and pacman."""

import posixpath
import re
import shutil
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from cudafix.host import children
from cudafix.host.machine import STANDARD_PATH, Host
from cudafix.model.libraries import is_gpu_library, is_graphics_library
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Package

GPU_PACKAGE = regex(
    r"nvidia|cuda|cudnn|nccl|tensorrt|cutensor|libcu(?:blas|fft|rand|s|pti|file|inj)|libnv(?!me)|libnpp|gds-tools"
)

DPKG_STATUS = "/var/lib/dpkg/status"
_RPM_FOLDERS = ("/usr/lib/sysimage/rpm", "/var/lib/rpm")
_NAME, _VERSION, _RELEASE, _ARCH, _FOLDER_INDEXES, _FILE_NAMES, _FOLDERS = 1000, 1001, 1002, 1022, 1116, 1117, 1118


def probe_system_packages(host: Host) -> list[Package]:
    return [*_dpkg(host), *_rpm(host), *_pacman(host)]


def unfinished_packages(host: Host) -> tuple[str, ...]:
    """Return the GPU packages that `dpkg --audit` would list."""
    status, names = host.read(DPKG_STATUS, 1 << 26), []
    for found in re.finditer(rb"\nStatus: \S+ \S+ (?:half-installed|unpacked|half-configured)\n", status):
        name = status[status.rfind(b"Package: ", 0, found.start()) :][9:200].partition(b"\n")[0]
        names.append(name.decode(errors="replace"))
    return tuple(filter(GPU_PACKAGE.search, names))


def _dpkg(host: Host) -> Iterator[Package]:
    for stanza in host.text(DPKG_STATUS, 1 << 26).split("\n\n"):
        if not GPU_PACKAGE.search(stanza.lstrip().partition("\n")[0]):
            continue
        fields = dict(re.findall(r"^(\w+): (.*)", stanza, re.M))
        if "Package" in fields and not fields.get("Status", "").endswith(("config-files", "not-installed")):
            name = fields["Package"]
            qualified = f"{name}:{fields.get('Architecture')}"
            listing = host.text(f"/var/lib/dpkg/info/{qualified}.list") or host.text(f"/var/lib/dpkg/info/{name}.list")
            yield Package(
                manager="dpkg",
                name=qualified if fields.get("Architecture") == "i386" else name,
                version=fields.get("Version", ""),
                files=gpu_libraries(host, listing.splitlines()),
            )


def _rpm(host: Host) -> Iterator[Package]:
    for name, version, processor, paths in rpm_rows(host):
        qualified = f"{name}.i686" if processor == "i686" else name
        yield Package(manager="rpm", name=qualified, version=version, files=gpu_libraries(host, paths))


def rpm_rows(host: Host) -> Iterator[tuple[str, str, str, list[str]]]:
    """Yield the name, version, architecture and files of rpm's GPU packages.

    Its SQLite database is read in place; the formats of RHEL 8 and SUSE need rpm itself.
    """
    if database := next(filter(host.files.is_file, (f"{folder}/rpmdb.sqlite" for folder in _RPM_FOLDERS)), None):
        yield from _sqlite_rows(host.root.rstrip("/") + host.real(database))
    elif host.live and any(host.files.glob(f"{folder}/Packages*") for folder in _RPM_FOLDERS):
        yield from rpm_query()


def _sqlite_rows(database: str) -> Iterator[tuple[str, str, str, list[str]]]:
    import sqlite3
    from urllib.parse import quote

    # Immutable, or SQLite would take locks and leave files beside the database.
    address = f"file:{quote(database, errors='surrogateescape')}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as connection:
        for name, number in connection.execute("SELECT key, hnum FROM Name").fetchall():
            if GPU_PACKAGE.search(str(name)):
                for (header,) in connection.execute("SELECT blob FROM Packages WHERE hnum = ?", (number,)):
                    with suppress(struct.error, LookupError):
                        yield _rpm_header(header)


def _rpm_header(header: bytes) -> tuple[str, str, str, list[str]]:
    """Return the name, version, architecture and files in an rpm header.

    It has two counts, an index of (tag, type, offset, count), then the data that the offsets lead into.
    """
    end = 8 + 16 * struct.unpack_from(">I", header)[0]
    index = {tag: (end + offset, count) for tag, _, offset, count in struct.iter_unpack(">4I", header[8:end])}

    def strings(tag: int) -> list[str]:
        start, count = index.get(tag, (0, 0))
        return [value.decode(errors="surrogateescape") for value in header[start:].split(b"\0", count)[:count]]

    start, count = index.get(_FOLDER_INDEXES, (0, 0))
    folders, places = strings(_FOLDERS), struct.unpack_from(f">{count}I", header, start)
    paths = [folders[place] + name for place, name in zip(places, strings(_FILE_NAMES), strict=False)]
    return strings(_NAME)[0], f"{strings(_VERSION)[0]}-{strings(_RELEASE)[0]}", "".join(strings(_ARCH)), paths


def rpm_query(*options: str) -> Iterator[tuple[str, str, str, list[str]]]:
    layout = r"%{NAME}\t%{VERSION}-%{RELEASE}\t%{ARCH}[\t%{FILENAMES}]\n"
    if rpm := shutil.which("rpm", path=STANDARD_PATH):
        command = [rpm, *options, "-qa", "--nodigest", "--nosignature", "--queryformat", layout]
        command += ["*nv*", "*cu[dbfrspit]*", "*nccl*", "libnpp*", "*tensorrt*", "gds-tools*"]
        for line in children.run(command, seconds=5).output.splitlines():
            name, version, processor, *paths = (*line.split("\t"), "", "")
            if GPU_PACKAGE.search(name):
                yield name, version, processor, paths


def _pacman(host: Host) -> Iterator[Package]:
    for name, version, _, paths in pacman_rows(host):
        yield Package(manager="pacman", name=name, version=version, files=gpu_libraries(host, paths))


def pacman_rows(host: Host) -> Iterator[tuple[str, str, str, list[str]]]:
    """Yield pacman's GPU packages as `rpm_rows` does, with no architecture."""
    for entry in host.names("/var/lib/pacman/local"):
        if GPU_PACKAGE.search(entry) and (found := re.fullmatch(r"(.+)-([^-]+-[^-]+)", entry)):
            lines = host.text(f"/var/lib/pacman/local/{entry}/files", 1 << 24).splitlines()
            yield found[1], found[2], "", [f"/{line}" for line in lines]


def gpu_libraries(host: Host, paths: Sequence[str]) -> tuple[str, ...]:
    """Return the GPU libraries among some paths, with their folders resolved.

    The rules use these names, in which /lib and /usr/lib are one folder.
    """
    split = (posixpath.split(path) for path in dict.fromkeys(paths) if ".so" in path)
    return tuple(
        f"{host.real(folder)}/{name}" for folder, name in split if is_gpu_library(name) or is_graphics_library(name)
    )
