"""Read output that comes in rows.

That is `pip list` and `conda list`, `ls`, `ldconfig -p`, ldd, lsmod, nvidia-smi's table and environment variables.
"""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from cudafix.explain.logparse.scanning import Hit
from cudafix.explain.packages import EXTENSIONS
from cudafix.frameworks import framework_named
from cudafix.frameworks.listings import SITE
from cudafix.frameworks.names import PACKAGED
from cudafix.model.libraries import is_gpu_library
from cudafix.model.snapshot import Package
from cudafix.model.versions import cuda_of_conda_build

_MOST_ROWS = 400  # of each kind
_MOST_LISTINGS = 16  # of a plain `ls`, in each piece of text
_CUDA_PACKAGES = r"nvidia[-_][a-z_-]{3,24}[-_]cu\d\d|cudatoolkit|cudnn"
_OTHER_PACKAGES = [name.replace("-", "[-_]") for name in sorted({*EXTENSIONS, "numpy", "numba", "triton"})]
_NAME = "|".join([*(framework_named(name).listed_names for name in PACKAGED), _CUDA_PACKAGES, *_OTHER_PACKAGES])
_ONLY_IN_CONDA = ("cudatoolkit", "cudnn", "pytorch-cuda", "cpuonly")
_RELEASE = r"\d{1,4}\.\d[\w.+]{0,40}"
# torch 2.1.0+cu121 / [pip3] torch==2.1.0 / [conda] pytorch 2.1.0 py3.10_cpu_0 pytorch
_PACKAGE = re.compile(
    rf"\n(?:\[(?:pip3?|conda)\] |[-*] )?({_NAME})(?: |==?)({_RELEASE})"
    rf"(?:[ =](\w[\w.]{{2,60}})(?: [\w/-]{{1,40}})?)?(?=\n)"
)
_INSTALLED = re.compile(r"\nSuccessfully installed ([^\n]{1,4000})")
_INSTALLED_ONE = re.compile(rf" ({_NAME})-({_RELEASE})")
_LIBRARY = r"lib[\w+-]{1,48}\.so[\d.]{0,20}"
# Without -l, only the command before them tells a listing's names from those in a wrapped message.
_LS = re.compile(r"ls(?<![^\s$#]ls)(?=\s)")
_AFTER_LS = re.compile(
    r"(?P<arguments>(?: [^\n]{1,200})?)\n"
    r"(?P<names>(?:(?:(?:/\S{1,200}/)?lib[\w.+@*-]{1,80}|stubs/?)\s){1,400})"
)
# Each kind of row: some text that every such row has, which is quicker to seek than the pattern, and the pattern.
_ROWS = {
    "listed": (
        "rw",
        re.compile(
            r"\n(?:\d{1,12} \d{1,9} )?(?P<type>[l-])[rwx-]{9}[.+@]? \d{1,4} (?:\S{1,40} ){1,2}?"
            r"(?P<size>\d[\d.,]{0,14}[KMG]?) (?:\S{1,20} ){1,4}"
            rf"(?P<path>(?:\S{{0,240}}/)?{_LIBRARY})\*?(?: -> (?P<target>[^\s*]{{1,240}}))?"
        ),
    ),
    "cached": ("(libc6", re.compile(rf"\n(?P<library>{_LIBRARY}) \(libc6[^)\n]{{0,60}}\) => (?P<path>\S{{1,240}})")),
    "resolved": (" => /", re.compile(rf"\n(?P<library>{_LIBRARY}) => (?P<path>/\S{{1,240}})")),
    "on-disk": (".so", re.compile(rf"\n(?P<path>/\S{{1,240}}/{_LIBRARY})(?=\n)")),
    "driver-library-package": (
        "\nii ",
        re.compile(
            r"\nii (?:libnvidia-compute-\d{3}(?:-server)?|nvidia-utils-\d{3}|nvidia-smi|libcuda1)(?::\w{1,8})? "
            r"(?P<library_version>\d{3}\.\d{2,3}(?:\.\d\d)?)-"
        ),
    ),
    "dkms-built": ("/nvidia.ko", re.compile(r"/lib/modules/(?P<kernel>\d[\w.+-]{3,60})/\S{1,100}/nvidia\.ko")),
    "memory-row": ("MiB / ", re.compile(r"\| (?P<used>\d{1,6})MiB / (?P<total>\d{1,6})MiB \|")),
    "load-row": ("MiB |", re.compile(r"MiB \| (?P<load>\d{1,3})% ")),
    "traceback": ("Traceback (most", re.compile(r"Traceback \(most recent call last\)")),
    "on-windows": (":\\", re.compile(r"\n(?:PS )?[C-Z]:\\[^\n>]{0,200}>")),
    "windows-path": (":\\", re.compile(r"(?<![A-Za-z])[C-Zc-z]:\\{1,2}[\w .-]{1,60}\\")),
    "nouveau-loaded": ("\nnouveau ", re.compile(r"\nnouveau \d{5,9} [1-9]\d{0,3}")),
    "device-closed": ("\ncrw", re.compile(r"\ncrw-[rw-]{3}---[.+]? [^\n]{1,80}/dev/nvidia(?:ctl|\d)")),
    "gpu-row": (
        "|",
        re.compile(r"\n\| (?P<index>\d{1,2}) (?P<gpu>[A-Za-z][^|\n]{1,40}?) (?P<mode>On|Off|WDDM|TCC|MCDM) ?\|"),
    ),
    "library-path": (
        "LD_LIBRARY_PATH",
        re.compile(r"LD_LIBRARY_PATH(?:=|: |\n)[\"']?(?P<folders>:?[/$][^\s\"']{1,2000})"),
    ),
    "visible-devices": (
        "CUDA_VISIBLE_DEVICES",
        re.compile(
            r"CUDA_VISIBLE_DEVICES(?:[\"']\])?(?: ?[=:] ?| is set to |\n)"
            r"(?P<devices>\"\"|''|[\"']?(?:-1|NoDevFiles)\b[\"']?|[\"']?\d[\d,]{0,40}[\"']?(?![\w.]))"
        ),
    ),
}


