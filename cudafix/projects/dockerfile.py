"""Read a Dockerfile: its base image, and what pip, uv, Poetry and conda install in it."""

import posixpath
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from cudafix.frameworks.names import ALIASES, COMPANIONS
from cudafix.model.errors import UsageError
from cudafix.model.secrets import redact
from cudafix.model.versions import cuda_of_label
from cudafix.projects import limits
from cudafix.projects.conda import CondaPackages, read_export
from cudafix.projects.contents import Line, Origin
from cudafix.projects.docker_images import add_base_image
from cudafix.projects.docker_stages import Argument, Command, stages_of
from cudafix.projects.extras import split_extras
from cudafix.projects.installed import admits
from cudafix.projects.reading import PACKAGE_FILES, Reading, beside, parse_requirement
from cudafix.projects.requirements_txt import ADDRESS, RequirementLines
from cudafix.projects.specs import Spec
from cudafix.projects.torch_index import WITHOUT_CUDA, torch_folder, variant_of_index

ReadFile = Callable[[Reading, str, Sequence[str]], None]

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_CONDA_SHORT = {"-c": "--channel", "-f": "--file", "-n": "--name", "-p": "--prefix"}
_INDEXES = ("--index-url", "--extra-index-url", "--find-links", "--index", "--default-index", "--torch-backend")
_WITH_VALUE = re.compile(
    r"--(requirements?|constraints?|editable|(extra-|default-)?index(-url|-strategy)?|find-links|torch-backend|target"
    r"|prefix|root|src|python(-version)?|platform|abi|implementation|cache-dir|(default-)?timeout|retries|proxy|log"
    r"|(client-)?cert|trusted-host|(no|only)-binary|progress-bar|root-user-action|upgrade-strategy|exists-action"
    r"|use-(feature|deprecated)|config-settings?|(global|install|build)-option|link-mode|prerelease|overrides?|extras?"
    r"|group|with(out)?|only|exclude-newer|wheel-dir|resolution|[\w-]+-package|channel|file|name|solver|environment)"
    r"|-[tpCEw]"
)
_TOOL = re.compile(r"(?:^|/)(?:python[\d.]* (?:-\w )*-m )?(uv pip|pip|uv|poetry|pixi|conda|mamba|micromamba)[\d.]* ")
_OTHER_INSTALLER = re.compile(
    r"(pipenv|pdm|rye) (install|sync) |python[\d.]* setup\.py (\S+ )*(install|develop) |\$\S+ (-m pip |pip )?install "
    r"|((ba)?sh )?(install|setup)[\w-]*\.sh "
)
_CONTEXTS = (".", "..", "../..", "../../..")  # from the Dockerfile, where a build's context usually is


class _Call(NamedTuple):
    """A command of a package manager."""

    tool: str
    options: list[tuple[str, Argument]]
    operands: list[Argument]  # the verb comes first

    def values(self, *names: str) -> list[Argument]:
        return [value for name, value in self.options if name in names]


def read_dockerfile(reading: Reading, path: str, read_file: ReadFile) -> None:
    """Add what the last stage holds. `read_file` reads the files of other formats that its commands name."""
    if reading.is_in_dockerfile:
        raise UsageError(
            f"{path} is a Dockerfile, where a list of packages belongs.", "Correct the line that names it."
        )
    reading.is_in_dockerfile, reading.chooses_extras = True, False
    stages = stages_of(reading, path)
    reading.contents.kind = "dockerfile"
    add_base_image(reading, *stages[-1].image)
    lineage = set(map(id, stages[-1].lineage()))
    installs = _Installs(reading, path, read_file)
    for stage in stages:
        for command in stage.commands:
            call = _call_of(command)
            if call and id(stage) in lineage:
                installs.add(call, command)
            elif id(stage) in lineage and _OTHER_INSTALLER.match(_start_of(command.words)):
                where = command.words[0].where
                installs.add_unread(f"{where} installs with a tool or a script that cudafix does not follow.")
            elif call:
                reading.note(f"{command.words[0].where} is in a stage whose packages the image does not get.")
    reading.is_in_dockerfile, reading.chooses_extras = False, True
    reading.note(f"Of {path}, the base image and the Python and conda packages count, not its other commands.")


