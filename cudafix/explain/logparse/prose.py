"""Read what stands around a program's output: what a person asks, the card and load they mention, and how it ended."""

import re
from collections.abc import Iterator

from cudafix.explain.logparse.scanning import Hit

_READ_AT_EACH_END = 1 << 13

_QUESTIONS = {
    "asks-why-slow": (
        r"\b(?:(?:so|very|too|really|is|runs?|running) slow|slow(?:er)? (?:train|than)|starv|bottleneck"
        r"|tak(?:es|ing) (?:forever|ages|(?:so|too) long))"
    ),
    # Frameworks log of CUDA graphs and computation graphs, so the word alone is no question.
    "asks-for-graphs": (
        r"\b(?:graph|plot|chart|visuali[sz]|monitor)\w{0,4}\b[^.\n]{0,60}\b(?:usage|utili[sz]ation|load|over time)\b"
        r"|\b(?:want|like|need|get|see|show|draw)\b[^.\n]{0,40}(?<!cuda )\b(?:graph|plot|chart)s?\b"
    ),
}
_FILLER = r"(?: (?:is|stays|sits|hovers|stuck|only|just|always|at|around|about|between)){0,4}"
_PERCENT = r"~?(?:\d{1,3} ?%? ?(?:-|to|and) ?)?(\d{1,3}) ?%"  # of a range, the top
_USAGE = r"(?:util\w{0,7}|usage|load)"
_LOAD = rf"\bGPU(?:[ -]{_USAGE})?{_FILLER}:? {_PERCENT}|(?<![\w.]){_PERCENT} GPU[ -]{_USAGE}"
# What a shell prints of a process that got SIGKILL, at the prompt or in a script.
_KILLED = r"^Killed$|: line \d+: +\d+ Killed\b"
_CARD = (
    r"\b(?:(?:GTX|GTS|GT|RTX) ?A?\d{3,4}(?: ?(?:MX|M|Ti|Super))?|GeForce \d{3,4}MX?|GeForce MX ?\d{3}"
    r"|(?:Tesla|Quadro) [A-Z]?\d{1,4}[a-z]?|NVS \d{3,4}M?)\b"
)


def prose_hits(start: str, end: str) -> Iterator[Hit]:
    """Yield what the prose says. It stands before or after a log, so only the text's two ends are read."""
    text = f"{start[:_READ_AT_EACH_END]}\n{end[-_READ_AT_EACH_END:]}"
    for kind, pattern in _QUESTIONS.items():
        if re.search(pattern, text, re.IGNORECASE):
            yield Hit(kind, "", {})
    load = re.search(_LOAD, text, re.IGNORECASE)
    if load:
        yield Hit("load-row", load[0], {"load": load[1] or load[2]})
    if re.search(_KILLED, text, re.MULTILINE):
        yield Hit("killed", "Killed", {})
    for card in dict.fromkeys(re.findall(_CARD, text, re.IGNORECASE)):
        yield Hit("card-mentioned", card, {"name": card})
