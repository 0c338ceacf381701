"""Actions that fetch, change and build a Caffe tree. execution/building/ carries out those that run programs."""

import posixpath
import re
import shlex

from cudafix.actions.base import Action, Command, Executor, inside, outside
from cudafix.actions.build_settings import BuildSettings
from cudafix.model.errors import StepFailed


class TreeAction(Action, frozen=True):
    """A step that runs programs in a source tree, as the tree's owner."""

    folder: str

    def apply(self, executor: Executor) -> None:
        executor.transact(self)


class FetchSource(TreeAction, frozen=True):
    """Check out one commit into a new folder."""

    address: str
    commit: str
    tree: str  # git's hash of the commit's files. A mirror that was made from an archive has them under another commit
    git: str = "git"  # the program

    def git_arguments(self) -> tuple[Command, Command, Command]:
        """Return git's arguments that fetch the commit, that fetch the mirror's head instead, and that check out."""
        fetch = ["fetch", "--depth=1", "--no-tags", "--", self.address]
        checkout = ["-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", "FETCH_HEAD"]
        return [*fetch, self.commit], [*fetch, "HEAD"], checkout

    def commands(self, root: str) -> list[Command]:
        git = f'{shlex.quote(self.git)} -C "$0"'
        fetch, fetch_head, checkout = (f"{git} {shlex.join(words)}" for words in self.git_arguments())
        script = (
            f'[ ! -e "$0/Makefile" ] || exit 0; mkdir -p "$0" && {git} init --quiet && {{ {fetch} || {fetch_head}; }}'
            f' && [ "$({git} rev-parse "FETCH_HEAD^{{tree}}")" = {self.tree} ] && {checkout}'
        )
        return [inside(root, ["sh", "-c", script, self.folder])]

    def preview(self) -> list[str]:
        return [shlex.join(["git", "fetch", "--depth=1", self.address, self.commit])]


class RemoveSource(TreeAction, frozen=True):
    """Undo a fetch: delete the files that it checked out, unless they have been changed."""

    tree: str
    git: str = "git"


class EditSource(Action, frozen=True):
    """Replace pieces of lines in a file, which may not exist until earlier steps have run."""

    path: str
    replacements: tuple[tuple[str, str], ...]  # the old text and the new

    def commands(self, root: str) -> list[Command]:
        command = ["sed", "-i"]
        for old, new in self.replacements:
            pattern, replacement = re.sub(r"[][\\/.*^$]", r"\\\g<0>", old), re.sub(r"[\\/&]", r"\\\g<0>", new)
            command += ["-e", f"s/{pattern}/{replacement}/g"]
        return [[*command, outside(root, self.path)]]

    def preview(self) -> list[str]:
        return [line for old, new in self.replacements for line in (f"- {old}", f"+ {new}")]

    def apply(self, executor: Executor) -> None:
        file = executor.read(self.path)
        if not file.entry:
            raise StepFailed(f"there is no {self.path}")
        text = file.text
        for old, new in self.replacements:
            text = text.replace(old, new)
        if text != file.text:
            executor.write(file.path, file.entry, text.encode(errors="surrogateescape"))


class BuildCaffe(TreeAction, frozen=True, kw_only=True):
    """Build the library and the tools with make, from clean. The former build is kept aside for undo."""

    settings: BuildSettings
    with_python: bool = False
    environment: str = ""  # the prefix of a Python that must be able to import the result

    def build_commands(self) -> list[Command]:
        """Return the commands in their order. The last one compiles."""
        make = ["make", "-C", self.folder]
        # The Makefile does not know that the CUDA sources include protoc's header.
        return [[*make, "proto"], [*make, "tools", *(["pycaffe"] if self.with_python else [])]]

    def commands(self, root: str) -> list[Command]:
        script = " && ".join(map(shlex.join, self._from_clean()))
        return [inside(root, command) for command in self.settings.commands(["sh", "-c", script])]

    def _from_clean(self) -> list[Command]:
        return [["make", "-C", self.folder, "clean"], *self.build_commands()]

    def preview(self) -> list[str]:
        jobs = f"MAX_JOBS: one for each core and {self.settings.job_mib / 1024:g} GiB of free memory"
        return [jobs, *map(shlex.join, self.build_commands())]


class BuildCaffeWithCmake(BuildCaffe, frozen=True, kw_only=True):
    """Build in a folder that CMake has configured. Undo restores its cache, and leaves the binaries."""

    undo = "best-effort"

    build_folder: str
    definitions: tuple[str, ...] = ()  # such as "BLAS=Open"

    def build_commands(self) -> list[Command]:
        # CMake 4 refuses the minimum version that Caffe declares.
        options = [f"-D{definition}" for definition in ("CMAKE_POLICY_VERSION_MINIMUM=3.5", *self.definitions)]
        return [["cmake", *options, self.build_folder], ["cmake", "--build", self.build_folder]]

    def _from_clean(self) -> list[Command]:
        return self.build_commands()  # CMake compiles again what its settings change


class RestoreBuild(TreeAction, frozen=True):
    """Undo a build by make: delete its outputs, and bring back those that were kept aside."""

    outputs: tuple[str, ...]  # within the tree
    kept: str  # the name of the folder that holds the former ones
    new_folders: tuple[str, ...] = ()  # that make adds and leaves empty, the deepest first


class LinkCaffe(Action, frozen=True):
    """Put a tree's programs and its Python package into an environment."""

    prefix: str
    python: str  # "3.11"
    programs: tuple[tuple[str, str], ...]  # the name in bin/, and the built file
    package_folder: str  # which holds caffe/

    @property
    def path_file(self) -> str:
        return f"{self.prefix}/lib/python{self.python}/site-packages/caffe.pth"

    def commands(self, root: str) -> list[Command]:
        # A plan for another machine has relative paths.
        commands = [["ln", "-sfnr", target, f"{self.prefix}/bin/{name}"] for name, target in self.programs]
        commands.append(["sh", "-c", 'realpath "$0" >"$1"', self.package_folder, self.path_file])
        return [inside(root, command) for command in commands]

    def preview(self) -> list[str]:
        names = ", ".join(name for name, _ in self.programs)
        return [f"+ symlinks in {self.prefix}/bin: {names}", f"+ {self.path_file}: {self.package_folder}"]

    def apply(self, executor: Executor) -> None:
        file = executor.read(self.path_file)
        line = f"{self.package_folder}\n"
        if file.text != line:
            executor.write(file.path, file.entry, line.encode(errors="surrogateescape"))
        for name, target in self.programs:
            path, entry = executor.locate(posixpath.join(self.prefix, "bin", name))
            if not entry or entry.target != target:
                executor.set_link(path, entry, target)


CaffeAction = FetchSource | RemoveSource | EditSource | BuildCaffe | BuildCaffeWithCmake | RestoreBuild | LinkCaffe
