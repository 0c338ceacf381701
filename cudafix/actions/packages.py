"""Actions that change packages. Each is carried out by an adapter in execution/managers/."""

import re
import shlex
from collections.abc import Callable
from typing import ClassVar, Literal

from msgspec import field
from msgspec.structs import replace

from cudafix.actions.base import Action, Command, Executor, Undo, inside
from cudafix.actions.pip_arguments import format_flags, location_lines, option_flags, write_commands
from cudafix.model.package_managers import MANAGERS, ManagerName, with_folder
from cudafix.model.requirements import PipOptions, StepScope, name_of

Verb = Literal["install", "reinstall", "remove"]

NVIDIA = "https://developer.download.nvidia.com"
TORCH_INDEX = "https://download.pytorch.org/whl"


def index_of(name: str, version: str, index: str = TORCH_INDEX) -> str:
    """Return PyTorch's index for a labelled build such as 2.7.1+cu126, which is only there. Otherwise ""."""
    label = version.partition("+")[2]
    if name.startswith("torch") and label.startswith(("cu", "cpu", "rocm")):
        return f"{index}/{label}"
    return ""


class PackageAction(Action, frozen=True, kw_only=True):
    undo: ClassVar[Undo] = "best-effort"

    may_remove: tuple[str, ...] = ()  # besides those that a removal names; if any other would go, the step stops
    offline: str = ""  # a folder of downloads to use in place of the network

    def download_commands(self, folder: str) -> list[Command]:
        """Return the commands that fill `folder` for `offline`, on a similar machine that has a network."""
        return []

    def apply(self, executor: Executor) -> None:
        executor.transact(self)


class PythonPackages(PackageAction, frozen=True):
    undo = "exact"

    verb: Verb
    requirements: tuple[str, ...]
    python: str
    installer: Literal["pip", "uv"] = "pip"
    index_url: str = ""
    options: PipOptions = field(default_factory=PipOptions)
    scope: StepScope = field(default_factory=StepScope)  # filled in just before a run
    is_resolved: bool = False  # the plan's steps pin every package, so the installer adds none
    torch_page: str = ""  # where the labelled torch among the requirements is, if the rest is from PyPI

    def tool(self, verb: str) -> Command:
        """Return the start of one of the installer's commands, such as `python -m pip install`."""
        if self.installer == "uv":
            return ["uv", "pip", verb, "--python", self.python]
        return [self.python, "-m", "pip", verb]

    @property
    def source(self) -> Command:
        """The options that say where packages come from. With no index named, the user's own settings decide."""
        if self.offline:
            return ["--no-index", "--find-links", self.offline]
        if self.options.no_index:
            return ["--no-index"]
        if not self.index_url:
            holds_torch = any(name_of(line) == "torch" for line in self.requirements)
            return ["--find-links", self.torch_page] if self.torch_page and holds_torch else []
        # To uv, --index-url ranks below any index in the user's settings, and the first that has a name wins.
        return ["--index" if self.installer == "uv" else "--index-url", self.index_url]

    @property
    def manner(self) -> Command:
        if self.verb == "reinstall":
            return ["--force-reinstall", "--no-deps"]
        return ["--no-deps"] if self.is_resolved or self.options.no_deps else []

    def commands(self, root: str) -> list[Command]:
        if self.verb == "remove":
            confirmation = ["--yes"] if self.installer == "pip" else []
            return [inside(root, [*self.tool("uninstall"), *confirmation, *self.requirements])]
        writing: list[Command] = []

        def write(name: str, lines: list[str]) -> str:
            writing.extend(write_commands(self.python, self.file_named(name), lines))
            return self.file_named(name)

        install = [*self.tool("install"), *self.manner, *self.arguments(write)]
        files_index = self.options.index_url
        # uv ranks a file's index below its own settings. A ${NAME} is expanded only in a file.
        if self.installer == "uv" and files_index and not self.offline and "${" not in files_index:
            install += ["--default-index", files_index]
        return [inside(root, command) for command in (*writing, install)]

    def arguments(self, write: Callable[[str, list[str]], str]) -> Command:
        """Return what to install and from where. `write` stores a named file's lines, and gives its path."""
        arguments = [*self.source, *option_flags(self.options, self.installer), *format_flags(self.options)]
        locations = [] if self.offline else location_lines(self.options)
        if locations or self.options.constraints:
            arguments += ["-c", write("constraints", [*locations, *self.options.constraints])]
        if self.options.require_hashes:
            return [*arguments, "-r", write("requirements", list(self.options.locked))]
        return [*arguments, *self.requirements]

    def narrowed_to(self, requirements: tuple[str, ...]) -> "PythonPackages":
        """Return the same action for other requirements. Where hashes are required, each keeps its own."""
        lines_by_name: dict[str, list[str]] = {}
        for line in self.options.locked:
            lines_by_name.setdefault(name_of(line), []).append(line)
        locked = []
        for requirement in requirements:
            locked += lines_by_name.get(name_of(requirement), [requirement])
        options = replace(self.options, locked=tuple(locked)) if self.options.require_hashes else self.options
        return replace(self, requirements=requirements, options=options)

    def file_named(self, name: str) -> str:
        """Return where the commands for a person keep a file: beside the interpreter, where pip may write too."""
        return re.sub(r"[^/\\]+$", f"cudafix-{name}.txt", self.python)

    def preview(self) -> list[str]:
        """Show the command without the lines of a lock file, whose hashes would fill pages."""
        if not self.options.require_hashes or self.verb == "remove":
            return []
        files = f"{self.file_named('requirements')} stands for the file's {len(self.options.locked)} hashed lines"
        return [f"# {files}. `plan --format sh` writes it.", shlex.join(self.commands("/")[-1])]

    def download_commands(self, folder: str) -> list[Command]:
        if self.verb == "remove":
            return []
        writing: list[Command] = []

        def write(name: str, lines: list[str]) -> str:
            writing.extend(write_commands("python", f"cudafix-{name}.txt", lines))
            return f"cudafix-{name}.txt"

        arguments = replace(self, offline="", installer="pip").arguments(write)
        # A wheel that is built here has no listed hash, and --no-binary would refuse it.
        keeps_sources = self.options.require_hashes or self.options.no_binary
        fetch = ["download", "--dest"] if keeps_sources else ["wheel", "--wheel-dir"]
        no_deps = ["--no-deps"] if self.verb == "reinstall" or self.options.no_deps else []
        return [*writing, ["pip", *fetch, folder, *no_deps, *arguments]]


