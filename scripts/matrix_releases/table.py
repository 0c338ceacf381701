"""Make a project's rows: one for each release and platform."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.version import Version

from compat_matrix import load
from compat_matrix.versions import major, numbers, series
from matrix_releases import facts
from matrix_releases.index import File, Index
from matrix_releases.projects import Project, to_unpack
from matrix_releases.reading import Binary, Listing, binaries_of, is_cached, listing_of
from matrix_releases.torches import Torches

Row = dict[str, str]

_OF_BINARIES = ("torch", "stable_abi", "cuda", "cudnn", "opens", "architectures", "ptx")
_OF_CONTENTS = ("requires", *_OF_BINARIES)
# Of each release one file is read, the first in this order.
_PLATFORMS = ("linux-x86_64", "any", "linux-aarch64", "windows-x86_64", "source")
_LARGEST_SOURCE = 3 << 20  # a source archive has to be fetched whole
_AT_ONCE = 6


@dataclass
class Cells:
    """What is known of the contents of a release."""

    values: Row = field(default_factory=lambda: dict.fromkeys(_OF_CONTENTS, ""))
    unverified: set[str] = field(default_factory=lambda: set(_OF_CONTENTS))
    sources: list[str] = field(default_factory=lambda: ["pypi"])

    def read(self, **values: str) -> None:
        self.values |= values
        self.unverified -= set(values)


class ProjectTable:
    def __init__(self, project: Project, index: Index, torches: Torches) -> None:
        self.project, self._index, self._torches = project, index, torches
        self._releases: dict[Version, list[File]] = {}
        for file in sorted(index.files(project.name), key=_order):
            self._releases.setdefault(file.version, []).append(file)
        since = project.since
        self._releases = {version: files for version, files in self._releases.items() if files[0].date >= since}

    def rows(self, present: list[Row], *, may_unpack: bool) -> Iterator[Row]:
        """Yield the rows, oldest first. A release in `present` is read again only if its binaries are newly wanted."""
        kept: dict[str, list[Row]] = {}
        for row in present:
            kept.setdefault(row["version"], []).append(row)
        samples = [files[0] for files in self._releases.values()]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(self._listing, [file for file in samples if str(file.version) not in kept]))
        wheels = [file for file in samples if file.platform == "linux-x86_64"]
        unpacked = {file for file in wheels if is_cached("binaries", file)}
        if may_unpack:
            unpacked |= to_unpack(self.project, wheels, self._line_of)
        for version, files in self._releases.items():
            old = kept.get(str(version), [])
            was_unpacked = any("wheel-binaries" in row["source"] for row in old)
            if old and (was_unpacked or files[0] not in unpacked):
                yield from old
            else:
                yield from self._rows_of(files, unpack=files[0] in unpacked)

    def _listing(self, file: File) -> Listing:
        if file.platform == "source" and file.size > _LARGEST_SOURCE:
            return Listing(None, [])
        return listing_of(self._index, file)

    def _line_of(self, wheel: File) -> str:
        if not self.project.follows_torch:
            return series(str(wheel.version))
        requirements = facts.applicable(self._listing(wheel).requires or (), wheel.platform)
        return facts.pinned_torch(requirements) or self._torches.current_on(wheel.date)

    def _rows_of(self, files: list[File], *, unpack: bool) -> Iterator[Row]:
        sample = files[0]
        has_wheels = any(file.platform in ("linux-x86_64", "any") for file in files)  # one for Windows alone is no help
        for platform in _PLATFORMS:
            own = [file for file in files if file.platform == platform]
            if not own or (platform == "source" and has_wheels):
                continue
            read = own[0] if platform == "any" else sample
            cells = self._cells(read, platform, unpack=unpack and read is sample)
            if platform != read.platform:
                cells = _as_guess(cells)
            is_for_any_python = any(not file.python for file in own)
            pythons = () if is_for_any_python else sorted({file.python for file in own}, key=numbers)
            yield {
                "project": self.project.name,
                "version": str(sample.version),
                "platform": platform,
                "date": min(file.date for file in own),
                "pythons": " ".join(pythons),
                "requires_python": min((file.requires_python for file in own), key=len),
                "glibc": min((file.glibc for file in own), key=numbers),
                **cells.values,
                "unverified": " ".join(name for name in _OF_CONTENTS if name in cells.unverified),
                "source": " ".join(cells.sources),
            }

    def _cells(self, file: File, platform: str, *, unpack: bool) -> Cells:
        cells, listing = Cells(), self._listing(file)
        requirements = list(facts.applicable(listing.requires or (), platform, self.project.extra))
        if listing.requires is not None:
            cells.read(requires=" ".join(facts.requires_cell(requirements)))
        if not listing.binaries and file.platform != "source":
            cells.read(**dict.fromkeys(_OF_BINARIES, ""))
        elif not self.project.follows_torch and file.platform != "source":
            cells.read(torch="", stable_abi="")
        elif listing.binaries:
            self._from_pin(cells, facts.pinned_torch(requirements))
        cudnn = facts.cudnn_of_libraries(listing.binaries)
        if cudnn:
            cells.read(cudnn=cudnn)
        if unpack and listing.binaries:
            self._from_binaries(cells, file, listing, requirements)
        named = facts.cuda_of_names(self.project.name, requirements, listing.binaries)
        if named and ("cuda" in cells.unverified or not cells.values["cuda"]):
            cells.read(cuda=" ".join(named))
        if self.project.version_file and file.platform != "source":
            self._from_version_file(cells, file)
        return cells

    def _from_version_file(self, cells: Cells, file: File) -> None:
        with self._index.wheel(file) as archive:
            if self.project.version_file not in archive.namelist():
                return
            text = archive.read(self.project.version_file).decode(errors="replace")
        stated = dict(re.findall(r"^(cuda|cudnn)_version\s*=\s*['\"](\d[\d.]*)", text, re.M))
        if len(stated) == 2:
            cells.read(cuda=f"{major(stated['cuda'])}.x", cudnn=str(major(stated["cudnn"])))

    def _from_pin(self, cells: Cells, torch: str) -> None:
        """Take a wheel to be built for the PyTorch that it pins, and guess that it shares that one's CUDA."""
        if not torch:
            return
        cells.read(torch=torch)
        for build in load().torch_builds(torch):
            if build.on_pypi:
                cells.values["cuda"] = f"{major(build.cuda)}.x"

    def _from_binaries(self, cells: Cells, file: File, listing: Listing, requirements: list[Requirement]) -> None:
        plugin = self.project.plugin
        binaries = [binary for binary in binaries_of(self._index, file) if not (plugin and plugin in binary.path)]
        cells.sources.append("wheel-binaries")
        libraries = [*facts.libraries_of(binaries), *listing.binaries]
        cuda = facts.cuda_of_libraries(libraries)
        if cuda or not any(binary.kernels for binary in binaries):  # a static runtime does not tell its release
            cells.read(cuda=" ".join(cuda))
        cells.read(cudnn=facts.cudnn_of_libraries(libraries))
        cells.read(opens=" ".join(facts.undeclared(binaries, listing.binaries, requirements)))
        if self.project.uses_cudnn and not cells.values["cudnn"]:
            cells.unverified |= {"cudnn", "opens"}
        if not self.project.needs_its_kernels:
            cells.read(architectures="", ptx="")
        elif all(binary.kernels is not None for binary in binaries):
            targets, ptx = facts.kernel_cells(self.project.name, binaries)
            cells.read(architectures=" ".join(targets), ptx=ptx)
        if self.project.follows_torch:
            self._from_symbols(cells, file, binaries)

    def _from_symbols(self, cells: Cells, file: File, binaries: list[Binary]) -> None:
        symbols = {symbol for binary in binaries for symbol in binary.torch_symbols}
        if not symbols:
            cells.read(torch="", stable_abi="")
            return
        is_stable = not any(symbol.startswith("_Z") for symbol in symbols)
        cells.read(stable_abi="true" if is_stable else "")
        linking = self._torches.linking(symbols)
        if is_stable and linking:
            cells.read(torch=linking[0])
        elif "torch" in cells.unverified:
            # It may link to later releases too, but their structures have other layouts.
            current = self._torches.current_on(file.date)
            earlier = [minor for minor in linking if numbers(minor) <= numbers(current)]
            cells.values["torch"] = current
            if earlier:
                cells.read(torch=earlier[-1])


def _as_guess(sample: Cells) -> Cells:
    """Return the cells for a platform whose file was not read. Only what is likely to be shared is filled in."""
    guess = Cells()
    guess.values |= {name: sample.values[name] for name in ("requires", "torch", "stable_abi")}
    return guess


def _order(file: File) -> tuple[Version, int, str]:
    return file.version, _PLATFORMS.index(file.platform), file.name
