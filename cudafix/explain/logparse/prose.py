"""Read what a person wrote around the output: what they ask, and the card and the load that they mention."""

import re
from collections.abc import Iterator

from cudafix.explain.logparse.scanning import Hit

_READ_AT_EACH_END = 1 << 13

_QUESTIONS = {
    "asks-why-slow": r"\b(?:(?:so|very|too|really|is|runs?|running) slow|slow(?:er)? (?:train|than)|starv|bottleneck)",
    # Frameworks log of CUDA graphs and computation graphs, so the word alone is no question.
    "asks-for-graphs": (
        r"\b(?:graph|plot|chart|visuali[sz]|monitor)\w{0,4}\b[^.\n]{0,60}\b(?:usage|utili[sz]ation|load|over time)\b"
        r"|\b(?:want|like|need|get|see|show|draw)\b[^.\n]{0,40}(?<!cuda )\b(?:graph|plot|chart)s?\b"
    ),
}
_LOAD = (
    r"\bGPU(?:[ -](?:util\w{0,7}|usage|load))?(?: (?:is|stays|sits|only|just|at|around|about)){0,4}:? ~?(\d{1,3}) ?%"
)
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
        yield Hit("load-row", load[0], {"load": load[1]})
    for card in dict.fromkeys(re.findall(_CARD, text, re.IGNORECASE)):
        yield Hit("card-mentioned", card, {"name": card})
