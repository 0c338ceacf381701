"""Split a Dockerfile into instructions, and their text into shell commands whose words know their lines."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cudafix.model.errors import UsageError
from cudafix.projects import limits
from cudafix.projects.reading import place

_KEYWORDS = (
    "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL USER VOLUME "
    "WORKDIR"
)
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_WORD = rf"""(?:{_QUOTED}|\\.|\$\([^()]*\)|\$\{{[^{{}}]*\}}|[^\s;&|()<>'"\\])+"""
_TOKEN = re.compile(rf"(?P<skipped>#[^\n]*|\d?[<>]+[&-]? ?(?:{_WORD})?)|(?P<word>{_WORD})|[;&|()\n]")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-+])([^{}]*))?\})")


class Word(NamedTuple):
    raw: str  # with its quotes and variables
    number: int


class Instruction(NamedTuple):
    keyword: str
    text: str  # with its continuation lines, and with a here-document after a newline
    number: int
    starts: list[int]  # where in the text each of its lines starts
    numbers: list[int]

    def commands(self) -> list[list[Word]]:
        """Return its words, split wherever the shell would start another command."""
        commands: list[list[Word]] = [[]]
        for token in _TOKEN.finditer(self.text):
            if token["word"]:
                commands[-1].append(Word(token["word"], self.numbers[bisect_right(self.starts, token.start()) - 1]))
            elif not token["skipped"]:
                commands.append([])
        return list(filter(None, commands))


def instructions(path: str, text: str) -> Iterator[Instruction]:
    escape = "`" if re.match(r"(#.*\n){0,3}# *escape *= *`", text, re.I) else "\\"
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        keyword, *rest = line.split(None, 1)
        keyword = keyword.upper().removesuffix(escape)
        if keyword not in _KEYWORDS.split():
            hint = "If it continues the line before it, end that one with a backslash."
            raise UsageError(f"{place(path, number)} is not a Dockerfile's instruction: {keyword[:30]!r}.", hint)
        parts = _continued((number, rest[0] if rest else line[-1:].strip(keyword + keyword.lower())), lines, escape)
        if keyword in ("RUN", "COPY", "ADD"):
            for end in re.findall(r"""(?<!<)<<-?["']?([A-Za-z_]\w*)""", "".join(part for _, part in parts)):
                parts += _here_document(end, lines)
        starts = [0]
        for _, part in parts:
            starts.append(starts[-1] + len(part))
        if starts[-1] > limits.LONGEST_LINE:
            raise limits.too_much(f"{place(path, number)} is longer than {limits.LONGEST_LINE:,} characters")
        joined = "".join(part for _, part in parts)
        yield Instruction(keyword, joined, number, starts[:-1], [each for each, _ in parts])


def _continued(first: tuple[int, str], lines: Iterator[tuple[int, str]], escape: str) -> list[tuple[int, str]]:
    """Return a line with those that continue it. Comments and empty lines may stand between them."""
    parts = [first]
    while parts[-1][1].rstrip().endswith(escape):
        number, line = parts.pop()
        parts.append((number, line.rstrip()[:-1].rstrip(escape)))
        for number, line in lines:
            if line.strip() and not line.lstrip().startswith("#"):
                parts.append((number, line))
                break
    return parts


def _here_document(end: str, lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    parts = []
    separator = "\n"
    for number, line in lines:
        if line.strip() == end:
            break
        parts.append((number, separator + line.removesuffix("\\")))
        separator = "" if line.endswith("\\") else "\n"
    return parts


def expanded(raw: str, variables: Mapping[str, str], where: str) -> str:
    """Return a word without its quotes and with its variables' values. One that has no value stays as it is."""
    length = 0

    def value_of(found: re.Match[str]) -> str:
        nonlocal length
        value = variables.get(found[1] or found[2])
        if found[3] and found[3].endswith("-"):
            value = value or found[4]
        elif found[3]:
            value = found[4] if value else ""
        length += len(value or "")
        if length > limits.LONGEST_LINE:
            raise limits.too_much(f"{where} expands to more than {limits.LONGEST_LINE:,} characters")
        return found[0] if value is None else value

    pieces = []
    for piece in re.split(rf"({_QUOTED}|\\.)", raw):
        if piece.startswith("'"):
            pieces.append(piece[1:-1])
        elif piece.startswith("\\"):
            pieces.append(piece[1:])
        elif piece.startswith('"'):
            pieces.append(_VARIABLE.sub(value_of, piece[1:-1].replace('\\"', '"')))
        else:
            pieces.append(_VARIABLE.sub(value_of, piece))
    return "".join(pieces)
