"""What the packages of one environment require of each other."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudafix.frameworks.names import part_of
from cudafix.model.requirements import Bound, normalised


class Distribution(NamedTuple):
    version: str
    requires: tuple[str, ...] = ()  # its Requires-Dist lines
    depends: tuple[tuple[str, str], ...] = ()  # conda's, each as a name in the same set and a version specifier


class InstalledSet:
    def __init__(self, distributions: Mapping[str, Distribution], marker_values: Mapping[str, str]) -> None:
        """`marker_values` describe the environment's Python, which need not be the one that cudafix runs on."""
        self.distributions = distributions
        self.versions = {name: distribution.version for name, distribution in distributions.items()}
        self._marker_values = marker_values

    def bounds(self, without: Collection[str] = ()) -> list[Bound]:
        """Return the requirements that are met now, except those of the packages in `without`."""
        owners = [name for name in self.distributions if name not in without]
        return [bound for bound in self._walk(owners, without) if is_met(bound, self.versions)]

    def bounds_from(self, names: Iterable[str], without: Collection[str] = ()) -> list[Bound]:
        """Return what these packages require, directly or not, without following the packages in `without`."""
        return self._walk(names, without)

    def needed_by(self, names: Iterable[str]) -> set[str]:
        """Return these names and all that they require, directly or not."""
        roots = list(names)
        return {*roots, *(bound.name for bound in self._walk(roots, ()))}

    def _walk(self, roots: Iterable[str], without: Collection[str]) -> list[Bound]:
        """Follow requirements from the roots. An extra counts if a package on the way asks for it."""
        pending = [(name, "") for name in roots]
        seen: set[tuple[str, str]] = set()
        found: dict[Bound, None] = {}
        while pending:
            owner, extra = pending.pop()
            if (owner, extra) in seen or owner in without or owner not in self.distributions:
                continue
            seen.add((owner, extra))
            for name, versions, extras in self._requirements(owner, extra):
                found[Bound(owner, self.versions[owner], name, versions)] = None
                pending += [(name, wanted) for wanted in ("", *extras)]
        return list(found)

    def _requirements(self, owner: str, extra: str) -> Iterator[tuple[str, str, Collection[str]]]:
        distribution = self.distributions[owner]
        for name, versions in distribution.depends:
            yield name, versions, ()
        wanted = ("", normalised(extra))
        for line in distribution.requires:
            if _only_with_extra(line) not in wanted:  # most lines are of other extras, and parsing is slow
                continue
            requirement = _parsed(line)
            if requirement and self._applies(requirement, extra):
                yield normalised(requirement.name), str(requirement.specifier), requirement.extras

    def _applies(self, requirement: Requirement, extra: str) -> bool:
        try:
            return not requirement.marker or requirement.marker.evaluate({**self._marker_values, "extra": extra})
        except (ValueError, KeyError):
            return False


@lru_cache(maxsize=4096)
def _only_with_extra(line: str) -> str:
    """Return the extra without which a requirement cannot apply, or "" if its marker does not plainly name one."""
    outer = re.sub(r"\([^()]*\)", "", line)
    named = re.search(r"""\bextra == ?["']([\w.-]+)["']""", outer)
    return normalised(named[1]) if named and not re.search(r"\bor\b", outer) else ""


def provider_of(name: str, present: Collection[str]) -> str:
    """Return the distribution that gives this one's module, as onnxruntime-gpu does onnxruntime's. Empty if none."""
    if name in present:
        return name
    framework = part_of(name, "rival")
    if framework and part_of(framework, "rival"):  # JAX's rivals are plugins, and not the module itself
        return next((other for other in present if part_of(other, "rival") == framework), "")
    return ""


def is_met(bound: Bound, versions: Mapping[str, str]) -> bool:
    provider = provider_of(bound.name, versions)
    return bool(provider) and admits(bound.versions, versions[provider])


def is_violated(bound: Bound, versions: Mapping[str, str]) -> bool:
    """Return whether the required package is among these, in a version that the bound rules out."""
    return bool(provider_of(bound.name, versions)) and not is_met(bound, versions)


@lru_cache(maxsize=8192)
def admits(specifier: str, version: str) -> bool:
    try:
        return not specifier or SpecifierSet(specifier).contains(Version(version), prereleases=True)
    except ValueError:
        return False


@lru_cache(maxsize=4096)
def _parsed(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except (ValueError, RecursionError):
        return None
