"""Read conda's environment.yml, and its exported lists."""

import re
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement

from cudafix.frameworks.names import COMPANIONS, FRAMEWORKS, extensions_with, part_of
from cudafix.model.errors import UsageError
from cudafix.model.secrets import redact, without_credentials
from cudafix.model.versions import cuda_of_conda_build
from cudafix.projects import limits
from cudafix.projects.contents import CondaEnvironment
from cudafix.projects.reading import Reading, parse_marker, parse_requirement, place
from cudafix.projects.requirements_txt import RequirementLines, logical_lines
from cudafix.projects.specs import BUILT_ON, PARTS, Spec, spec_of

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# An equals sign belongs to the version only as part of an operator. Any other starts the build.
_VERSION = re.compile(r"=?(?:[^=\s]|(?<=[,|<>!~=])=)*")
_PACKAGE_ADDRESS = re.compile(r"(\w+://.+)/[\w-]+/([^/]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#.*)?")
# These only steer conda to a build of PyTorch, or belong to conda's build.
_OF_CONDAS_TORCH = ("pytorch-cuda", "pytorch-mutex", "torchtriton", "libtorch", "cpuonly")
# On PyPI, these names hold other files, or have other version numbers.
_OTHERWISE_ON_PYPI = re.compile(r"(cuda|nvidia|mkl|intel|tbb).*|tzdata|ninja|cmake|graphviz")
_HINT = "It should have a dependencies: list, as `conda env export` writes it."


def read_environment(reading: Reading, path: str) -> None:
    """Read an environment.yml: its channels, its conda packages and its pip section."""
    from cudafix.projects.yaml_files import Scalar, load_yaml

    document = load_yaml(path, reading.files.text(path), _HINT)
    dependencies = document.get("dependencies") if isinstance(document, dict) else None
    if not isinstance(dependencies, list):
        raise UsageError(f"{path} lists no dependencies.", _HINT)
    channels = document.get("channels") or []
    if not isinstance(channels, list) or not all(isinstance(channel, Scalar) for channel in channels):
        raise UsageError(f"{path} has channels that are not a list of names.", "Write: channels: [conda-forge]")
    packages = CondaPackages(reading)
    for channel in channels:
        packages.add_channel(channel, place(path, channel.number))
    pip_lines = RequirementLines(reading, (path,))
    for entry in dependencies:
        pip = entry.get("pip") if isinstance(entry, dict) else None
        if isinstance(pip, list) and all(isinstance(line, Scalar) for line in pip):
            for item in pip:
                for _, line in logical_lines(item):
                    pip_lines.read_line(line, place(path, item.number))
        elif isinstance(entry, Scalar) and entry.strip():
            packages.add(entry, path, place(path, entry.number))
        elif entry and pip != "":
            numbers = [key.number for key in entry if isinstance(key, Scalar)]
            where = place(path, numbers[0]) if numbers else path
            raise UsageError(f"{where} has a dependency that is neither a package nor a pip: list.", _HINT)
    packages.finish()
    if isinstance(document.get("variables"), dict):
        names = ", ".join(map(str, document["variables"]))
        reading.note(f"{path} sets environment variables, which the plan does not: {names[:200]}.")


def read_export(reading: Reading, path: str) -> None:
    """Read what `conda list --export` or `--explicit` writes: a package a line."""
    packages = CondaPackages(reading)
    for number, line in enumerate(reading.files.text(path).split("\n"), 1):
        line, where = line.strip(), place(path, number)
        if not line or line.startswith("#") or line == "@EXPLICIT":
            continue
        address = _PACKAGE_ADDRESS.fullmatch(line[: limits.LONGEST_CONDA_SPEC])
        if address:
            packages.add_channel(address[1], where)
            line = "=".join(address.groups()[1:])
        packages.add(line, path, where)
    packages.finish()


