"""Find the known messages in clean text, in time that grows only with its length.

Trying a thousand patterns on all of a long log would take hours. So the text is reduced to its letters, the
signatures' anchors are sought in those, and a pattern runs only on a short window around its anchor.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from cudafix.explain.logparse.anchors import SHORTEST, Anchors
from cudafix.explain.logparse.signatures import Signature, letters, signatures
from cudafix.explain.logparse.tracebacks import package_at

_BLOCK = 512  # characters that are reduced to letters together, so that a place in the letters leads back to them
_REACH = 640  # how far outside its anchor's block a message may begin or end
_CONTEXT = 24  # letters on each side of an anchor that tell one wording from another

# A log repeats itself. These bound the work and the memory that its repeats can take.
_FIRST_TRIES = 2000
_TRIES_PER_PIECE = 30
_MOST_TRIES_OF_A_WORDING = 24
_START_OF_LOG = 1 << 19
_MOST_PLACES_AT_START = 2000
_MOST_PLACES_LATER = 16
_MOST_ANCHORS = 200
_MOST_HITS = 32  # of one signature
_LONG_LOG = 2 << 20

_REST_OF_SENTENCE = re.compile(r"[^\n]{0,60}?(?=\.\s|\.?$)", re.MULTILINE)

# What stands before a message in source code: a notebook's traceback shows the lines around each call, and people paste
# their scripts and Dockerfiles with the output.
_LOOK_BACK = 240
_CALL = r"\b(?:print\w{0,2}|warn\w{0,9}|(?:logg(?:er|ing)|log)\.\w{1,12}|sys\.exit|raise [\w.]{1,60})\(\s?(?:\d{1,5} )?"
_BEFORE_A_STRING = rf"{_CALL}|\bassert [^\n]{{1,120}}, ?|\becho |(?:^|\n)(?:\d{{1,5}} )?(?:el)?if |\n\d{{1,5}} (?=f?\")"
_OPEN_STRING = r"""[fr]?(?:"[^"\n]{0,200}|'[^'\n]{0,200})"""
_OTHER_CODE = r"(?:^|\n)(?:(?:\d{1,5} )?except [(\w.]{0,40}|\d{1,5} # [^\n]{0,200})"
_SOURCE = re.compile(rf"(?:(?:{_BEFORE_A_STRING}){_OPEN_STRING}|{_OTHER_CODE})\Z")
# How Python, IPython and rich mark the line that ran. It counts, as a paste may stop short of the message.
_RAN = re.compile(r"(?:, line \d{1,6}, in \S{1,80}\n|(?:->|❱) \d{1,6} )\Z")
_SIGNS = ('"', "'", "except ", " # ")


class Hit(NamedTuple):
    """A message or a row that was found, with its values as the text writes them."""

    kind: str
    text: str
    values: dict[str, str]
    package: str = ""  # the installed package that it comes from


@cache
def _index() -> tuple[dict[bytes, list[Signature]], Anchors]:
    by_anchor: dict[bytes, list[Signature]] = {}
    for signature in signatures():
        by_anchor.setdefault(signature.anchor, []).append(signature)
    return by_anchor, Anchors(by_anchor)


class Scanner:
    """Collect the known messages in a text that is given piece by piece."""

    def __init__(self) -> None:
        self._signatures, self._anchors = _index()
        self._hits: dict[tuple[Signature, tuple[str, ...]], tuple[int, Hit]] = {}
        self._kept: Counter[Signature] = Counter()
        self._wordings: Counter[bytes] = Counter()
        self._tries: Counter[bytes] = Counter()  # by anchor
        self._allowance, self._offset = _FIRST_TRIES, 0

    def hits(self) -> list[Hit]:
        """Return what was found, in the order of the text."""
        return [hit for _, hit in sorted(self._hits.values(), key=lambda pair: pair[0])]

    def scan(self, text: str) -> None:
        blocks = [letters(text[start : start + _BLOCK]) for start in range(0, len(text), _BLOCK)]
        ends, reduced = list(accumulate(map(len, blocks))), b"".join(blocks)
        self._allowance += _TRIES_PER_PIECE
        # The least tried go first, so that a flood of one message cannot hide another.
        for _, anchor, place, wording in sorted(self._candidates(reduced))[: self._allowance]:
            if self._is_one_too_many(anchor):
                continue
            self._allowance -= 1
            self._tries[anchor] += 1
            self._wordings[wording] += 1
            for signature in self._signatures[anchor]:
                self._try(signature, text, bisect_right(ends, place) * _BLOCK)
        self._offset += len(text)
        if self._offset >= _LONG_LOG and self._anchors is _index()[1]:
            self._anchors = Anchors([anchor for anchor in self._signatures if self._is_worth_a_long_search(anchor)])

    def _is_worth_a_long_search(self, anchor: bytes) -> bool:
        """Drop short anchors of mere facts: each takes a pass of its own, and a log states its facts at its start."""
        is_minor = len(anchor) < SHORTEST and all(each.is_context for each in self._signatures[anchor])
        return not (is_minor or self._is_one_too_many(anchor))

    def _candidates(self, reduced: bytes) -> Iterator[tuple[int, bytes, int, bytes]]:
        """Yield the places worth trying, each as its turn, its anchor, its offset and its wording."""
        most = _MOST_PLACES_AT_START if self._offset < _START_OF_LOG else _MOST_PLACES_LATER
        for anchor, places in self._anchors.places(reduced, most).items():
            if self._is_one_too_many(anchor):
                continue
            turn, seen = self._tries[anchor], dict[bytes, int]()
            for place in places:
                if turn - self._tries[anchor] >= self._allowance:
                    break
                wording = anchor + reduced[max(place - _CONTEXT, 0) : place + len(anchor) + _CONTEXT]
                repeats = seen[wording] = seen.get(wording, 0) + 1
                if repeats + self._wordings.get(wording, 0) <= _MOST_TRIES_OF_A_WORDING:
                    turn += 1
                    yield turn, anchor, place, wording

    def _is_one_too_many(self, anchor: bytes) -> bool:
        return len(self._tries) >= _MOST_ANCHORS and anchor not in self._tries

    def _try(self, signature: Signature, text: str, middle: int) -> None:
        """Run a signature's pattern around the block that starts at `middle`."""
        if self._kept[signature] >= _MOST_HITS:
            return
        pattern = signature.pattern
        for near in pattern.finditer(text, max(middle - _REACH, 0), middle + _BLOCK + _REACH):
            found = pattern.match(text, near.start())  # the window's end may have cut a value short
            if not found:
                continue
            values = {name: " ".join(value.split()) for name, value in found.groupdict().items()}
            key = signature, tuple(values.values())
            if key not in self._hits and self._kept[signature] < _MOST_HITS and not _is_source(text, found.start()):
                self._kept[signature] += 1
                package = "" if signature.is_context else package_at(text, found.start(), found.end())
                self._hits[key] = self._offset + found.start(), Hit(signature.kind, _quote(found), values, package)


def _quote(found: re.Match[str]) -> str:
    """Return the message, extended to the end of its sentence if that is near."""
    text = found[0]
    if not text.rstrip(" ").endswith(("\n", ".")):
        rest = _REST_OF_SENTENCE.match(found.string, found.end())
        if rest:
            text += rest[0]
    return " ".join(text.split())


def _is_source(text: str, place: int) -> bool:
    """Tell whether the message at this place only stands in source code that is not known to have run."""
    before = text[max(place - _LOOK_BACK, 0) : place]
    line = before.rpartition("\n")[2]
    if not any(sign in line for sign in _SIGNS):  # far quicker than the pattern
        return False
    found = _SOURCE.search(before)
    if not found:
        return False
    has_raised = found[0].startswith(("raise", "assert")) and _RAN.search(before, 0, found.start())
    return not has_raised