def _call_of(command: Command) -> _Call | None:
    """Parse a command if it is one that installs or removes packages."""
    words = command.words
    if [word.text for word in words[1:2]] == ["run"]:  # conda run -n NAME pip install
        words = next((words[start:] for start, word in enumerate(words) if re.match(r"pip|python", word.text)), [])
    found = _TOOL.match(_start_of(words))
    if not found:
        return None
    tool = "conda" if found[1] in ("mamba", "micromamba") else found[1].removeprefix("uv ")
    call = _parsed(tool, words[found[0].count(" ") :])
    verbs = [operand.text for operand in call.operands[:2]]
    if verbs[:1] == ["env"] and verbs[1:] in (["create"], ["update"]):
        return call._replace(operands=call.operands[1:])
    return call if verbs[:1] in (["install"], ["sync"], ["create"], ["uninstall"], ["wheel"], ["add"]) else None


def _start_of(words: list[Argument]) -> str:
    """Return a command's first words, without their folders."""
    return "".join(f"{posixpath.basename(word.text)} " for word in words[:6])


def _parsed(tool: str, words: list[Argument]) -> _Call:
    short = _CONDA_SHORT if tool == "conda" else _SHORT
    call = _Call(tool, [], [])
    rest = iter(words)
    for word in rest:
        if not word.text.startswith("-"):
            call.operands.append(word)
            continue
        name, _, value = word.text.partition("=")
        if word.text[:2] in short:
            name, value = short[word.text[:2]], word.text[2:].removeprefix("=")
        elif re.fullmatch(r"-[Uqv]+r", name):
            name = "--requirement"
        if not value and _WITH_VALUE.fullmatch(name):
            call.options.append((name, next(rest, word._replace(text=""))))
        else:
            call.options.append((name, word._replace(text=value)))
    return call