class CondaPackages:
    """Divides a file's conda packages between conda and the plan, which takes the frameworks from pip."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._specs: list[str] = []
        self._channels: list[str] = []
        self._markers: dict[str, str] = {}
        self._from_pip: list[str] = []

    def add_channel(self, channel: str, where: str) -> None:
        if not re.fullmatch(r"[\w./~]\S*", channel):
            raise UsageError(f"{where} is not a channel: {redact(channel)[:60]!r}.", "Give its name or its address.")
        shown = without_credentials(channel)
        if shown != channel:
            self._reading.note(f"{where} has a token, which the plan leaves out. Log in to that channel with conda.")
        if channel != "nodefaults":
            self._channels.append(str(shown))

    def add(self, entry: str, path: str, where: str, marker: str = "") -> None:
        self._reading.count_entry(where)
        entry = " ".join(entry.split())
        if len(entry) > limits.LONGEST_CONDA_SPEC:
            raise limits.too_much(f"{where} has a package longer than {limits.LONGEST_CONDA_SPEC:,} characters")
        name, version, build = split_match_spec(entry)
        if not _NAME.fullmatch(name) or entry.startswith("-"):
            hint = "Write it as numpy=1.26. What is for pip goes under pip:."
            raise UsageError(f"{where} is not a conda package: {redact(entry)[:60]!r}.", hint)
        name = name.lower()
        if build == "pypi_0":
            requirement = parse_requirement(f"{name}=={version.lstrip('=')}", where)
            self._reading.add_requirement(requirement, path, where)
        elif name in _on_a_framework():
            requirement = _requirement(name, version, entry, where)
            requirement.marker = parse_marker(marker, where)
            self._reading.add_requirement(requirement, path, where)
            self._from_pip.append(name)
        elif self._add_part(name, version, build, entry, where, marker):
            self._specs.append(without_credentials(entry))
            if marker:
                self._markers[self._specs[-1]] = marker

    def _add_part(self, name: str, version: str, build: str, entry: str, where: str, marker: str) -> bool:
        """Add what counts in the solver's choice. Return whether conda has to install the package."""
        is_valid_for_pip = re.fullmatch(r"[^\W_]([\w.-]*[^\W_])?", name, re.A)  # conda also allows _libgcc_mutex
        part = spec_of(Requirement(name), series_means_newest=True).name if is_valid_for_pip else name
        if name in ("cpuonly", "pytorch-cpu", "tensorflow-cpu"):
            self._reading.note(f"{where} asks for {name}; the plan takes a build for the GPU.")
            part = part_of(name, "conda")
        if part in (*PARTS, "numpy") and name != "cpuonly":  # frameworks' wheels are compiled against NumPy
            spec = spec_of(_requirement(part, version, entry, where), series_means_newest=False)
            if part == "python":  # an export's patch release is whatever was current that day
                spec = Spec("python", re.sub(r"(\d+\.\d+)\.\d+(?=\.\*)", r"\1", spec.versions))
            elif part == "torch":
                spec = Spec("torch", spec.versions, cuda_of_conda_build(build) or spec.cuda)
            self._reading.add_spec(replace(spec, marker=marker), where)
        is_of_a_framework = part in (*FRAMEWORKS, *COMPANIONS) or bool(part_of(name, "conda"))
        return not is_of_a_framework and name not in (*_OF_CONDAS_TORCH, "python") and entry != "pip"

    def finish(self) -> None:
        """Add these packages to those of the files read before."""
        contents = self._reading.contents
        before = contents.conda or CondaEnvironment()
        contents.conda = CondaEnvironment(
            _joined(before.specs, self._specs), _joined(before.channels, self._channels), before.markers | self._markers
        )
        if self._from_pip:
            names = ", ".join(dict.fromkeys(self._from_pip))
            self._reading.note(f"From pip, since conda's would bring a second build of the framework: {names}.")


def _on_a_framework() -> set[str]:
    """Return the packages that depend on a framework, and have the same name on PyPI."""
    return {*BUILT_ON, *extensions_with("compiled")} - {"apex", "pytorch3d"}


def _joined(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))


def split_match_spec(entry: str) -> tuple[str, str, str]:
    """Return the name, version and build of "pytorch::pytorch=2.1.0=py3.10_0", "numpy >=1.21, <2" or "python 3.9"."""
    text = re.sub(r" ?(,) ?|(?<=[=<>]) ", r"\1", " ".join(entry.split())).rpartition("::")[2]
    name = _NAME.match(text)
    if not name:
        return text.partition(" ")[0], "?", ""
    rest, _, bracketed = text[name.end() :].strip().partition("[")
    found = _VERSION.match(rest)
    version = found[0] if found else ""
    build = rest.removeprefix(version).strip("= ")
    keyword = re.search(r"""\bversion=(?:["']([^"']*)|([^,\]]*))""", bracketed)  # numpy[version='>=1.21']
    if keyword:
        version = keyword[1] or keyword[2] or ""
    return name[0], "?" if " " in build else version, build


def bounds_for_pip(entries: Iterable[str]) -> list[str]:
    """Return the versions of conda packages as constraints, which keep pip from replacing them with others."""
    bounds = []
    for entry in entries:
        name, version, _ = split_match_spec(entry)
        if version and not _OTHERWISE_ON_PYPI.fullmatch(name):
            with suppress(UsageError):  # pip has no such name or version
                bounds.append(str(_requirement(name, version, entry, "")))
    return bounds


def _requirement(name: str, version: str, entry: str, where: str) -> Requirement:
    """Translate conda's version into pip's."""
    # conda's "=2.1", "2.1.*" and "2.1*" all mean the 2.1 series.
    series = re.fullmatch(r"=?([\d.]*\d)\.?\*?|==([\d.]*\d)\.?\*", version)
    if series:
        version = f"=={series[1] or series[2]}.*"
    elif version.strip("=") == "*":
        version = ""
    version = re.sub(r"([<>]=?[\d.]*\d)\.\*", r"\1", version)  # conda lets a range end in .*
    try:
        return Requirement(name + version)
    except InvalidRequirement:
        hint = f"Write it as {name}=1.2 or {name}>=1.2,<2."
        raise UsageError(f"{where} has a version that cudafix cannot read: {entry[:60]!r}.", hint) from None
