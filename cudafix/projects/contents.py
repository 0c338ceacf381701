"""What a project's files hold, as it is written and whatever their format."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct
from packaging.requirements import Requirement

from cudafix.model.errors import UsageError
from cudafix.model.requirements import normalised
from cudafix.projects.options import InstallerOptions
from cudafix.projects.specs import Spec

# A lock file and a Dockerfile have chosen their builds, so they are judged. For requirements, the plan chooses.
Kind = Literal["requirements", "lock", "dockerfile"]


class Line(NamedTuple):
    """A requirement that an index serves."""

    requirement: Requirement
    hashes: tuple[str, ...]
    where: str  # "Line 3 of requirements.txt"
    index_url: str = ""  # the index that the file ties this one package to
    is_locked: bool = False  # it is from a lock file, so it may be there only as another's dependency
    is_tied: bool = False  # it must come from `index_url`, which is neither PyPI nor PyTorch's

    @property
    def name(self) -> str:
        return normalised(self.requirement.name)

    @property
    def marker(self) -> str:
        return str(self.requirement.marker or "")

    @property
    def pinned_version(self) -> str:
        """The one version that it names, or nothing."""
        exact = (clause.version for clause in self.requirement.specifier if clause.operator in ("==", "==="))
        return next((version for version in exact if not version.endswith("*")), "")

    @property
    def text(self) -> str:
        return " ".join([str(self.requirement), *(f"--hash={digest}" for digest in self.hashes)])

    def in_any_version(self) -> "Line":
        """Return the line with only its name, its marker and its index."""
        return self._replace(requirement=Requirement(f"{self.name};{self.marker}" if self.marker else self.name))


class Source(Struct, frozen=True, kw_only=True):
    """A package that comes from a path, a repository or the address of an archive, and not from an index."""

    address: str  # always a URL, and without its password: file:///src/kernels, git+https://host/repo@v1
    written: str  # for messages: as the file has it, without its password
    where: str
    name: str = ""  # normalised. Empty if only a build would tell
    version: str = ""  # of a wheel, with its label
    extras: tuple[str, ...] = ()
    marker: str = ""
    editable: bool = False
    folder: str = ""  # the absolute path of a local folder, as the installer sees it

    @property
    def is_wheel(self) -> bool:
        return bool(self.version)

    @property
    def requirement(self) -> str:
        """The argument that pip and uv take for it, after -e if it is editable. It leaves out the marker."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        if self.folder:
            return self.folder + extras
        if self.name:
            return f"{self.name}{extras} @ {self.address}"
        return self.address


class Origin(NamedTuple):
    """A spec, and the line that it comes from."""

    spec: Spec
    where: str


class CondaEnvironment(Struct, frozen=True):
    """What conda has to install. Python and the frameworks are not here, as the plan chooses those."""

    specs: tuple[str, ...] = ()  # conda's match specs
    channels: tuple[str, ...] = ()
    markers: dict[str, str] = {}  # of the specs that are only for some platforms


class BaseImage(Struct, frozen=True):
    """A Dockerfile's base image that holds CUDA."""

    name: str
    cuda: str
    where: str
    has_nvcc: bool = False
    has_libraries: bool = True


@dataclass
class Contents:
    options: InstallerOptions
    kind: Kind = "requirements"
    requirements: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    specs: list[Origin] = field(default_factory=list)  # those that are not pip's: conda's, an image's, a wheel's
    index_build: Origin | None = None  # the build of torch that an index after a requirement selects
    conda: CondaEnvironment | None = None
    images: list[BaseImage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)  # sentences on what a Dockerfile installs unseen
    unsettled: dict[str, str] = field(default_factory=dict)  # the packages that one of those may replace, with it
    obstacle: UsageError | None = None  # why no GPU package was found, in case none is
