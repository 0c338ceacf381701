"""Follow a Dockerfile's stages: their images, variables, copied files and commands."""

import json
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

from cudafix.model.errors import UsageError
from cudafix.projects import limits
from cudafix.projects.docker_syntax import Instruction, Word, expanded, instructions
from cudafix.projects.reading import Reading, place

# Where another stage's Python packages are, if they are what is copied from it.
_PACKAGES = re.compile(r"-packages|venv|conda|wheel|\.whl|\.local|\.pixi|/envs?\b|^/(install|app|opt|usr(/local)?)?/?$")
_BEFORE_A_COMMAND = ("sudo", "env", "time", "exec", "if", "then", "else", "elif", "do", "{", "!")
_SHELLS = ("sh", "bash")
_INDEX_VARIABLES = (
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_TORCH_BACKEND",
)


class Argument(NamedTuple):
    text: str
    where: str


class Copy(NamedTuple):
    source: str  # in the build's context
    destination: str  # absolute. It ends in a slash if it is a folder to copy into


class Command(NamedTuple):
    words: list[Argument]
    folder: str  # the working folder
    variables: dict[str, str]  # pip's and uv's
    copies: list[Copy]  # the stage's list
    is_conditional: bool


@dataclass
class Stage:
    image: Argument  # the outside image that it descends from
    variables: dict[str, str] = field(default_factory=dict)
    folder: str = "/"
    copies: list[Copy] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    suppliers: list["Stage"] = field(default_factory=list)  # its parent, and those whose packages it copies

    def lineage(self) -> list["Stage"]:
        """Return the stages that its packages come from, and itself."""
        found = {id(self): self}
        waiting = [self]
        while waiting:
            for stage in waiting.pop().suppliers:
                if id(stage) not in found:
                    found[id(stage)] = stage
                    waiting.append(stage)
        return list(found.values())


def stages_of(reading: Reading, path: str) -> list[Stage]:
    builder = _Builder(reading, path)
    for instruction in instructions(path, reading.files.text(path)):
        builder.follow(instruction)
    if not builder.stages:
        raise UsageError(f"{path} is a Dockerfile with no FROM.", "Add its base image.")
    return builder.stages


