"""Which packages of a request have to be built, and which of those are built already."""

import glob
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec import Struct, field

from cudafix.actions.building import BUILD_RECORD, BuiltFor
from cudafix.model.errors import Unknown
from cudafix.model.requirements import normalised
from cudafix.planning.builds.recipes import source_only_names
from cudafix.planning.own_indexes import own_indexes
from cudafix.projects.builds import BuildSystem, build_system
from cudafix.projects.contents import Source
from cudafix.projects.project import Project
from cudafix.rules.context import CheckContext
from cudafix.solver.request import applies
from cudafix.solver.target import Target


class Wanted(Struct, frozen=True, kw_only=True):
    """A package to build: from an index by its name, or else from `source`."""

    name: str  # may be empty for a source
    requirement: str
    version: str = ""
    extras: tuple[str, ...] = ()
    index_url: str = ""  # the one that the project ties it to
    source: Source | None = None
    system: BuildSystem = field(default_factory=BuildSystem)

    @property
    def is_compiled(self) -> bool:
        """Whether it is built with nvcc, in the environment itself. The installer builds any other in its usual way."""
        return not self.is_wheel and (self.system.needs_torch or self.name in source_only_names())

    @property
    def is_wheel(self) -> bool:
        return self.source is not None and self.source.is_wheel

    @property
    def title(self) -> str:
        return self.source.written if self.source else f"{self.name} {self.version}".strip()


def wanted_builds(
    project: Project, sources: Mapping[Source, BuildSystem], stack: Mapping[str, str], target: Target
) -> list[Wanted]:
    """Return the named packages, and then the sources, which may need them."""
    python = stack["python"]
    from_sources = {source.name for source in project.sources if applies(source.marker, target, python)}
    specs = [spec for spec in project.specs if applies(spec.marker, target, python)]
    wanted = []
    for name in dict.fromkeys([*(spec.name for spec in specs), *stack]):
        if name not in source_only_names() - from_sources:
            continue
        own = [spec for spec in specs if spec.name == name]
        version = stack.get(name, "")
        bounds = f"=={version}" if version else ",".join(spec.versions for spec in own if spec.versions)
        extras = tuple(sorted({extra for spec in own for extra in spec.extras}))
        index = own_indexes(project, target).get(name, "")
        wanted.append(Wanted(name=name, requirement=name + bounds, version=version, extras=extras, index_url=index))
    for source, system in sources.items():
        if applies(source.marker, target, python):
            requirement, extras = source.requirement, source.extras
            wanted.append(
                Wanted(name=source.name, requirement=requirement, extras=extras, source=source, system=system)
            )
    return wanted


def metadata_folder(context: CheckContext, wanted: Wanted) -> str:
    """Return the .dist-info of the installed package that has this name, or that came from this source."""
    with suppress(Unknown):
        for folder in _metadata_folders(context):
            if wanted.source:
                is_it = _is_from(_read_json(context, f"{folder}/direct_url.json"), wanted.source)
            else:
                is_it = normalised(folder.rpartition("/")[2].partition("-")[0]) == wanted.name
            if is_it:
                return folder
    return ""


def recorded_build(context: CheckContext, folder: str) -> BuiltFor | None:
    """Return what cudafix built an installed package for. None if it was installed in another way."""
    with suppress(Unknown, msgspec.ValidationError):
        record = _read_json(context, f"{folder}/{BUILD_RECORD}")
        if record:
            return msgspec.convert(record, BuiltFor)
    return None


def from_its_own_source(context: CheckContext, name: str) -> Wanted | None:
    """Return the build of an installed package from the folder or the commit that it came from. None without one."""
    folder = metadata_folder(context, Wanted(name=name, requirement=name))
    with suppress(Unknown, KeyError, TypeError, AttributeError):  # no record of PEP 610, or a damaged one
        record = _read_json(context, f"{folder}/direct_url.json") if folder else {}
        source = _recorded_source(record, name)
        system = BuildSystem(is_read=False)
        if source.folder:
            texts = [context.files.text(f"{source.folder}/{file}") for file in ("setup.py", "pyproject.toml")]
            if texts == [None, None]:
                return None
            system = build_system(texts[0] or "", texts[1] or "")
        return Wanted(name=name, requirement=source.requirement, source=source, system=system)
    return None


def _recorded_source(record: Mapping[str, Any], name: str) -> Source:
    """Raises KeyError for a wheel or an archive."""
    address, part = record["url"], record.get("subdirectory", "")
    if "dir_info" in record:
        folder = posixpath.join(unquote(urlsplit(address).path), part).rstrip("/")
        editable = bool(record["dir_info"].get("editable"))
        return Source(address=address, written=folder, where="", name=name, editable=editable, folder=folder)
    repository = record["vcs_info"]
    address = f"{repository['vcs']}+{address}@{repository['commit_id']}" + (f"#subdirectory={part}" if part else "")
    return Source(address=address, written=address, where="", name=name)


def _metadata_folders(context: CheckContext) -> Iterator[str]:
    python = context.snapshot.python.value
    for site in python.site_folders if python else ():
        yield from context.files.glob(f"{glob.escape(site)}/*.dist-info")


def _read_json(context: CheckContext, path: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(context.files.text(path) or "{}", type=dict[str, Any])
    except (ValueError, msgspec.DecodeError):
        return {}


def _is_from(direct_url: Mapping[str, Any], source: Source) -> bool:
    """Tell whether the record of PEP 610 names this source."""
    try:
        recorded = str(direct_url["url"]).rstrip("/")
        repository = direct_url.get("vcs_info")
        if repository:
            revision = repository.get("requested_revision")
            recorded = f"{repository['vcs']}+{recorded}" + (f"@{revision}" if revision else "")
        is_editable = bool(direct_url.get("dir_info", {}).get("editable"))
    except (KeyError, AttributeError, TypeError):
        return False
    address, _, fragment = source.address.partition("#")
    is_same_part = direct_url.get("subdirectory", "") == fragment.partition("subdirectory=")[2].partition("&")[0]
    is_same_manner = not source.folder or is_editable == source.editable
    return recorded == address.rstrip("/") and is_same_part and is_same_manner