class Listings:
    """Collect the rows of a text that is given piece by piece."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, Hit]] = {kind: {} for kind in _ROWS}
        self._packages: dict[tuple[str, str, str], None] = {}

    def scan(self, text: str) -> None:
        for kind, (mark, pattern) in _ROWS.items():
            if len(self._rows[kind]) < _MOST_ROWS and mark in text:
                self._scan_rows(kind, pattern, text)
        if ".so" in text:
            self._scan_plain_ls(text)
        if len(self._packages) < _MOST_ROWS:
            self._scan_packages(text)

    def _scan_rows(self, kind: str, pattern: re.Pattern[str], text: str) -> None:
        rows = self._rows[kind]
        for found in pattern.finditer(text):
            if len(rows) >= _MOST_ROWS:
                return
            if found[0] in rows:
                continue
            values = {name: value for name, value in found.groupdict().items() if value}
            if "path" not in values or is_gpu_library(posixpath.basename(values["path"])):
                rows[found[0]] = Hit(kind, " ".join(found[0].split()), values)

    def _scan_plain_ls(self, text: str) -> None:
        rows = self._rows["on-disk"]
        for command in islice(_LS.finditer(text), _MOST_LISTINGS):
            found = _AFTER_LS.match(text, command.end())
            if not found or re.search("stubs|compat", found["arguments"]):
                continue
            for name in found["names"].split():
                path = name.rstrip("@*")
                if len(rows) < _MOST_ROWS and is_gpu_library(posixpath.basename(path)):
                    rows[f"\n{path}"] = Hit("on-disk", path, {"path": path})

    def _scan_packages(self, text: str) -> None:
        for row in _PACKAGE.findall(text)[:_MOST_ROWS]:
            self._packages[row] = None
        for line in _INSTALLED.findall(text)[:_MOST_ROWS]:
            for name, version in _INSTALLED_ONE.findall(f" {line}"):
                self._packages[name, version, ""] = None

    def hits(self) -> Iterator[Hit]:
        for rows in self._rows.values():
            yield from rows.values()

    def packages(self) -> list[Package]:
        """Return the listed packages, but for any in two versions: the text is of two environments, or two times."""
        by_name: dict[str, list[Package]] = {}
        for row in self._packages:
            package = _package(*row)
            by_name.setdefault(package.name, []).append(package)
        packages = []
        for mentions in by_name.values():
            fullest = max(mentions, key=lambda each: len(each.version))
            if all(fullest.version.startswith(each.version) for each in mentions):
                packages.append(fullest)
        return packages


def _package(name: str, version: str, conda_build: str) -> Package:
    name = name.replace("_", "-")
    if name == "pytorch":  # conda's name for it, with the variant in the build string
        name, cuda = "torch", cuda_of_conda_build(conda_build)
        if cuda:
            version += "+cu" + cuda.replace(".", "")
        elif "cpu" in conda_build:
            version += "+cpu"
    return Package(
        manager="conda" if name in _ONLY_IN_CONDA else "pip", name=name, version=version.rstrip("."), location=SITE
    )
