"""Read pip's requirements files, with the files that they include."""

import posixpath
import re
from collections.abc import Iterator

from cudafix.model.errors import UsageError
from cudafix.projects import limits
from cudafix.projects.contents import Origin
from cudafix.projects.options import LOCATIONS, Option, expand_variables, parse_options
from cudafix.projects.reading import Reading, beside, local_path, parse_requirement, place
from cudafix.projects.specs import Spec
from cudafix.projects.torch_index import torch_index_cuda

# A URL, a path or an archive, where a name would stand.
ADDRESS = re.compile(r"[\w+.-]+[/\\]|[a-z+]+:[/\\]|file:|[A-Z]:[/\\]|[./~]|[^\s@]+\.(whl|zip|tar\.gz)\s*($|[;\[])")
_FOR_ONE_BUILD = ("--config-settings", "--global-option")


def read_requirements(reading: Reading, path: str) -> None:
    RequirementLines(reading, (path,)).read_file()


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that says something, with its number, without its comment and with its continuation lines."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if "#" in line:
            line = re.sub(r"(^|\s)#.*", "", line)
        line = line.rstrip()
        if line.endswith("\\"):
            parts.append(line[:-1])
        elif line or parts:
            yield number - len(parts), "".join([*parts, line])
            parts = []


class RequirementLines:
    """Reads the lines of one file. Other formats hold such lines too."""

    def __init__(self, reading: Reading, parents: tuple[str, ...], *, are_constraints: bool = False) -> None:
        """`parents` are the files that led here, and then this one."""
        self._reading, self._parents, self._are_constraints = reading, parents, are_constraints
        self._path = parents[-1]

    def read_file(self) -> None:
        for number, line in logical_lines(self._reading.files.text(self._path)):
            self.read_line(line, place(self._path, number))

    def read_line(self, line: str, where: str) -> None:
        line = re.sub(r"\s{2,}", " ", line.strip())
        self._reading.count_entry(where)
        if len(line) > limits.LONGEST_LINE:
            raise limits.too_much(f"{where} is longer than {limits.LONGEST_LINE:,} characters")
        editable = re.fullmatch(r"(?:-e ?|--editable[ =])(?!-)(.+)", line)
        if editable and " -" not in editable[1]:  # a marker may follow, which is no option
            self.add_address(editable[1].strip(), where, editable=True)
            return
        dash = re.search(r"(^|\s)-", line)
        start = dash.start() if dash else len(line)
        options = parse_options(line[start:], where) if dash else []
        if start:
            self._requirement(line[:start], options, where)
            return
        for name, value in options:
            self.add_option(name, value, where)

    def add_option(self, name: str, value: str, where: str) -> None:
        if name in ("--requirement", "--constraint"):
            self._include(value, where, are_constraints=name == "--constraint")
        elif name == "--editable":
            self.add_address(value, where, editable=True)
        elif name in ("--hash", *_FOR_ONE_BUILD):
            hint = "End the line before it with a backslash."
            raise UsageError(f"{where} has {name} but no requirement that it is for.", hint)
        else:
            self._reading.contents.options.add(name, value, self._path, where)

    def _include(self, name: str, where: str, *, are_constraints: bool) -> None:
        name = local_path(expand_variables(name, self._reading.variables))
        if "://" in name:
            raise UsageError(f"{where} includes an address, and planning uses no network.", "Download that file first.")
        path = beside(self._path, name)
        if path in map(posixpath.normpath, self._parents):
            raise UsageError(f"{where} includes {name}, which leads back to itself.", "Remove that line.")
        if len(self._parents) > limits.DEEPEST:
            raise limits.too_much(f"{where} nests includes more than {limits.DEEPEST} deep")
        if not self._reading.files.exists(path):
            raise UsageError(f"{where} includes a file, and {path} cannot be read.", "Check that path.")
        if (path, are_constraints) not in self._reading.included:
            self._reading.included.add((path, are_constraints))
            RequirementLines(self._reading, (*self._parents, path), are_constraints=are_constraints).read_file()

    def add_address(self, text: str, where: str, *, editable: bool = False) -> None:
        """Add a path or a URL, which may have extras, a name after #egg=, and a marker."""
        if self._are_constraints:
            raise UsageError(f"{where} is a constraint with a path or an address.", "Give a name and versions.")
        text = re.sub(r"^[\w.-]+ ?@ ?(?=\w[\w+]*:)", "", text)
        # A URL may hold a semicolon, so there pip needs a space beside the marker's.
        target, *marker = re.split(r"; | ;" if "://" in text else ";", text, maxsplit=1)
        target = target.strip().strip("\"'")
        if "://" not in target:  # in a URL, a variable may hold a password
            target = expand_variables(target, self._reading.variables)
        extras = re.search(r"\[([\w ,.-]*)\]$", target)
        if extras:
            target = target[: extras.start()]
        egg = re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*?)(-\d[\w.]*)?(&|$)", target)
        self._reading.add_source(
            target,
            self._path,
            where,
            egg[1] if egg else "",
            extras=re.findall(r"[\w.-]+", extras[1]) if extras else (),
            marker="".join(marker),
            editable=editable,
        )

    def _requirement(self, text: str, options: list[Option], where: str) -> None:
        hashes = self._hashes_among(options, where)
        if hashes:
            self._reading.contents.options.add("--require-hashes", "", "", where)
        if "://" not in text:
            text = expand_variables(text, self._reading.variables)
        if ADDRESS.match(text):
            self.add_address(text, where)
        elif self._are_constraints:
            self._reading.add_constraint(parse_requirement(text, where), where, hashes)
        else:
            self._reading.add_requirement(parse_requirement(text, where), self._path, where, hashes=hashes)

    def _hashes_among(self, options: list[Option], where: str) -> tuple[str, ...]:
        """Return the hashes among the options after a requirement, and answer for the others."""
        for name, value in options:
            if name in _FOR_ONE_BUILD:
                hint = "Install that package with pip afterwards, and take it out of the file."
                raise UsageError(f"{where} has {name}, which cudafix cannot pass to one package's build.", hint)
            if name in LOCATIONS and torch_index_cuda(value):  # as pasted from PyTorch's command for installing
                self._reading.contents.index_build = Origin(Spec("torch", cuda=torch_index_cuda(value)), where)
            elif name != "--hash":
                hint = "Put it on a line of its own, or remove it."
                raise UsageError(f"{where} has {name} after a requirement, where pip ignores it.", hint)
        return tuple(value for name, value in options if name == "--hash")
