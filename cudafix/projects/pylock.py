"""Read a pylock.toml, the standard lock file."""

from collections.abc import Sequence

from msgspec import Struct

from cudafix.model.errors import UsageError
from cudafix.projects.extras import choose_extras
from cudafix.projects.locks import Edge, Lock, LockedPackage, add_lock
from cudafix.projects.reading import Reading, git_address
from cudafix.projects.toml_files import TomlFile
from cudafix.projects.torch_index import torch_folder, variant_of_index


class _Location(Struct, rename="kebab"):
    """A wheel, an archive, a folder or a repository."""

    name: str = ""
    url: str = ""
    path: str = ""
    subdirectory: str = ""
    hashes: dict[str, str] = {}
    editable: bool = False
    type: str = "git"
    commit_id: str = ""


class _Package(Struct):
    name: str
    version: str = ""
    marker: str = ""
    index: str = ""
    vcs: _Location | None = None
    directory: _Location | None = None
    archive: _Location | None = None
    sdist: _Location | None = None
    wheels: list[_Location] = []


class _Pylock(Struct, rename="kebab"):
    lock_version: str
    requires_python: str = ""
    extras: list[str] = []
    dependency_groups: list[str] = []
    default_groups: list[str] = []
    packages: list[_Package] = []


def read_pylock(reading: Reading, path: str, wanted: Sequence[str]) -> None:
    toml = TomlFile(reading, path, is_lock=True)
    document = toml.as_struct(_Pylock, "a pylock.toml")
    if document.lock_version.partition(".")[0] != "1":
        problem = f"{toml.where(('lock-version',))} says pylock.toml version {document.lock_version[:20]}, not 1."
        raise UsageError(problem, "Give -r a requirements file that its tool exports.")
    offered = {}
    for name in (*document.extras, *document.dependency_groups):
        if name not in document.default_groups:
            offered[name] = [each.name for each in document.packages if f'"{name}"' in each.marker.replace("'", '"')]
    optional = {name for names in offered.values() for name in names}
    always = [package.name for package in document.packages if package.name not in optional]
    lock = Lock(
        path=path,
        python=document.requires_python,
        python_where=toml.where(("requires-python",)),
        packages=[_locked(package, toml, position) for position, package in enumerate(document.packages)],
        roots=[Edge(position) for position in range(len(document.packages))],
        extras=[*document.default_groups, *choose_extras(reading, path, always, offered, wanted)],
    )
    add_lock(reading, lock)


def _locked(package: _Package, toml: TomlFile, position: int) -> LockedPackage:
    where = toml.where(("packages", str(position), "name"))
    files = [*package.wheels, *filter(None, [package.sdist])]
    target = _target(package)
    if not target and not package.version:
        raise UsageError(f"{where} gives {package.name[:60]} neither a version nor a place.", "Lock it again.")
    # pip writes no index, so a wheel's address is all that tells a build of torch.
    folder = files[0].url.rpartition("/")[0] if files else ""
    is_pytorchs = torch_folder(folder) is not None and bool(variant_of_index(folder))
    return LockedPackage(
        name=package.name,
        version=package.version,
        where=where,
        index_url=package.index or (folder if is_pytorchs else ""),
        target=target,
        editable=bool(package.directory and package.directory.editable),
        files=[file.name or file.url or file.path for file in files],
        hashes=[f"sha256:{file.hashes.get('sha256', '')}" for file in files],
        marker=package.marker,
    )


def _target(package: _Package) -> str:
    vcs, directory, archive = package.vcs, package.directory, package.archive
    if vcs:
        return git_address(vcs.url or vcs.path, vcs.commit_id, vcs.subdirectory, system=vcs.type)
    if directory:
        return f"{directory.path or '.'}/{directory.subdirectory}".rstrip("/")
    if archive and archive.url and archive.subdirectory:
        return f"{archive.url}#subdirectory={archive.subdirectory}"
    return archive.url or archive.path if archive else ""
