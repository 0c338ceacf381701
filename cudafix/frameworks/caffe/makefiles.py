"""Evaluate the variables of a Makefile.config as make would, without running it."""

import re
from collections.abc import Iterator, Mapping

from cudafix.model.patterns import regex
from cudafix.model.toolchain import Setting

_ASSIGNMENT = regex(r"\s*((?:(?:override|export)\s+)*)([\w.-]+)\s*(::=|:=|\?=|\+=|!=|=)\s*(.*)")
_REFERENCE = regex(r"\$\((\w+)\)|\$\{(\w+)\}")
_DEEPEST, _LONGEST = 8, 1 << 16  # of the references in one value, and of that value
_LONGEST_FILE = 1 << 17


class Makefile:
    """A value is None where it depends on a conditional, a function or an included file."""

    def __init__(self, text: str, variables: Mapping[str, str]) -> None:
        self.settings: list[Setting] = []
        self._values: dict[str, str | None] = dict(variables)
        self._unassigned: str | None = ""
        self._overridden: set[str] = set()
        self._depth = 0  # of conditionals
        if len(text) > _LONGEST_FILE:
            raise ValueError(f"it is longer than {_LONGEST_FILE >> 10} KiB, the most that cudafix evaluates")
        if "\r" in text.strip() and "\n" not in text.strip():
            raise ValueError("its lines end in CR alone, so make takes it for one line")
        for first, last, line in _logical_lines(text):
            assignment = _ASSIGNMENT.fullmatch(line)
            if assignment:
                self.settings.append(Setting(assignment[2], first, last, conditional=self._depth > 0))
                self._assign(*assignment.groups())
            elif line.strip():
                self._follow_directive(line, first)

    def _assign(self, prefix: str, name: str, operator: str, value: str) -> None:
        if "override" in prefix:
            self._overridden.add(name)
        elif name in self._overridden:
            return
        self._values[name] = None if self._depth else self._assigned(name, operator, value)

    def _follow_directive(self, line: str, number: int) -> None:
        directive = re.split(r"[^\w-]", line.lstrip(), maxsplit=1)[0]
        if directive in ("ifeq", "ifneq", "ifdef", "ifndef", "define"):
            self._depth += 1
        elif directive in ("endif", "endef"):
            self._depth = max(self._depth - 1, 0)
        elif directive in ("include", "-include", "sinclude"):
            self._values, self._unassigned = {}, None
        elif not self._depth and directive not in ("export", "unexport") and not re.search("[:$]", line):
            raise ValueError(f"make would stop at line {number}")

    def value(self, name: str) -> str | None:
        return self._expanded(self._values.get(name, self._unassigned))

    def is_on(self, name: str) -> bool | None:
        """Caffe compares with "1" exactly, so even a space after it leaves the switch off."""
        value = self.value(name)
        return None if value is None else value == "1"

    def _assigned(self, name: str, operator: str, value: str) -> str | None:
        former = self._values.get(name, self._unassigned)
        if operator == "?=":
            return value if name not in self._values and former is not None else former
        if operator == "+=":
            if former is None:
                return None
            return f"{former} {value}" if former else value
        if operator == "!=":  # runs a command
            return None
        return value if operator == "=" else self._expanded(value)

    def _expanded(self, text: str | None) -> str | None:
        for _ in range(_DEEPEST):
            if text is None or "$" not in text:
                return text
            names = [round_ or curly for round_, curly in _REFERENCE.findall(text)]
            values = {name: self._values.get(name, self._unassigned) for name in names}
            if None in values.values() or sum(len(values[name] or "") for name in names) > _LONGEST:
                return None
            text = _substituted(text, values)
        return None


def _substituted(text: str, values: Mapping[str, str | None]) -> str:
    return _REFERENCE.sub(lambda found: values[found[1] or found[2]] or "", text)


def _logical_lines(text: str) -> Iterator[tuple[int, int, str]]:
    """A backslash continues a comment too, so commenting out one line of CUDA_ARCH drops all that follow."""
    parts: list[str] = []
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    for number, line in enumerate(lines, 1):
        continues = line.endswith("\\") and number < len(lines)
        line = line.lstrip() if parts else line
        parts.append(line[:-1].rstrip() if continues else line)
        if not continues:
            yield number - len(parts) + 1, number, re.split(r"(?<!\\)#", " ".join(parts), maxsplit=1)[0]
            parts = []
