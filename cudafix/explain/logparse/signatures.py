"""Load the known messages, and compile each to a pattern.

In messages/, each is one sample line with the parts that vary in braces.

    [driver-too-old]
    The NVIDIA driver on your system is too old (found version {runs=11040})

`{name=sample}` is a value to keep, of the form that FIELDS gives that name. `{=sample}` is any short stretch of text,
`{!text}` means that this text must not follow, and `{one|other}` stands for a line with each. Letter case and quotation
marks do not count, and a space or a line break may fall anywhere.
Every repeat in the resulting pattern is bounded, so one attempt takes a bounded time.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from itertools import product

_VERSION = r"(?<![\d.])\d{1,6}(?:\.\d{1,6}){0,3}(?!\d)"
_NUMBER = r"(?<!\d)\d{1,6}(?!\d)"
_FILE = r"(?:lib[\w+-]{1,48}\.so(?:\.\d{1,6}){0,4}|[\w-]{1,48}\.dll)"
FIELDS = {
    **dict.fromkeys(("cuda", "runs", "toolkit", "cudnn", "found", "wanted", "limit", "python", "version"), _VERSION),
    **dict.fromkeys(("driver", "module_version", "library_version", "capability", "lowest", "highest"), _VERSION),
    **dict.fromkeys(("code", "xid", "sm", "major", "minor", "branch", "index"), _NUMBER),
    "library": rf"(?<![\w+-]){_FILE}",
    "path": rf"(?<![\w/.+~-])(?:[\w/.+~-]{{0,240}}/)?{_FILE}",
    "file": r"(?<![\w/.+~-])[\w/.+~-]{1,240}",
    "folder": r"/[\w/.+~-]{1,200}",
    "name": r"(?<![\w-])[\w.+-]{1,160}",
    "build": r"\d{1,3}\.\d{1,3}[\w.+]{0,40}",
    "kernel": r"\d\.\d{1,2}\.\d{1,3}[\w.+-]{0,60}",
    "gpu": r"[A-Za-z][\w .()/-]{1,60}?",
    "pci_id": r"[\da-f]{4}",
    "container": r"[\da-f]{12}",
    "architectures": r"(?:(?:sm|compute)_\d{2,3}[af]?['\",\s]{0,4}){1,40}",
    "size": r"\d{1,14}(?:\.\d{1,3})?\s?(?:[KMGT]i?B|[KMG]|bytes)",
    "found_parts": r"\d{1,2},\s?\d{1,2},\s?\d{1,3}",
    "wanted_parts": r"\d{1,2},\s?\d{1,2},\s?\d{1,3}",
}
_GAP = r"[\s\S]{0,200}?"
_QUOTES = "'\"`"
_BRACES = re.compile(r"\{(?:(\w{0,20})=|(!))([^{}]{0,400})\}")
_CHOICE = re.compile(r"\{(?!\w{0,20}=|!)([^{}|]{0,200}\|[^{}]{0,600})\}")
_NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalpha())


def letters(text: str) -> bytes:
    """Reduce text to its lower-case letters, which are the same however it was wrapped and whichever numbers it has."""
    return text.encode(errors="ignore").translate(None, _NOT_LETTERS).lower()


@dataclass(frozen=True, eq=False)
class Signature:
    """One wording of one kind of message."""

    kind: str
    template: str
    is_context: bool = False  # it states a fact about the machine, and no fault

    @property
    def sample(self) -> str:
        return _BRACES.sub(lambda part: "" if part[2] else part[3], self.template)

    @property
    def sample_values(self) -> dict[str, str]:
        return {name: sample for name, _, sample in _BRACES.findall(self.template) if name}

    @cached_property
    def anchor(self) -> bytes:
        """The letters of its longest fixed part. The pattern is tried only near them."""
        return max(map(letters, _BRACES.split(self.template)[::4]), key=len)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        parts = _BRACES.split(self.template)
        pieces = []
        if parts[0][:1].isalpha() and len(self.anchor) < 12:  # a short message must not start inside a word
            pieces.append(r"(?<![a-z])")
        pieces.append(_literal(parts[0]))
        # After the leading text, split gives each pair of braces' three groups, and then the text that follows it.
        for name, is_negated, sample, after in zip(*(parts[start::4] for start in range(1, 5)), strict=True):
            if is_negated:
                pieces.append(rf"(?!\s?{_literal(sample)})")
            elif name:
                pieces.append(rf"(?P<{name}>{FIELDS[name]})\s?")
            else:
                pieces.append(_GAP)
            pieces.append(_literal(after))
        return re.compile("".join(pieces), re.IGNORECASE)


def _literal(text: str) -> str:
    """Return a pattern for fixed text, in which quotation marks are optional and a line may break anywhere."""
    marks = (r"(?:['\"]\s?)?" if mark in _QUOTES else rf"{re.escape(mark)}\s?" for mark in text if mark != " ")
    return "".join(marks)


@cache
def signatures() -> tuple[Signature, ...]:
    found: list[Signature] = []
    kind = ""
    for file in sorted(files(__package__).joinpath("messages").iterdir(), key=lambda file: file.name):
        for line in file.read_text(encoding="utf-8").splitlines():
            heading = re.fullmatch(r"\[([a-z\d-]{1,60})\]", line)
            if heading:
                kind = heading[1]
            elif line and not line.startswith("# "):
                found += [Signature(kind, template, file.name == "stack.txt") for template in _choices(line)]
    return tuple(found)


def _choices(line: str) -> list[str]:
    """Expand each {one|other} into a line for each choice."""
    parts = _CHOICE.split(line)
    options = (part.split("|") if place % 2 else [part] for place, part in enumerate(parts))
    return ["".join(chosen) for chosen in product(*options)]
