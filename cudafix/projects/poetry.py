"""Read Poetry's tables in a pyproject.toml, and translate its way of writing versions."""

import re

from msgspec import Struct, field
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudafix.model.errors import UsageError
from cudafix.model.requirements import normalised
from cudafix.projects.reading import Reading, all_of, for_extras, git_address, parse_marker, parse_requirement
from cudafix.projects.toml_files import Keys, TomlFile


class Dependency(Struct):
    version: str = "*"
    extras: list[str] = []
    optional: bool = False
    python: str = ""
    platform: str = ""
    markers: str = ""
    source: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    path: str = ""
    url: str = ""
    develop: bool = False

    def marker(self, where: str) -> str:
        platform = f'sys_platform == "{self.platform}"' if self.platform else ""
        return all_of(self.markers, platform, python_marker(self.python, where))


Dependencies = dict[str, str | Dependency | list[Dependency]]


class _Group(Struct):
    dependencies: Dependencies = {}


class _Index(Struct):
    name: str
    url: str = ""  # PyPI has none
    priority: str = "primary"


class PoetryTables(Struct):
    """[tool.poetry]"""

    name: str = ""
    dependencies: Dependencies = {}
    dev_dependencies: Dependencies = field(name="dev-dependencies", default_factory=dict)
    group: dict[str, _Group] = {}
    extras: dict[str, list[str]] = {}
    source: list[_Index] = []

    @property
    def groups(self) -> dict[str, tuple[Keys, Dependencies]]:
        """Each group's keys in the file, and its dependencies."""
        groups: dict[str, tuple[Keys, Dependencies]] = {}
        if self.dev_dependencies:
            groups["dev"] = (("tool", "poetry", "dev-dependencies"), self.dev_dependencies)
        for name, group in self.group.items():
            groups[name] = (("tool", "poetry", "group", name, "dependencies"), group.dependencies)
        return groups

    def required(self, extras: list[str]) -> Dependencies:
        """Return the main dependencies that these extras leave in."""
        added = {normalised(name) for extra in extras for name in self.extras.get(extra, ())}
        return {
            name: value
            for name, value in self.dependencies.items()
            if normalised(name) in added or not all(each.optional for each in alternatives(value))
        }

    def index_named(self, name: str, where: str) -> str:
        if not name or name.lower() == "pypi":
            return ""
        for index in self.source:
            if index.name.lower() == name.lower():
                return index.url
        raise UsageError(f"{where} names the source {name}, which the file lacks.", "Add it as [[tool.poetry.source]].")


def alternatives(value: str | Dependency | list[Dependency]) -> list[Dependency]:
    if isinstance(value, str):
        return [Dependency(version=value)]
    return value if isinstance(value, list) else [value]


def add_indexes(reading: Reading, toml: TomlFile, poetry: PoetryTables) -> None:
    """Add the indexes that serve every package. An explicit one serves only those that name it."""
    for position, index in enumerate(poetry.source):
        if index.url and index.priority != "explicit":
            reading.add_index(index.url, toml.path, toml.where(("tool", "poetry", "source", str(position), "url")))


def add_dependencies(
    reading: Reading, toml: TomlFile, poetry: PoetryTables, keys: Keys, dependencies: Dependencies, extras: list[str]
) -> None:
    for name, value in dependencies.items():
        for dependency in alternatives(value):
            where = toml.where((*keys, name), dependency.source or dependency.version)
            reading.count_entry(where)
            versions = specifier_of(dependency.version, where)
            if "|" in dependency.version:
                reading.note(f"{where} allows several ranges of {name}; the plan keeps to the last, {versions}.")
            if name == "python":
                reading.add_python(versions, where)
                continue
            requirement = parse_requirement(f"{name}[{','.join(dependency.extras)}]{versions}", where)
            add_from_its_source(reading, toml.path, poetry, requirement, dependency, extras, where)


def add_from_its_source(
    reading: Reading,
    path: str,
    poetry: PoetryTables,
    requirement: Requirement,
    dependency: Dependency,
    extras: list[str],
    where: str,
) -> None:
    marker = for_extras(all_of(str(requirement.marker or ""), dependency.marker(where)), extras, where)
    if marker is None:
        return
    target = dependency.path or dependency.url
    if dependency.git:
        revision = dependency.rev or dependency.tag or dependency.branch
        target = git_address(dependency.git, revision, dependency.subdirectory)
    if target:
        name, editable = requirement.name, dependency.develop
        reading.add_source(target, path, where, name, extras=requirement.extras, marker=marker, editable=editable)
        return
    requirement.marker = parse_marker(marker, where)
    reading.add_requirement(requirement, path, where, index=poetry.index_named(dependency.source, where))


def specifier_of(constraint: str, where: str) -> str:
    """Translate Poetry's constraint into pip's, which has no "or": of several ranges, the last is taken."""
    text = re.sub(r"(?<=[<>=!~^]) +", "", constraint.rpartition("|")[2])
    clauses = [_clause(clause) for clause in text.replace(",", " ").split()]
    specifier = ",".join(filter(None, clauses))
    try:
        SpecifierSet(specifier)
    except ValueError:
        hint = "Write it as ^1.2, ~1.2, 1.2.3 or >=1.2,<2."
        raise UsageError(f"{where} has a version that Poetry would not take: {constraint[:60]!r}.", hint) from None
    return specifier


def _clause(clause: str) -> str:
    if clause in ("*", "==*"):
        return ""
    ranged = re.fullmatch(r"([~^])v?((\d{1,9}(?:\.\d{1,9})*)[^*]*?)(?:\.\*)?", clause)
    if not ranged:
        clause = re.sub(r"^([<>]=?.*)\.\*$", r"\1", clause)
        return re.sub(r"^=?(?=[\dv])", "==", clause)
    numbers = [int(number) for number in ranged[3].split(".")]
    if ranged[1] == "~":
        kept = min(2, len(numbers))
    else:  # a caret holds the first number that is not zero
        kept = next((position for position, number in enumerate(numbers, 1) if number), len(numbers))
    upper = ".".join(map(str, [*numbers[: kept - 1], numbers[kept - 1] + 1]))
    version, _, label = ranged[2].partition("+")
    return f"=={ranged[2]}" if label else f">={version},<{upper}"


def python_marker(constraint: str, where: str) -> str:
    """Return the marker for a constraint on Python."""
    ranges = []
    for alternative in filter(None, constraint.split("|")):
        comparisons = []
        for clause in sorted(SpecifierSet(specifier_of(alternative, where)), key=str):
            variable = "python_full_version" if clause.version.count(".") > 1 else "python_version"
            comparisons.append(f'{variable} {clause.operator} "{clause.version}"')
        if not comparisons:
            return ""
        ranges.append(" and ".join(comparisons))
    return " or ".join(ranges)
