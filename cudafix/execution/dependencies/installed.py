"""Read an environment's packages and their requirements: wheels, eggs, editable installs and conda's."""

import json
import os
import re
from collections.abc import Iterator
from importlib import metadata
from typing import Any, NamedTuple

from cudafix.execution.runner import CommandRunner, failure
from cudafix.host.machine import Host
from cudafix.model.errors import StepFailed
from cudafix.model.requirements import normalised
from cudafix.model.versions import numbers
from cudafix.probes.python import describe
from cudafix.projects.conda import split_match_spec
from cudafix.projects.installed import Distribution, InstalledSet, admits

# Any Python from 2.7 on runs this. Under -S, it runs no code of an installed package.
_PRINT_MARKER_VALUES = (
    "import json, os, platform as p, sys; print(json.dumps(dict(os_name=os.name, sys_platform=sys.platform, "
    "platform_system=p.system(), platform_machine=p.machine(), platform_release=p.release(), "
    "platform_python_implementation=p.python_implementation(), implementation_name=p.python_implementation().lower(), "
    "implementation_version=p.python_version(), python_full_version=p.python_version().rstrip('+'), "
    "python_version='%d.%d' % sys.version_info[:2])))"
)


class CondaRecord(NamedTuple):
    version: str
    depends: list[str]
    distribution: str  # the Python distribution that it holds, such as torch for pytorch; empty if none


def read_installed(runner: CommandRunner, python: str, prefix: str) -> InstalledSet:
    """Read all that this interpreter can import, so also the base's packages where a venv sees them."""
    host = runner.host()
    environment = describe(host, python, "")
    if not environment:
        raise StepFailed(f"{python} is not a Python interpreter")
    found: dict[str, Distribution] = {}
    for folder in environment.site_folders:
        for name, distribution in _distributions(host, folder):
            found.setdefault(name, distribution)
    _add_conda_packages(found, conda_records(host, prefix))
    return InstalledSet(found, _marker_values(runner, python, prefix))


def conda_records(host: Host, prefix: str) -> dict[str, CondaRecord]:
    """Read the record of each conda package in an environment, by its conda name."""
    records = {}
    for entry in host.names(f"{prefix}/conda-meta"):
        try:
            record = json.loads(host.read(f"{prefix}/conda-meta/{entry}", 1 << 26))
            files = "\n".join(record.get("files", ()))
            held = re.search(r"site-packages/([\w.]+)-[^/\n]+-info\b", files)
            distribution = normalised(held[1]) if held else ""
            records[record["name"]] = CondaRecord(record["version"], list(record.get("depends", ())), distribution)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            continue  # the history, the pins, or a damaged record
    return records


def conda_key(name: str, record: CondaRecord) -> str:
    """Return a conda package's name in the InstalledSet. conda's cuda-toolkit is not the wheel of that name."""
    return record.distribution or f"{name} (conda)"


class _Metadata(metadata.Distribution):
    """The standard library's reader, which also knows requires.txt, on the files of the system under --root."""

    def __init__(self, host: Host, path: str) -> None:
        self._host, self._path = host, path

    def read_text(self, filename: str) -> str:
        text = self._host.text(f"{self._path}/{filename}" if filename else self._path).replace("\r\n", "\n")
        # The description follows the headers, and is long.
        return text if filename == "requires.txt" else text.partition("\n\n")[0]

    def locate_file(self, path: Any) -> Any:
        raise FileNotFoundError(path)


def _distributions(host: Host, folder: str) -> Iterator[tuple[str, Distribution]]:
    for entry in host.names(folder):
        if not entry.lower().endswith((".dist-info", "egg-info")) or entry.startswith("~"):
            continue  # a name with a tilde is what an interrupted pip left behind
        reader = _Metadata(host, os.path.join(folder, entry))
        headers = reader.metadata
        if "Name" in headers and "Version" in headers:
            name = normalised(str(headers["Name"]))
            yield name, Distribution(str(headers["Version"]), tuple(reader.requires or ()))


def _add_conda_packages(found: dict[str, Distribution], records: dict[str, CondaRecord]) -> None:
    """Add conda's packages and their dependencies to `found`."""
    for name, record in records.items():
        key = conda_key(name, record)
        present = found.get(key)
        if record.distribution and (not present or numbers(present.version)[:2] != numbers(record.version)[:2]):
            continue  # pip has removed or replaced it since, so the record no longer describes it
        depends = []
        for spec in record.depends:
            needed, version, _ = split_match_spec(str(spec))
            if needed not in records:
                continue
            # pip changes only Python distributions. Of conda's other packages it is enough that they stay.
            specifier = conda_specifier(version, records[needed].version) if records[needed].distribution else ""
            depends.append((conda_key(needed, records[needed]), specifier))
        found[key] = (present or Distribution(record.version))._replace(depends=tuple(depends))


def conda_specifier(conda_versions: str, installed: str) -> str:
    """Translate conda's version syntax to pip's. Of "1.2|1.3", which pip cannot say, take the one that holds now."""
    for alternative in conda_versions.split("|"):
        specifier = ",".join(_clause(part) for part in alternative.split(",") if part.strip("=*"))
        if admits(specifier, installed):
            return specifier
    return ""


def _clause(conda_clause: str) -> str:
    """Translate one clause of conda's, such as "=1.2", to pip's "==1.2.*"."""
    version = conda_clause.lstrip("=<>!~")
    operator = conda_clause.removesuffix(version)
    bare = version.rstrip(".*")
    if operator == "<":  # "<2.0a0" would let pip take pre-releases
        return "<" + re.sub(r"\.?(a0|dev0)$", "", bare)
    if operator in ("", "=", "==", "!="):
        is_series = operator == "=" or version.endswith("*")
        comparison = "!=" if operator == "!=" else "=="
        return f"{comparison}{bare}.*" if is_series else f"{comparison}{bare}"
    return operator + bare


def _marker_values(runner: CommandRunner, python: str, prefix: str) -> dict[str, str]:
    """Ask an interpreter for the values of its environment markers, such as python_version."""
    command = [python, "-B", "-S", "-E", "-c", _PRINT_MARKER_VALUES]
    result = runner.capture(command, owner_of=prefix)
    try:
        return dict(json.loads(result.output))
    except (ValueError, TypeError):
        raise failure(command, result.problem or "does not run as a Python", result.errors) from None
