"""Normalise the values in messages to the one spelling that the rest of cudafix uses, and give them types."""

from collections.abc import Sequence

import msgspec

from cudafix.explain.logparse.scanning import Hit
from cudafix.explain.paste import Match, Values
from cudafix.model.versions import numbers

ORIGIN = "the text"

_NUMBERS = {field.name for field in msgspec.structs.fields(Values) if field.type is int}
_PLAUSIBLE_SMS = range(20, 300)


class Stated:
    """Look values up across all of a text's messages."""

    def __init__(self, hits: Sequence[Hit]) -> None:
        self.hits = hits

    def has(self, *kinds: str) -> bool:
        return any(hit.kind in kinds for hit in self.hits)

    def all(self, name: str, kind: str = "") -> list[str]:
        return [hit.values[name] for hit in self.hits if name in hit.values and kind in ("", hit.kind)]

    def only(self, name: str, kind: str = "") -> str:
        """Return a version's fullest spelling if every mention agrees, or else "".

        They are compared as numbers, since TensorFlow writes driver 470.57.02 as 470.57.2.
        """
        values = self.all(name, kind)
        best = max(values, key=len, default="")
        return best if all(numbers(best)[: len(numbers(value))] == numbers(value) for value in values) else ""


def typed_matches(hits: Sequence[Hit]) -> list[Match]:
    """Convert normalised hits. Those of one kind with the same words become one match, with all their values."""
    merged: dict[tuple[str, str], dict[str, str]] = {}
    packages: dict[tuple[str, str], str] = {}
    for hit in hits:
        merged.setdefault((hit.kind, hit.text), {}).update(hit.values)
        packages.setdefault((hit.kind, hit.text), hit.package)
    matches = []
    for (kind, text), values in merged.items():
        for name in values.keys() & _NUMBERS:
            values[name] = str(int(values[name]))  # msgspec takes no leading zero
        matches.append(Match(kind, text, msgspec.convert(values, Values, strict=False), package=packages[kind, text]))
    return matches


def normalised(hit: Hit) -> Hit:
    """Rewrite CUDA and cuDNN versions with dots, and a compute capability as `sm`."""
    values = dict(hit.values)
    for name in values.keys() & {"cuda", "runs", "toolkit"}:
        values[name] = _cuda(values[name])
    for name in ("found", "wanted", "cudnn"):
        parts = values.pop(f"{name}_parts", "")  # "8, 9, 2"
        if parts:
            values[name] = parts.replace(" ", "").replace(",", ".")
        elif name in values and (name == "cudnn" or "cudnn" in hit.kind):
            values[name] = _cudnn(values[name])

    capability = numbers(values.pop("capability", ""))
    major, minor = values.pop("major", ""), values.pop("minor", "")
    if major and minor:
        capability = (int(major), int(minor))
    if len(capability) == 2:
        values["sm"] = str(capability[0] * 10 + capability[1])
    if "sm" in values and int(values["sm"]) not in _PLAUSIBLE_SMS:
        del values["sm"]
    return hit._replace(values=values)


def _cuda(version: str) -> str:
    """Put the dot into a CUDA version: the API's 11040 and a wheel's 118 are 11.4 and 11.8."""
    if "." in version or int(version) < 70:
        return version
    number = int(version)
    if number >= 1000:
        return f"{number // 1000}.{number % 1000 // 10}"
    return f"{number // 10}.{number % 10}"


def _cudnn(version: str) -> str:
    """Put the dots into a cuDNN version: 8906 is 8.9.6. From cuDNN 9 the minor has two digits: 91002 is 9.10.2."""
    if "." in version or int(version) < 1000:
        return version
    number = int(version)
    step = 10_000 if number >= 90_000 else 1000
    return f"{number // step}.{number % step // 100}.{number % 100}"
