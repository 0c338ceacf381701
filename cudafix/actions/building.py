"""The action that compiles a Python package in its environment, and installs it."""

import shlex
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from cudafix.actions.base import Command, inside
from cudafix.actions.build_settings import BuildSettings
from cudafix.actions.packages import PackageAction, PythonPackages

BUILD_RECORD = "cudafix_build.json"  # holds a BuiltFor, in the package's .dist-info


class BuiltFor(Struct, frozen=True, kw_only=True):
    """What a package was compiled against, by which a later plan tells that it need not be again."""

    torch: str = ""  # without its +label
    cuda: str = ""
    sms: tuple[int, ...] = ()


class BuildPackage(PackageAction, frozen=True, kw_only=True):
    """Build a wheel, with no cache. Only then install it, and what it requires."""

    undo = "exact"

    install: PythonPackages  # its one requirement is what is built: a name, a folder or an address
    settings: BuildSettings
    built_for: BuiltFor
    name: str = ""  # of a package from an index
    address: str = ""  # the URL of one from a folder, a repository or an archive
    folder: str = ""
    extras: tuple[str, ...] = ()
    editable: bool = False
    backend: str = ""  # of an editable folder, as its pyproject.toml names it
    backend_path: tuple[str, ...] = ()
    is_isolated: bool = False  # it needs nothing of the environment, and the installer gets its build's requirements
    is_by_hand: bool = False  # as on Windows, where a build needs Visual Studio's shell

    @property
    def executable(self) -> bool:
        return not self.is_by_hand

    @property
    def installing(self) -> PythonPackages:
        """The installer's part, with this action's folder of downloads."""
        return replace(self.install, offline=self.offline)

    @property
    def is_compiled(self) -> bool:
        return self.built_for != BuiltFor()

    @property
    def wheel_name(self) -> str:
        """The file's name, if the address is that of a wheel, which only has to be fetched."""
        name = unquote(urlsplit(self.address).path).rpartition("/")[2]
        return name if name.endswith(".whl") and not self.folder else ""

    @property
    def source_flags(self) -> Command:
        """The options with which pip and uv compile the source here, against the environment's own packages."""
        if self.is_isolated:
            return []
        from_source = ["--no-binary", self.name] if self.name else []
        return ["--no-build-isolation", *from_source]

    def installer_commands(self) -> list[Command]:
        """Return the installer's commands. The last one builds, and needs the settings."""
        *writing, command = self.installing.commands("/")
        if self.editable and self.install.requirements[0] in command:
            command.insert(command.index(self.install.requirements[0]), "-e")
        # The cache may hold a wheel that was built against another PyTorch.
        return [*writing, [*command, *self.source_flags, "--no-cache-dir"] if self.is_compiled else command]

    def commands(self, root: str) -> list[Command]:
        *writing, build = self.installer_commands()
        building = self.settings.commands(build) if self.is_compiled and self.executable else [build]
        return [inside(root, command) for command in (*writing, *building)]

    def preview(self) -> list[str]:
        if not self.is_compiled or self.is_by_hand:
            return []
        lines = [f"{name}={shlex.quote(value)}" for name, value in self.settings.all_variables.items()]
        lines.append(f"MAX_JOBS: one for each core and {self.settings.job_mib / 1024:g} GiB of free memory")
        return [*lines, shlex.join(self.installer_commands()[-1])]

    def download_commands(self, folder: str) -> list[Command]:
        if not self.name:
            return []
        return [["pip", "download", "--dest", folder, *self.source_flags, *self.install.requirements]]