class _Builder:
    def __init__(self, reading: Reading, path: str) -> None:
        self._reading, self._path = reading, path
        self._arguments: dict[str, str] = {}  # those before the first stage
        self._named: dict[str, Stage] = {}
        self.stages: list[Stage] = []

    def follow(self, instruction: Instruction) -> None:
        where = place(self._path, instruction.number)
        self._reading.count_entry(where)
        keyword = instruction.keyword
        words = [word for command in _in_shell_form(instruction).commands() for word in command]
        if keyword == "FROM":
            self._start_stage(self._texts(words, self._arguments), where)
        elif keyword == "ARG":
            self._declare(words)
        elif not self.stages:
            raise UsageError(f"{where} comes before the Dockerfile's first FROM.", "Only ARG may.")
        elif keyword == "ENV":
            self._set(self._texts(words, self.stages[-1].variables))
        elif keyword == "WORKDIR":
            stage = self.stages[-1]
            stage.folder = _absolute(stage.folder, " ".join(self._texts(words, stage.variables)))
        elif keyword in ("COPY", "ADD"):
            self._copy(self._texts(words, self.stages[-1].variables))
        elif keyword == "RUN":
            self._run(_in_shell_form(instruction).commands(), self.stages[-1].folder, dict(self.stages[-1].variables))

    def _texts(self, words: list[Word], variables: dict[str, str]) -> list[str]:
        return [expanded(word.raw, variables, place(self._path, word.number)) for word in words]

    def _start_stage(self, words: list[str], where: str) -> None:
        words = [word for word in words if not word.startswith("--")]
        if not words:
            raise UsageError(f"{where} has a FROM with no image.", "Name one, or give its ARG a value.")
        if len(self.stages) >= limits.MOST_STAGES:
            raise limits.too_much(f"{where} makes more than {limits.MOST_STAGES} stages")
        parent = self._named.get(words[0].lower())
        stage = Stage(Argument(words[0], where))
        if parent:
            stage = Stage(parent.image, dict(parent.variables), parent.folder, list(parent.copies), suppliers=[parent])
        self._named[str(len(self.stages))] = stage
        if len(words) == 3:
            self._named[words[2].lower()] = stage
        self.stages.append(stage)

    def _declare(self, words: list[Word]) -> None:
        variables = self.stages[-1].variables if self.stages else self._arguments
        for text in self._texts(words, variables):
            name, has_value, value = text.partition("=")
            if has_value:
                variables[name] = value
            elif name in self._arguments:
                variables[name] = self._arguments[name]

    def _set(self, words: list[str]) -> None:
        if words and "=" not in words[0]:  # the older form, ENV NAME VALUE
            words = [f"{words[0]}={' '.join(words[1:])}"]
        self.stages[-1].variables.update(word.partition("=")[::2] for word in words)

    def _copy(self, words: list[str]) -> None:
        stage = self.stages[-1]
        origins = [word.removeprefix("--from=").lower() for word in words if word.startswith("--from=")]
        *sources, destination = [word for word in words if not word.startswith("--")] or ["."]
        if origins:
            if origins[0] in self._named and any(map(_PACKAGES.search, sources)):
                stage.suppliers.append(self._named[origins[0]])
            return
        is_folder = len(sources) > 1 or destination.endswith(("/", "."))
        destination = _absolute(stage.folder, destination)
        stage.copies += [
            Copy(source, destination.rstrip("/") + "/" if is_folder else destination) for source in sources
        ]

    def _mount(self, option: str) -> None:
        """Count a bind mount as a copy."""
        stage = self.stages[-1]
        settings = dict(each.partition("=")[::2] for each in option.removeprefix("--mount=").split(","))
        target = settings.get("target") or settings.get("dst") or settings.get("destination")
        if settings.get("from", "").lower() in self._named:
            stage.suppliers.append(self._named[settings["from"].lower()])
        elif target and settings.get("type", "bind") == "bind":
            source = settings.get("source") or settings.get("src", ".")
            stage.copies.append(Copy(source, _absolute(stage.folder, target)))

    def _run(self, commands: list[list[Word]], folder: str, variables: dict[str, str], depth: int = 0) -> None:
        stage = self.stages[-1]
        conditions = 0
        for command in commands:
            conditions += (command[0].raw in ("if", "case")) - (command[0].raw in ("fi", "esac"))
            words, assigned = self._program_and_variables(self._arguments_of(command, variables))
            texts = [word.text for word in words]
            if not texts or texts[0] == "export":
                variables |= assigned | dict(text.partition("=")[::2] for text in texts[1:] if "=" in text)
            elif texts[0] in ("cd", "pushd"):
                folder = _absolute(folder, "".join(texts[1:2]))
            elif posixpath.basename(texts[0]) in _SHELLS and texts[1:2] in (["-c"], ["-lc"]) and depth < 2:
                script = Instruction("RUN", "".join(texts[2:3]), command[0].number, [0], [command[0].number])
                self._run(script.commands(), folder, variables | assigned, depth + 1)
            else:
                self._reading.count_entry(words[0].where)
                settings = {name: assigned.get(name) or variables.get(name, "") for name in _INDEX_VARIABLES}
                stage.commands.append(Command(words, folder, settings, stage.copies, conditions > 0))

    def _arguments_of(self, command: list[Word], variables: dict[str, str]) -> list[Argument]:
        arguments = []
        for word in command:
            where = place(self._path, word.number)
            text = expanded(word.raw, variables, where)
            is_split = word.raw.startswith("$") and "$(" not in text
            arguments += [Argument(part, where) for part in (text.split() if is_split else [text])]
        return arguments

    def _program_and_variables(self, words: list[Argument]) -> tuple[list[Argument], dict[str, str]]:
        """Return a command from its program on, and the variables that are set before that."""
        assigned = {}
        for position, word in enumerate(words):
            if word.text.startswith("--mount="):
                self._mount(word.text)
            elif re.match(r"\w+=", word.text):
                name, _, value = word.text.partition("=")
                assigned[name] = value
            elif word.text not in _BEFORE_A_COMMAND and not word.text.startswith("-"):
                return words[position:], assigned
        return [], assigned


def _in_shell_form(instruction: Instruction) -> Instruction:
    """Rewrite the form ["pip", "install", "torch"] as the shell's words."""
    try:
        words = json.loads(instruction.text) if re.match(r'\[ *"[^\[]', instruction.text) else None
    except (ValueError, RecursionError):
        return instruction
    if not isinstance(words, list):
        return instruction
    return Instruction(instruction.keyword, shlex.join(map(str, words)), instruction.number, [0], [instruction.number])


def _absolute(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))[: limits.LONGEST_PATH]
