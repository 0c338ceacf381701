"""Actions that make a Python environment, extend its activation scripts, or remove one that cudafix made."""

import posixpath
from typing import Literal

from cudafix.actions.activation import with_edits
from cudafix.actions.base import Action, Command, Executor, inside, outside
from cudafix.model.activation import RECORD, VariableEdit, activation_paths


class CreateVenv(Action, frozen=True):
    prefix: str
    base: tuple[str, ...]  # the interpreter that makes it; or, for uv, the version
    tool: Literal["venv", "uv"] = "venv"
    is_base_coming: bool = False  # an earlier step installs that interpreter

    def commands(self, root: str) -> list[Command]:
        if self.tool == "uv":
            return [inside(root, ["uv", "venv", "--python", *self.base, self.prefix])]
        return [inside(root, [*self.base, "-m", "venv", self.prefix])]

    def apply(self, executor: Executor) -> None:
        executor.transact(self)


class RemoveEnvironment(Action, frozen=True):
    """Undo the making of an environment. Only journals of release 0.1.0 hold this action."""

    prefix: str
    contents: tuple[str, ...] | None = None  # as the run left it; None if it was cut short
    until_ns: int = 0  # a file in it that is newer than this is not the run's
    foreign: tuple[str, ...] = ()  # what it gained between the run's stop and its resumption

    def apply(self, executor: Executor) -> None:
        executor.transact(self)


class ExtendActivation(Action, frozen=True):
    """Add to the marked block of an environment's scripts, which may not exist until earlier steps have run."""

    prefix: str
    layout: Literal["venv", "conda"]
    edits: tuple[VariableEdit, ...]

    def commands(self, root: str) -> list[Command]:
        append = 'grep -qsF ">>> cudafix" "$1" && grep -qF -- "$3" "$1" || printf "%s" "$2" >>"$1"'
        commands: list[Command] = []
        empty_scripts = dict.fromkeys(activation_paths(self.prefix, self.layout), "")
        for path, text in with_edits(empty_scripts, self.edits).items():
            text = self._anchored(text)
            # The edit's own record, or else the block's longest line, stands for it: a second run adds nothing.
            mark = max(text.splitlines(), key=lambda line: (line.startswith(RECORD), len(line)))
            if self.layout == "conda":
                commands.append(["mkdir", "-p", outside(root, posixpath.dirname(path))])
            commands.append(["sh", "-c", append, "sh", outside(root, path), text, mark])
        return commands

    def _anchored(self, block: str) -> str:
        """Replace a relative prefix, which would stop working after a cd, by its environment variable.

        Only a plan for another machine has one.
        """
        if self.prefix.startswith("/"):
            return block
        variable = '"$CONDA_PREFIX"' if self.layout == "conda" else '"$VIRTUAL_ENV"'
        lines = block.splitlines(keepends=True)
        return "".join(line if line.startswith("#") else line.replace(self.prefix, variable) for line in lines)

    def preview(self) -> list[str]:
        lines = []
        for edit in self.edits:
            for part in (*edit.prepend, *edit.append, edit.value):
                if part:
                    lines.append(f"+ {edit.name}: {part.replace(self.prefix, '<env>', 1)}")
        return lines

    def apply(self, executor: Executor) -> None:
        scripts = {path: executor.read(path) for path in activation_paths(self.prefix, self.layout)}
        edited = with_edits({path: script.text for path, script in scripts.items()}, self.edits)
        for path, text in edited.items():
            script = scripts[path]
            if text != script.text:
                executor.write(script.path, script.entry, text.encode(errors="surrogateescape"))