class CondaPackages(PackageAction, frozen=True):
    undo = "exact"

    verb: Verb | Literal["create"]
    specs: tuple[str, ...]
    prefix: str
    tool: str = "conda"
    channels: tuple[str, ...] = ()  # those that a project's file names

    @property
    def channels_in_order(self) -> list[str]:
        """conda-forge is always among them, since the plan's own packages are from there."""
        return list(dict.fromkeys((*self.channels, "conda-forge")))

    @property
    def channel_options(self) -> Command:
        options = ["--override-channels"]
        for channel in self.channels_in_order:
            options += ["--channel", channel]
        return options

    def command(self, *options: str) -> Command:
        if self.verb == "remove":  # --force: these and no others
            return [self.tool, "remove", "--force", "--yes", "--prefix", self.prefix, *options, *self.specs]
        verb = ["install", "--force-reinstall"] if self.verb == "reinstall" else [self.verb]
        command = [self.tool, *verb, "--yes", "--prefix", self.prefix]
        command += self.channel_options
        if self.offline:
            command = ["env", f"CONDA_PKGS_DIRS={self.offline}", *command, "--offline"]
        return [*command, *options, *self.specs]

    def commands(self, root: str) -> list[Command]:
        return [inside(root, self.command())]

    def download_commands(self, folder: str) -> list[Command]:
        if self.verb == "remove":
            return []
        download = replace(self, verb="create", prefix=f"{folder}/unused", offline="").command("--download-only")
        return [["env", f"CONDA_PKGS_DIRS={folder}", *download]]


class SystemPackages(PackageAction, frozen=True):
    verb: Verb
    names: tuple[str, ...]
    manager: ManagerName
    driver: str = ""  # the branch, or the exact version, that its driver packages must have; otherwise it stops
    last_branch: int = 0  # that supports every GPU, if known
    from_nvidia: bool = False  # it installs the driver of NVIDIA's repository
    without_recommends: bool = False  # for apt, whose recommended packages would bring a desktop's parts
    keeps_driver: bool = False  # it stops if the package manager would add or change a driver for it
    is_superseded: bool = False  # it removes what an earlier step replaces, so it cannot be simulated before that

    @property
    def executable(self) -> bool:
        return MANAGERS[self.manager].executable

    @property
    def refresh_command(self) -> Command:
        """The command that has to fetch the package lists before this action. Empty if none has to."""
        if self.verb == "remove" or self.offline:
            return []
        return MANAGERS[self.manager].refresh.split()

    def command(self, *options: str) -> Command:
        manager = MANAGERS[self.manager]
        verb = {"install": manager.install, "reinstall": manager.reinstall, "remove": manager.remove}[self.verb].split()
        if self.offline and manager.offline and self.verb != "remove":
            verb += with_folder(manager.offline.install_options, self.offline)
        if self.without_recommends:
            verb.append("--no-install-recommends")
        return [*verb, *options, *self.names]

    def commands(self, root: str) -> list[Command]:
        return [inside(root, self.command())]

    def download_commands(self, folder: str) -> list[Command]:
        offline = MANAGERS[self.manager].offline
        if self.verb == "remove" or offline is None:
            return []
        online = replace(self, offline="")
        commands = [
            with_folder(offline.before_download, folder),
            online.command(*with_folder(offline.download_options, folder)),
            with_folder(offline.after_download, folder),
        ]
        return [command for command in commands if command]


class RestorePackages(Action, frozen=True):
    """Undo a change of the system's packages, and in journals of release 0.1.0 of an environment's too.

    It acts in the same place as `like`. An empty version means not installed.
    """

    like: PythonPackages | CondaPackages | SystemPackages
    former: dict[str, str]
    left: dict[str, str] | None = None  # as the run left them; None if it was cut short
    origins: dict[str, str] = field(default_factory=dict)  # what its adapter must know of one besides its version
    beside: tuple[str, ...] | None = None  # the environment's other packages at the time

    def apply(self, executor: Executor) -> None:
        executor.transact(self)
