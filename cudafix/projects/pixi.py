"""Read pixi's manifest: a pixi.toml, or [tool.pixi] in a pyproject.toml."""

from collections.abc import Sequence

from msgspec import Struct, field

from cudafix.projects.conda import CondaPackages
from cudafix.projects.extras import choose_extras
from cudafix.projects.reading import Reading, parse_marker, parse_requirement
from cudafix.projects.toml_files import Keys, TomlFile
from cudafix.projects.uv_sources import UvSource

_LINUX, _WINDOWS = 'sys_platform == "linux"', 'sys_platform == "win32"'
# The targets that can have CUDA.
_MARKERS = {
    "unix": _LINUX,
    "linux": _LINUX,
    "linux-64": f'{_LINUX} and platform_machine == "x86_64"',
    "linux-aarch64": f'{_LINUX} and platform_machine == "aarch64"',
    "win": _WINDOWS,
    "win-64": _WINDOWS,
}


class _CondaDependency(Struct):
    version: str = "*"
    build: str = ""
    channel: str = ""
    path: str = ""
    git: str = ""
    url: str = ""


class _PypiDependency(UvSource):
    version: str = "*"
    extras: tuple[str, ...] = ()


class _Channel(Struct):
    channel: str


class _Link(Struct):
    url: str = ""
    path: str = ""


class _PypiOptions(Struct, rename="kebab"):
    index_url: str = ""
    extra_index_urls: list[str] = []
    find_links: list[_Link] = []


class _Packages(Struct, rename="kebab"):
    dependencies: dict[str, str | _CondaDependency] = {}
    pypi_dependencies: dict[str, str | _PypiDependency] = {}
    host_dependencies: dict[str, object] = {}
    build_dependencies: dict[str, object] = {}


class _Feature(_Packages, rename="kebab"):
    channels: list[str | _Channel] = []
    pypi_options: _PypiOptions = field(default_factory=_PypiOptions)
    target: dict[str, _Packages] = {}

    @property
    def names(self) -> list[str]:
        tables = [self, *self.target.values()]
        return [name for table in tables for name in (*table.dependencies, *table.pypi_dependencies)]


class _Environment(Struct, rename="kebab"):
    features: list[str] = []
    no_default_feature: bool = False


class Manifest(_Feature, rename="kebab"):
    workspace: _Feature | None = None
    project: _Feature | None = None  # the former name of workspace
    feature: dict[str, _Feature] = {}
    environments: dict[str, list[str] | _Environment] = {}

    def environment(self, name: str) -> _Environment:
        given = self.environments.get(name, [])
        return _Environment(given) if isinstance(given, list) else given

    def names_in(self, environment: str) -> list[str]:
        """Return the packages that an environment's features add."""
        features = (self.feature.get(name) for name in self.environment(environment).features)
        return [name for feature in features if feature for name in feature.names]


def read_pixi(reading: Reading, path: str, wanted: Sequence[str]) -> None:
    add_pixi_tables(reading, TomlFile(reading, path), (), wanted)


def add_pixi_tables(reading: Reading, toml: TomlFile, keys: Keys, wanted: Sequence[str]) -> list[str]:
    """Add the packages of the environment that is `wanted`, or else the default one. Return its features."""
    manifest = toml.as_struct(Manifest, "pixi's manifest", keys)
    offered = {name: manifest.names_in(name) for name in manifest.environments if name != "default"}
    always = [*manifest.names, *manifest.names_in("default")]
    chosen = choose_extras(reading, toml.path, always, offered, [name for name in wanted if name != "default"])
    environments = [manifest.environment(name) for name in chosen or ["default"]]
    names = list(dict.fromkeys(name for environment in environments for name in environment.features))

    features = [((*keys, "feature", name), manifest.feature[name]) for name in names if name in manifest.feature]
    for key, table in (("workspace", manifest.workspace), ("project", manifest.project)):
        if table:
            features.append(((*keys, key), table))
    if not all(environment.no_default_feature for environment in environments):
        features.append((keys, manifest))
    packages = CondaPackages(reading)
    for feature_keys, feature in features:
        _add_locations(reading, toml, feature_keys, feature, packages)
        _add_packages(reading, toml, feature_keys, feature, packages, "")
        for target, added in feature.target.items():
            if target in _MARKERS:
                _add_packages(reading, toml, (*feature_keys, "target", target), added, packages, _MARKERS[target])
    packages.finish()
    return names


def _add_locations(reading: Reading, toml: TomlFile, keys: Keys, feature: _Feature, packages: CondaPackages) -> None:
    for channel in feature.channels:
        name = channel if isinstance(channel, str) else channel.channel
        packages.add_channel(name, toml.where((*keys, "channels"), name))
    given = feature.pypi_options
    options = [("--index-url", given.index_url)] if given.index_url else []
    options += [("--extra-index-url", address) for address in given.extra_index_urls]
    options += [("--find-links", link.url or link.path) for link in given.find_links]
    for name, address in options:
        reading.contents.options.add(name, address, toml.path, toml.where((*keys, "pypi-options"), address))


def _add_packages(
    reading: Reading, toml: TomlFile, keys: Keys, tables: _Packages, packages: CondaPackages, marker: str
) -> None:
    for key, left in (
        ("host-dependencies", tables.host_dependencies),
        ("build-dependencies", tables.build_dependencies),
    ):
        if left:
            reading.note(f"{toml.where((*keys, key))} starts {key}, which are left to pixi.")
    for name, value in tables.dependencies.items():
        where = toml.where((*keys, "dependencies", name))
        dependency = _CondaDependency(value) if isinstance(value, str) else value
        if dependency.path or dependency.git or dependency.url:
            reading.note(f"{where} takes the conda package {name} from a path or an address, which is left to pixi.")
            continue
        if dependency.channel:
            packages.add_channel(dependency.channel, where)
        channel = f"{dependency.channel}::" if dependency.channel else ""
        entry = f"{channel}{name} {dependency.version.replace(' ', '')} {dependency.build}".strip()
        packages.add(entry.removesuffix(" *"), toml.path, where, marker)
    for name, given in tables.pypi_dependencies.items():
        where = toml.where((*keys, "pypi-dependencies", name))
        reading.count_entry(where)
        wheel = _PypiDependency(version=given) if isinstance(given, str) else given
        if wheel.target:
            extras, editable = wheel.extras, wheel.editable
            reading.add_source(wheel.target, toml.path, where, name, extras=extras, marker=marker, editable=editable)
            continue
        versions = "" if wheel.version == "*" else wheel.version
        requirement = parse_requirement(f"{name}[{','.join(wheel.extras)}]{versions}", where)
        requirement.marker = parse_marker(marker, where)
        reading.add_requirement(requirement, toml.path, where, index=wheel.index)
