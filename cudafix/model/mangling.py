"""What a mangled C++ name tells: the qualified name without its arguments, and which std::string it takes."""

import re
from typing import Literal

from cudafix.model.patterns import regex

_PREFIX = regex(r"_Z(T[VIS]|T[WH]|GV)?(N[rVKRO]*)?(St)?")
_LENGTH = regex(r"\d{1,4}")
_KINDS = {"TV": "vtable for ", "TI": "typeinfo for ", "TS": "typeinfo name for ", "GV": "guard variable for "}
# A back reference, a template parameter, an array's length or a literal: their digits start no name.
_NUMBERED = regex(r"[STA][0-9A-Z]*_|L[a-z]n?\d+E|[CD]\d")


def readable(symbol: str) -> str:
    """Return c10::Error::Error for _ZN3c105ErrorC2E..., and any name that is not understood as it is."""
    prefix = _PREFIX.match(symbol)
    if not prefix:
        return symbol
    kind, is_nested, is_in_std = prefix.groups()
    parts = ["std"] if is_in_std else []
    at = prefix.end()
    while True:
        name, at = _name_at(symbol, at)
        if not name:
            break
        parts.append(name)
        if symbol[at : at + 1] == "B":  # an ABI tag
            _, at = _name_at(symbol, at + 1)
        if not is_nested:
            break
    if not parts or parts == ["std"]:
        return symbol
    if is_nested and re.match(r"[CD]\d", symbol[at : at + 2]):
        parts.append(parts[-1] if symbol[at] == "C" else f"~{parts[-1]}")
    elif is_nested and symbol[at : at + 1].islower():
        parts.append("operator")
    template = "<...>" if symbol[at : at + 1] == "I" else ""
    return _KINDS.get(kind, "") + "::".join(parts) + template


def string_abi(symbol: str) -> Literal["cxx11", "old", ""]:
    """Tell from its std::string which of libstdc++'s two ABIs a symbol was compiled for. "" if it has none."""
    if not symbol.startswith("_Z"):
        return ""
    if "St7__cxx11" in symbol or "B5cxx11" in symbol:
        return "cxx11"
    at = 2
    while at < len(symbol):
        if symbol.startswith("Ss", at):
            return "old"
        numbered = _NUMBERED.match(symbol, at)
        after = numbered.end() if numbered else _name_at(symbol, at)[1]
        at = max(after, at + 1)
    return ""


def _name_at(symbol: str, at: int) -> tuple[str, int]:
    """Read a name that follows its length, as in 3c10. Return it, or "", and the position after it."""
    length = _LENGTH.match(symbol, at)
    if not length:
        return "", at
    end = length.end() + int(length[0])
    return symbol[length.end() : end], end
