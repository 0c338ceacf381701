"""The state that the readers of all formats share: the files, the limits, and what has been found so far."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from urllib.parse import unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from cudafix.model.errors import UsageError
from cudafix.model.requirements import normalised
from cudafix.model.secrets import redact, without_credentials
from cudafix.projects import limits
from cudafix.projects.contents import Contents, Line, Origin, Source
from cudafix.projects.disk import Disk, LimitedFiles
from cudafix.projects.options import InstallerOptions
from cudafix.projects.platforms import EVERYWHERE, marker_of, platforms_of, without_extras
from cudafix.projects.specs import PARTS, Spec, spec_of
from cudafix.projects.torch_index import torch_folder
from cudafix.projects.wheel_names import specs_of_wheel

PACKAGE_FILES = ("pyproject.toml", "setup.cfg", "setup.py")  # any of them makes a folder a package
ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_PYPI = re.compile(r"https://pypi\.(python\.)?org/simple/?")


def place(path: str, number: int) -> str:
    return f"Line {number} of {path}"


def beside(path: str, name: str) -> str:
    """Return the path of a file that another file names."""
    name = name.replace("\\", "/")
    if not re.match(r"[A-Za-z]:/", name):
        name = posixpath.join(posixpath.dirname(path.replace("\\", "/")), name)
    return posixpath.normpath(name)


def all_of(*markers: str) -> str:
    """Return the marker that holds where all of these do. An empty one holds everywhere."""
    given = list(dict.fromkeys(filter(None, markers)))
    if len(given) == 1:
        return given[0]
    return " and ".join(f"({marker})" for marker in given)


def git_address(repository: str, revision: str, subdirectory: str, system: str = "git") -> str:
    """Return pip's address for a package in a repository."""
    repository = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", repository.removeprefix(f"{system}+"))
    address = f"{system}+{repository}@{revision}" if revision else f"{system}+{repository}"
    return f"{address}#subdirectory={subdirectory}" if subdirectory else address


def for_extras(marker: str, chosen: Collection[str], where: str) -> str | None:
    """Return a marker with its comparisons on extras settled. None if it then holds nowhere."""
    settled = without_extras(marker, chosen)
    if settled == marker:
        return marker
    platforms = platforms_of(parse_marker(settled, where), where)
    return marker_of(platforms) if platforms else None


def none_of(markers: Iterable[str], chosen: Collection[str], where: str) -> str | None:
    """Return the marker that holds where none of these does. None if there is no such platform with CUDA."""
    platforms = EVERYWHERE
    for marker in markers:
        platforms -= platforms_of(parse_marker(without_extras(marker, chosen), where), where)
    return marker_of(platforms) if platforms else None


def parse_requirement(text: str, where: str) -> Requirement:
    _require_simple(text, where)
    try:
        return Requirement(text)
    except InvalidRequirement:
        hint = "Write it as pip does, such as torch==2.7.1."
        raise UsageError(f"{where} is not a requirement: {redact(text)[:60]!r}.", hint) from None


def parse_marker(text: str, where: str) -> Marker | None:
    _require_simple(text, where)
    try:
        return Marker(text) if text.strip() else None
    except InvalidMarker:
        hint = 'Write it as pip does, such as sys_platform == "linux".'
        raise UsageError(f"{where} has a marker that is not valid: {text[:60]!r}.", hint) from None


def _require_simple(text: str, where: str) -> None:
    if len(text) > limits.LONGEST_REQUIREMENT:
        raise limits.too_much(f"{where} has a requirement longer than {limits.LONGEST_REQUIREMENT:,} characters")
    if limits.nesting_of(text) > limits.DEEPEST:
        raise limits.too_much(f"{where} nests brackets more than {limits.DEEPEST} deep")


