"""Evaluate the variables of a Makefile as make would, without running it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cudafix.model.patterns import regex
from cudafix.model.toolchain import Setting

UNKNOWN = "\0"  # stands in a value for what only make can tell. At the start of a word: that word may not be there

_ASSIGNMENT = regex(r"\s*((?:(?:override|export)\s+)*)([\w.-]+)\s*(::=|:=|\?=|\+=|!=|=)\s*(.*)")
_CONDITIONALS = ("ifeq", "ifneq", "ifdef", "ifndef")
_DEEPEST, _LONGEST = 16, 1 << 16  # of the references in one value, and of that value
_LONGEST_FILE = 1 << 17
_MOST_WORK = 1 << 20  # characters expanded


@dataclass
class _Conditional:
    """An open conditional. None stands for a test that cannot be decided."""

    is_active: bool | None  # the branch that is being read
    was_taken: bool | None  # it or an earlier one


class Makefile:
    """A file by itself. A value is None where it depends on a conditional, a function or an included file.

    A subclass that knows more overrides `_holds`, `_call` and `_include`.
    """

    def __init__(self, text: str, variables: Mapping[str, str]) -> None:
        self.settings: list[Setting] = []
        self._values = dict(variables)
        self._simple: set[str] = set()  # those that := has expanded already
        self._unassigned = ""
        self._overridden: set[str] = set()
        self._open: list[_Conditional] = []
        self._depth = self._work = 0
        self._read(text)

    def value(self, name: str) -> str | None:
        value = self._lookup(name)
        return None if UNKNOWN in value else value

    def words(self, name: str) -> list[str]:
        """Return a value's words, with UNKNOWN in those that are in doubt."""
        return self._lookup(name).split()

    def is_on(self, name: str) -> bool | None:
        """Caffe compares with "1" exactly, so even a space after it leaves the switch off."""
        value = self.value(name)
        return None if value is None else value == "1"

    def _holds(self, directive: str, test: str) -> bool | None:
        """Decide a conditional."""
        return None

    def _call(self, function: str, arguments: str) -> str:
        """Return the result of a function, given its unexpanded arguments."""
        return UNKNOWN

    def _include(self, names: str) -> None:
        self._values, self._unassigned = {}, UNKNOWN

    def _read(self, text: str) -> None:
        if len(text) > _LONGEST_FILE:
            raise ValueError(f"it is longer than {_LONGEST_FILE >> 10} KiB, the most that cudafix evaluates")
        if "\r" in text.strip() and "\n" not in text.strip():
            raise ValueError("its lines end in CR alone, so make takes it for one line")
        for first, last, line in _logical_lines(text):
            assignment = _ASSIGNMENT.fullmatch(line)
            if assignment:
                self.settings.append(Setting(assignment[2], first, last, conditional=bool(self._open)))
                self._assign(*assignment.groups())
            elif line.strip():
                self._follow_directive(line.strip(), first)

    def _is_active(self) -> bool | None:
        states = {conditional.is_active for conditional in self._open}
        if False in states:
            return False
        return None if None in states else True

    def _follow_directive(self, line: str, number: int) -> None:
        directive, rest = _first_word(line)
        if directive in (*_CONDITIONALS, "define"):
            if len(self._open) > 4 * _DEEPEST:
                raise ValueError(f"its conditionals nest too deeply at line {number}")
            holds = None if directive == "define" else self._holds(directive, rest)
            self._open.append(_Conditional(holds, holds))
        elif directive == "else" and self._open:
            self._enter_else(self._open[-1], rest)
        elif directive in ("endif", "endef"):
            del self._open[-1:]
        elif directive in ("include", "-include", "sinclude"):
            if self._is_active() is not False:
                self._include(rest)
        elif not self._open and directive not in ("export", "unexport") and not re.search("[:$]", line):
            raise ValueError(f"make would stop at line {number}")

    def _enter_else(self, conditional: _Conditional, rest: str) -> None:
        holds = self._holds(*_first_word(rest)) if rest else True
        if conditional.was_taken or holds is False:
            conditional.is_active = False
        elif conditional.was_taken is None:
            conditional.is_active, conditional.was_taken = None, holds
        else:
            conditional.is_active = conditional.was_taken = holds

    def _assign(self, prefix: str, name: str, operator: str, value: str) -> None:
        is_active = self._is_active()
        if is_active is False or (name in self._overridden and "override" not in prefix):
            return
        if "override" in prefix:
            self._overridden.add(name)
        if operator == "+=":
            self._append(name, value, is_certain=bool(is_active))
        elif operator == "?=":
            self._values.setdefault(name, value if is_active and not self._unassigned else UNKNOWN)
        elif not is_active or operator == "!=":  # which runs a command
            self._values[name] = UNKNOWN
        elif operator == "=":
            self._values[name] = value
            self._simple.discard(name)
        else:
            self._values[name] = self._expanded(value)
            self._simple.add(name)

    def _append(self, name: str, value: str, *, is_certain: bool) -> None:
        if not is_certain:
            value = " ".join(UNKNOWN + word for word in self._expanded(value).split())
        elif name in self._simple:
            value = self._expanded(value)
        former = self._values.get(name, self._unassigned)
        joined = f"{former} {value}" if former else value
        self._values[name] = joined if len(joined) <= _LONGEST else UNKNOWN

    def _lookup(self, name: str) -> str:
        value = self._values.get(name, self._unassigned)
        return value if name in self._simple else self._expanded(value)

    def _expanded(self, text: str) -> str:
        if "$" not in text:
            return text
        self._work += len(text)
        if self._depth >= _DEEPEST or self._work > _MOST_WORK:
            return UNKNOWN
        self._depth += 1
        pieces, length = [], 0
        for piece, is_reference in _pieces(text):
            pieces.append(self._reference(piece) if is_reference else piece)
            length += len(pieces[-1])
            if length > _LONGEST:
                pieces = [UNKNOWN]
                break
        self._depth -= 1
        self._work += length
        return "".join(pieces)

    def _reference(self, inside: str) -> str:
        """Expand what stands within $( )."""
        call = re.match(r"([a-z-]+)\s+", inside)
        if call:
            return self._call(call[1], inside[call.end() :])
        name = self._expanded(inside)
        return self._lookup(name) if re.fullmatch(r"[\w.-]+", name) else UNKNOWN


def split_arguments(text: str) -> list[str]:
    """Split the arguments of a function or a test at the commas outside any brackets."""
    arguments, depth, start = [], 0, 0
    for mark in re.finditer(r"[(){},]", text):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if mark[0] == "," and not depth:
            arguments.append(text[start : mark.start()])
            start = mark.end()
    return [*arguments, text[start:]]


def _first_word(line: str) -> tuple[str, str]:
    word = re.split(r"[^\w-]", line, maxsplit=1)[0]
    return word, line[len(word) :].strip()


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the plain stretches of a value and the insides of its references, each with whether it is a reference."""
    depth = start = 0
    for mark in re.finditer(r"\$[^)}]?|[(){}]", text):
        if depth:
            depth += (mark[0][-1] in "({") - (mark[0] in ")}")
            if not depth:
                yield text[start : mark.start()], True
                start = mark.end()
        elif mark[0].startswith("$"):
            yield text[start : mark.start()], False
            start = mark.end()
            if mark[0] in ("$(", "${"):
                depth = 1
            else:
                yield ("$" if mark[0] == "$$" else UNKNOWN), False
    yield (UNKNOWN if depth else text[start:]), False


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