class _Installs:
    """Adds a Dockerfile's installs in their order, in which a later one replaces what an earlier one put there."""

    def __init__(self, reading: Reading, path: str, read_file: ReadFile) -> None:
        self._reading, self._path, self._read_file = reading, path, read_file
        self._contents = reading.contents
        self._first = len(self._contents.requirements)  # those before it are from other files
        self._lines = RequirementLines(reading, (path,))
        self._count = 0
        self._paths = 0

    def add(self, call: _Call, command: Command) -> None:
        where = command.words[0].where
        self._count += 1
        if self._count > limits.MOST_INSTALLS:
            raise limits.too_much(f"{where} makes more than {limits.MOST_INSTALLS} install commands")
        if command.is_conditional:
            self.add_unread(f"{where} installs under a condition, which only a build would settle.")
            return
        start = len(self._contents.requirements)
        if call.operands[0].text == "uninstall":
            self._remove({operand.text.lower() for operand in call.operands[1:]}, start)
            return
        if call.tool == "conda":
            self._add_conda(call, command)
        elif call.tool == "pip" or call.operands[0].text == "add":
            self._add_pip(call, command)
            self._add_indexes(call, command, start)
        else:
            self._add_managed(call, command)
        for line in self._contents.requirements[start:]:
            if line.pinned_version:  # that holds, whatever came before and whatever else the command names
                self._contents.unsettled.pop(_part_of(line), None)
        self._replace_earlier(start, upgrades=bool(call.values("-U", "--upgrade", "--force-reinstall")))

    def add_unread(self, sentence: str) -> None:
        """Note an install that cannot be read. It may replace any package that is there by then."""
        contents = self._contents
        contents.unjudged.append(sentence)
        for line in contents.requirements[self._first :]:
            contents.unsettled.setdefault(_part_of(line), sentence)
        for origin in contents.specs:
            contents.unsettled.setdefault(origin.spec.name, sentence)

    def _add_pip(self, call: _Call, command: Command) -> None:
        is_sync = call.operands[0].text == "sync"
        for name, value in call.options:
            if name in ("--pre", "--trusted-host") and "$" not in value.text:
                self._lines.add_option(name, value.text, value.where)
        files = [*call.values("--requirement", "--requirements"), *(call.operands[1:] if is_sync else ())]
        for path in filter(None, [self._copied(file, command) for file in files]):
            self._read_file(self._reading, path, ())
        for path in filter(None, [self._copied(file, command) for file in call.values("--constraint")]):
            RequirementLines(self._reading, (self._path, path), are_constraints=True).read_file()
        for package in call.values("--editable"):
            self._add_package(package, command, editable=True)
        for package in () if is_sync else call.operands[1:]:
            self._add_package(package, command, editable=False)

    def _add_package(self, package: Argument, command: Command, *, editable: bool) -> None:
        text, where = package
        self._reading.count_entry(where)
        if not self._is_known(package):
            return
        if not ADDRESS.match(text):
            requirement = parse_requirement(text, where)
            if requirement.name != "pip":
                self._reading.add_requirement(requirement, self._path, where)
        elif "://" in text:
            self._lines.add_address(text, where, editable=editable)
        else:
            target, extras = split_extras(text)
            path = self._copied(package._replace(text=target), command, is_package=True)
            if path:
                relative = posixpath.relpath(path, beside(self._path, "."))
                self._reading.add_source(relative, self._path, where, extras=extras, editable=editable, is_read=True)
                files = filter(self._reading.files.exists, (f"{path}/{name}" for name in PACKAGE_FILES))
                for file in list(files)[:1]:
                    self._read_file(self._reading, posixpath.normpath(file), extras)

    def _add_indexes(self, call: _Call, command: Command, start: int) -> None:
        """Tie the command's torch to its index for torch. Its other indexes join the plan's."""
        where = command.words[0].where
        given = [(name, value) for name, value in call.options if name in _INDEXES]
        for name, value in command.variables.items():
            option = "--torch-backend" if name == "UV_TORCH_BACKEND" else "--extra-index-url"
            given = [*((option, Argument(address, where)) for address in value.split()), *given]
        lines = self._contents.requirements
        for name, argument in filter(lambda pair: self._is_known(pair[1]), given):
            address = (
                f"https://download.pytorch.org/whl/{argument.text}" if name == "--torch-backend" else argument.text
            )
            variant = variant_of_index(address)
            for position in range(start, len(lines)):
                if lines[position].name in ("torch", *COMPANIONS) and (variant or torch_folder(address) is not None):
                    lines[position] = lines[position]._replace(index_url=redact(address), is_tied=False)
            had_torch = any(line.name == "torch" for line in lines[self._first : start])  # pip leaves that one
            if cuda_of_label(variant) and torch_folder(address) is not None and not had_torch:
                self._contents.index_build = Origin(Spec("torch", cuda=cuda_of_label(variant)), argument.where)
            if torch_folder(address) is not None or variant.startswith(WITHOUT_CUDA) or "://" not in address:
                continue
            if name == "--find-links":
                self._lines.add_option(name, address, argument.where)
            else:
                self._reading.add_index(address, self._path, argument.where)

    def _add_conda(self, call: _Call, command: Command) -> None:
        for path in filter(None, [self._copied(file, command) for file in call.values("--file")]):
            if path.endswith((".yml", ".yaml")):
                self._read_file(self._reading, path, ())
            else:
                read_export(self._reading, path)
        packages = CondaPackages(self._reading)
        for channel in filter(self._is_known, call.values("--channel")):
            packages.add_channel(*channel)
        for package in filter(self._is_known, call.operands[1:]):
            packages.add(package.text, self._path, package.where)
        packages.finish()

    def _add_managed(self, call: _Call, command: Command) -> None:
        """Read the files that `uv sync`, `poetry install` or `pixi install` would."""
        where = command.words[0].where
        names = ("pixi.toml" if call.tool == "pixi" else f"{call.tool}.lock", "pyproject.toml")
        path = next(filter(None, (self._in_context(name, command) for name in names)), "")
        if not path:
            self._copied(Argument(names[0], where), command)
            return
        values = call.values("--extra", "--extras", "-E", "--group", "--with", "--environment", "--editable")
        wanted = [name for value in filter(self._is_known, values) for name in value.text.replace(",", " ").split()]
        if call.values("--all-extras"):
            self.add_unread(f"{where} installs all extras, and the plan has only the main packages.")
        self._read_file(self._reading, path, wanted)

    def _is_known(self, argument: Argument) -> bool:
        """Whether an argument has its value. If only a build would give it one, say so."""
        if not re.search(r"[$`]", argument.text):
            return bool(argument.text)
        shown = redact(argument.text)[:60]
        self.add_unread(f"{argument.where} has {shown}, whose value only a build would give.")
        return False

    def _copied(self, argument: Argument, command: Command, *, is_package: bool = False) -> str:
        """Return the file outside the image that a path in it was copied from. If there is none, say so."""
        if not self._is_known(argument):
            return ""
        self._paths += 1
        if self._paths > limits.MOST_FILES:
            raise limits.too_much(f"{argument.where} makes more than {limits.MOST_FILES} paths to install from")
        path = self._in_context(argument.text, command)
        if is_package and not argument.text.endswith((".whl", ".tar.gz")):
            found = (self._in_context(f"{argument.text}/{name}", command) for name in PACKAGE_FILES)
            path = next((posixpath.dirname(each) or "." for each in found if each), "")
        if not path:
            problem = f"{argument.where} installs from {redact(argument.text)[:80]}"
            self.add_unread(f"{problem}, which is not among the files beside the Dockerfile.")
        return path

    def _in_context(self, inner: str, command: Command) -> str:
        inner = posixpath.normpath(posixpath.join(command.folder, inner))
        name = posixpath.basename(inner)
        for source, destination in dict.fromkeys(reversed(command.copies[-limits.MOST_FILES :])):
            folder = destination.rstrip("/") + "/"
            outer = [source] if inner == destination else []
            if inner.startswith(folder):
                outer.append(f"{source}/{inner.removeprefix(folder)}")
            if inner == folder + name and fnmatchcase(name, posixpath.basename(source)):
                outer.append(posixpath.join(posixpath.dirname(source), name))
            for path in (beside(self._path, f"{context}/{each}") for each in outer for context in _CONTEXTS):
                if path != posixpath.normpath(self._path) and self._reading.files.exists(path):
                    return path
        return ""

    def _replace_earlier(self, start: int, *, upgrades: bool) -> None:
        """Settle each package that the last command names again. pip leaves one that is there and will do."""
        contents = self._contents
        new = contents.requirements[start:]
        del contents.requirements[start:]
        there = {origin.spec.name: origin.spec.versions for origin in contents.specs}
        there |= {line.name: str(line.requirement.specifier) for line in contents.requirements[self._first :]}
        kept = [line for line in new if upgrades or line.name not in there or not _is_met(line, there[line.name])]
        self._remove({line.name for line in kept if not line.marker and line.name in there}, start)
        contents.requirements += kept

    def _remove(self, names: set[str], end: int) -> None:
        contents = self._contents
        earlier = contents.requirements[self._first : end]
        contents.requirements[self._first : end] = [line for line in earlier if line.name not in names]
        contents.specs = [origin for origin in contents.specs if origin.spec.name not in names]


def _part_of(line: Line) -> str:
    """Return the name that a stack has for a line's package, such as onnxruntime for onnxruntime-gpu."""
    return ALIASES.get(line.name, line.name)


def _is_met(line: Line, versions: str) -> bool:
    """Whether what was installed under the specifier `versions` meets a later requirement."""
    if line.requirement.extras:
        return False
    exact = re.fullmatch(r"==([^,*]+)(\.\*)?", versions)
    return not line.requirement.specifier or bool(exact and admits(str(line.requirement.specifier), exact[1]))
