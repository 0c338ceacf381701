"""Read the SPECs that name the driver, such as driver==580."""

import re
from collections.abc import Iterable

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudafix.model.errors import UsageError

_DRIVER = r"(?:nvidia[-_ ])?driver(?:$|[-_ ]?(?=r?\d)|\s*(?=[=<>!~]))(.*)"
_EXAMPLE = "Name a branch, as in driver==580 or 'driver>=570'."


def split_driver(words: Iterable[str]) -> tuple[SpecifierSet | None, tuple[str, ...]]:
    """Return the branches that the SPECs admit, or None if none names the driver, and the other SPECs."""
    bounds: list[str] = []
    others = []
    follows_name = False
    for word in words:
        found = re.fullmatch(_DRIVER, word.strip().lower())
        if found:
            bounds.append(found[1])
        elif follows_name and re.fullmatch(r"\d[\d.]*", word):  # "driver 580", as two words
            bounds.append(word)
        else:
            others.append(word)
        follows_name = bool(found and not found[1])
    if not bounds:
        return None, tuple(others)
    return SpecifierSet(",".join(_normalised(bound) for bound in bounds if bound)), tuple(others)


def _normalised(typed: str) -> str:
    bound = re.sub(r"^=?\s*(?=r?\d)", "==", typed)
    bound = re.sub(r"r(?=\d)|\.[x*]$", "", bound)
    exact = re.search(r"(\d{3})\.\d", bound)
    if exact:
        hint = f"Ask for driver=={exact[1]}, which is the newest release of it that the repository has."
        raise UsageError(f"cudafix installs a branch of the driver, and {typed.lstrip('=')} is one release.", hint)
    try:
        return str(SpecifierSet(bound))
    except InvalidSpecifier:
        raise UsageError(f"{typed!r} is not a branch of the driver.", _EXAMPLE) from None
