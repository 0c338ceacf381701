"""Read a uv.lock."""

from collections.abc import Sequence
from urllib.parse import parse_qs

from msgspec import Struct

from cudafix.model.errors import UsageError
from cudafix.projects.extras import choose_extras
from cudafix.projects.locks import Edge, Lock, LockedPackage, add_lock
from cudafix.projects.reading import Reading, git_address
from cudafix.projects.toml_files import TomlFile

_Source = dict[str, str]  # its one key says what kind it is: registry, git, editable and so on


class _Dependency(Struct):
    name: str
    version: str = ""
    source: _Source = {}
    marker: str = ""
    extra: list[str] = []


class _File(Struct):
    url: str = ""
    path: str = ""
    filename: str = ""
    hash: str = ""


class _Package(Struct, rename="kebab"):
    name: str
    version: str = ""  # a project's own may be dynamic
    source: _Source = {}
    dependencies: list[_Dependency] = []
    optional_dependencies: dict[str, list[_Dependency]] = {}
    dev_dependencies: dict[str, list[_Dependency]] = {}
    sdist: _File | None = None
    wheels: list[_File] = []


class _Manifest(Struct):
    members: list[str] = []


class _UvLock(Struct, rename="kebab"):
    version: int = 1
    requires_python: str = ""
    manifest: _Manifest | None = None
    package: list[_Package] = []


def read_uv_lock(reading: Reading, path: str, wanted: Sequence[str]) -> None:
    toml = TomlFile(reading, path, is_lock=True)
    document = toml.as_struct(_UvLock, "a uv.lock")
    if document.version != 1:
        hint = "Give -r the output of `uv export`."
        raise UsageError(f"{toml.where(('version',))} says uv.lock version {document.version}, not 1.", hint)
    by_name: dict[str, list[int]] = {}
    for position, package in enumerate(document.package):
        by_name.setdefault(package.name, []).append(position)
    packages = [_locked(toml, document, position, by_name) for position in range(len(document.package))]

    roots = _roots(document)
    always = [dependency.name for root in roots for dependency in document.package[root].dependencies]
    offered = {}
    for root in roots:
        for name, edges in packages[root].edges.items():
            offered[name] = [packages[edge.position].name for edge in edges]
    offered.pop("", None)
    chosen = choose_extras(reading, path, always, offered, wanted)
    # Where extras conflict, markers tell them apart by these names.
    names = [packages[root].name for root in roots]
    extras = [f"{kind}-{len(name)}-{name}-{extra}" for name in names for extra in chosen for kind in ("extra", "group")]
    lock = Lock(
        path=path,
        python=document.requires_python,
        python_where=toml.where(("requires-python",)),
        packages=packages,
        roots=[Edge(root, extras=chosen) for root in roots],
        extras=extras,
    )
    add_lock(reading, lock)


def _roots(document: _UvLock) -> list[int]:
    """Return the project itself, or else its workspace's members, or else what nothing depends on."""
    packages = list(enumerate(document.package))
    own = [position for position, package in packages if "." in map(package.source.get, ("editable", "virtual"))]
    members = set(document.manifest.members) if document.manifest else set()
    needed = {dependency.name for package in document.package for dependency in package.dependencies}
    return (
        own
        or [position for position, package in packages if package.name in members]
        or [position for position, package in packages if package.name not in needed]
    )


def _locked(toml: TomlFile, document: _UvLock, position: int, by_name: dict[str, list[int]]) -> LockedPackage:
    package = document.package[position]
    where = toml.where(("package", str(position), "name"))

    def edge(dependency: _Dependency) -> Edge:
        for candidate in by_name.get(dependency.name, ()):
            other = document.package[candidate]
            if dependency.version in ("", other.version) and dependency.source in ({}, other.source):
                return Edge(candidate, dependency.marker, dependency.extra)
        raise UsageError(f"{where} depends on {dependency.name}, which the uv.lock lacks.", "Run `uv lock`.")

    edges = {"": list(map(edge, package.dependencies))}
    for name, dependencies in (*package.optional_dependencies.items(), *package.dev_dependencies.items()):
        edges.setdefault(name, []).extend(map(edge, dependencies))
    files = [*package.wheels, *filter(None, [package.sdist])]
    return LockedPackage(
        name=package.name,
        version=package.version,
        where=where,
        index_url=package.source.get("registry", ""),
        target=_target(package.source),
        editable="editable" in package.source,
        is_virtual="virtual" in package.source,
        files=[file.url or file.path or file.filename for file in files],
        hashes=[file.hash for file in files],
        edges=edges,
    )


def _target(source: _Source) -> str:
    if "git" in source:  # URL?subdirectory=FOLDER&rev=NAME#COMMIT
        address, _, commit = source["git"].partition("#")
        address, _, query = address.partition("?")
        return git_address(address, commit, "".join(parse_qs(query).get("subdirectory", ())))
    if "url" in source and "subdirectory" in source:
        return f"{source['url']}#subdirectory={source['subdirectory']}"
    return source.get("url") or source.get("path") or source.get("directory") or source.get("editable", "")