class Reading:
    """One request's files while they are read. Each format's reader adds what it finds."""

    def __init__(self, disk: Disk, variables: Mapping[str, str]) -> None:
        self.disk, self.variables = disk, variables
        self.files = LimitedFiles(disk)
        self.contents = Contents(InstallerOptions(variables, disk.locate))
        self.included: set[tuple[str, bool]] = set()  # each requirements file, and whether it held constraints
        self.local_paths: dict[str, str] = {}  # where to read each local folder among the sources, by its address
        self.read_packages: set[tuple[str, tuple[str, ...]]] = set()  # those folders' addresses, with extras
        self.chooses_extras = True  # False where a file has said which extras of another it wants
        self.is_in_dockerfile = False
        self._entries = 0
        self._clauses: Counter[str] = Counter()

    def apart(self) -> "Reading":
        """Return an empty reading, to try a file in."""
        trial = Reading(self.disk, self.variables)
        trial.files = self.files
        return trial

    def count_entry(self, where: str) -> None:
        self._entries += 1
        if self._entries > limits.MOST_ENTRIES:
            raise limits.too_much(f"{where} makes more than {limits.MOST_ENTRIES:,} requirements and options")

    def note(self, text: str) -> None:
        self.contents.notes.append(text)

    def add_spec(self, spec: Spec, where: str) -> None:
        self._count_clauses(spec.name, spec.versions.count(",") + 1, where)
        self.contents.specs.append(Origin(spec, where))

    def add_python(self, versions: str, where: str) -> None:
        """Add a bound on Python, given as a version specifier."""
        try:
            specifier = SpecifierSet(versions)
        except InvalidSpecifier:
            hint = "Write it as >=3.10 or ==3.11.*."
            raise UsageError(f"{where} has a Python version that is not valid: {versions[:60]!r}.", hint) from None
        if specifier:
            # A plan chooses the minor release, and takes whichever patch release is at hand.
            minors = re.sub(r"(==\d+\.\d+)\.\d+(\.\*)?", r"\1", str(specifier))
            self.add_spec(spec_of(Requirement(f"python{minors}"), series_means_newest=False), where)

    def add_requirement(
        self,
        requirement: Requirement,
        path: str,
        where: str,
        *,
        hashes: Sequence[str] = (),
        index: str = "",
        is_locked: bool = False,
    ) -> None:
        """Add a requirement of the file `path`. `index` is one that the file ties it to."""
        if requirement.url:
            marker = str(requirement.marker or "")
            self.add_source(requirement.url, path, where, requirement.name, extras=requirement.extras, marker=marker)
            return
        self._count_clauses(normalised(requirement.name), len(requirement.specifier), where)
        # The plan adds the index of the build of torch that it chooses.
        is_tied = bool(index) and torch_folder(index) is None and not _PYPI.fullmatch(index)
        shown = self.contents.options.address(index, path, where) if is_tied else without_credentials(index)
        self.contents.requirements.append(Line(requirement, tuple(hashes), where, shown, is_locked, is_tied))

    def restrict_since(self, first: int, marker: str) -> None:
        """Add a marker to the requirements from position `first` on."""
        for line in self.contents.requirements[first:] if marker else ():
            line.requirement.marker = parse_marker(all_of(line.marker, marker), line.where)

    def add_constraint(self, requirement: Requirement, where: str, hashes: Sequence[str] = ()) -> None:
        if requirement.url or requirement.extras:
            raise UsageError(f"{where} is a constraint with an address or extras.", "Give a name and versions.")
        self._count_clauses(normalised(requirement.name), len(requirement.specifier), where)
        self.contents.constraints.append(Line(requirement, tuple(hashes), where))

    def add_index(self, address: str, path: str, where: str) -> None:
        """Add an index beside the main one."""
        if not _PYPI.fullmatch(address):
            self.contents.options.add("--extra-index-url", address, path, where)

    def add_source(
        self,
        target: str,
        path: str,
        where: str,
        name: str = "",
        *,
        extras: Iterable[str] = (),
        marker: str = "",
        editable: bool = False,
        is_read: bool = False,
    ) -> None:
        """Add a package that the file `path` takes from `target`, which is a path or a URL.

        With `is_read`, its dependencies have been added already.
        """
        if target.startswith("-") or "\n" in target:
            raise UsageError(f"{where} has {redact(target)[:60]!r} where a path or an address belongs.", "Correct it.")
        marker = str(parse_marker(marker, where) or "")
        address, written, folder = self._located(target, path, where)
        if is_read:
            self.read_packages.add((address, tuple(sorted(extras))))
        version = ""
        file_name = unquote(address.partition("#")[0].partition("?")[0].rpartition("/")[2])
        if file_name.endswith(".whl"):
            name, version = _name_and_version(file_name, where)
            for spec in specs_of_wheel(file_name, marker):
                self.add_spec(spec, where)
        name = normalised(name)
        if name and spec_of(parse_requirement(name, where), series_means_newest=False).name in PARTS:
            self._add_part(name, version, marker, path, where, is_locked=is_read)
            return
        source = Source(
            address=address,
            written=written,
            where=where,
            name=name,
            version=version,
            extras=tuple(sorted(extras)),
            marker=marker,
            editable=editable,
            folder=folder,
        )
        self.contents.sources.append(source)

    def _add_part(self, name: str, version: str, marker: str, path: str, where: str, *, is_locked: bool) -> None:
        """Add a framework that a file takes from an address. The plan can only judge a build that it knows."""
        requirement = parse_requirement(f"{name}=={version}" if version else name, where)
        requirement.marker = parse_marker(marker, where)
        self.add_requirement(requirement, path, where, is_locked=is_locked and bool(version))
        taken = f"takes {version} from the index that has it" if version else "chooses a build in its place"
        self.note(f"{where} takes {name} from an address; the plan {taken}.")

    def _located(self, target: str, path: str, where: str) -> tuple[str, str, str]:
        """Return a source's URL, how to show it, and its absolute path if it is a local folder."""
        if "://" in target and not target.startswith("file:"):
            # The user of git@host is no secret, and ssh needs it.
            address = target if re.match(r"\w+\+ssh://[\w.-]+@", target) else without_credentials(target)
            if address != target:
                self.note(f"{where} has a password or a token, which the plan leaves out. Put it in ~/.netrc.")
            return address.replace(" ", "%20"), address, ""
        local = local_path(target)
        is_archive = local.endswith(ARCHIVES)
        if not is_archive and self._is_package_only_above(local, path):
            local = f"../{local}"
        address = self.disk.locate(local, path, where)
        if is_archive:
            return address, target, ""
        self.local_paths[address] = beside(path, local)
        return address, target, local_path(address)

    def _is_package_only_above(self, local: str, path: str) -> bool:
        """Whether a path is meant from the folder above its file, as `-e .` in requirements/dev.txt is."""

        def is_package(folder: str) -> bool:
            return bool(set(PACKAGE_FILES) & set(self.disk.names(beside(path, folder)) or ()))

        is_in_subfolder = posixpath.basename(beside(path, ".")).startswith(("requirement", "docker", "env"))
        return is_in_subfolder and not posixpath.isabs(local) and not is_package(local) and is_package(f"../{local}")

    def _count_clauses(self, name: str, clauses: int, where: str) -> None:
        self._clauses[name] += clauses
        if self._clauses[name] > limits.MOST_CLAUSES:
            raise limits.too_much(f"{where} makes more than {limits.MOST_CLAUSES} bounds on {name[:60]}")


def local_path(target: str) -> str:
    """Return the path in a file: URL. Anything else is a path already."""
    if not target.startswith("file:"):
        return target
    if target.startswith("file://."):  # pip takes file://./folder as relative
        return unquote(target.removeprefix("file://").partition("#")[0])
    path = unquote(urlsplit(target.replace("[", "%5B").replace("]", "%5D")).path)
    return path[1:] if re.match(r"/[A-Za-z]:/", path) else path


def _name_and_version(file_name: str, where: str) -> tuple[str, str]:
    try:
        name, version, _, _ = parse_wheel_filename(file_name)
    except (InvalidWheelFilename, ValueError):
        hint = "A wheel's name is NAME-VERSION-PYTHON-ABI-PLATFORM.whl."
        raise UsageError(f"{where} names a wheel that no installer would take: {file_name[:80]!r}.", hint) from None
    return name, str(version)
