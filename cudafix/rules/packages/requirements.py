"""What installed packages require of each other, on the platform and the Python that are being judged."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from cudafix.model.patterns import regex
from cudafix.model.requirements import name_of, normalised
from cudafix.model.snapshot import Package
from cudafix.model.versions import numbers
from cudafix.rules.context import CheckContext

if TYPE_CHECKING:  # packaging is slow to import, so it is loaded only where a pin may be broken
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

TOOLKIT_WHEEL = "cuda-toolkit"  # holds nothing but pins, grouped by its extras
_PLAIN_VERSION = regex(r"[0-9]{1,9}(?:\.[0-9]{1,9})*")
_PLAIN_BOUND = regex(rf"(>=|<)({_PLAIN_VERSION.pattern})")


class Pin(NamedTuple):
    """One requirement that applies here."""

    name: str
    specifier: "SpecifierSet"

    @property
    def versions(self) -> str:
        """The specifier as pip takes it: "==12.6.77"."""
        return str(self.specifier)

    @property
    def oldest(self) -> str:
        """The lowest version that it names as allowed, or "" if it sets only an upper limit."""
        bounds = [clause.version for clause in self.specifier if clause.operator not in ("<", "<=", "!=")]
        return max(bounds, key=numbers, default="")

    def is_broken_by(self, version: str) -> bool:
        """Tell whether an installed version fails the pin. One that cannot be read does not."""
        from packaging.version import InvalidVersion, Version

        try:
            return not self.specifier.contains(Version(version), prereleases=True)
        except InvalidVersion:
            return False


def may_break_pins(context: CheckContext, package: Package, versions: Mapping[str, str]) -> bool:
    """Tell whether one of these versions, given by package name, could break a pin of the package's.

    This spares a healthy environment the import of packaging's requirement parser. It ignores markers and extras,
    so False is certain, and True only means that `pins_of` has to decide.
    """
    toolkit = context.snapshot.wheel(TOOLKIT_WHEEL)
    lines = [line.strip() for line in package.requires]
    if toolkit and TOOLKIT_WHEEL in map(name_of, lines):
        lines += [line.strip() for line in toolkit.requires]
    for line in lines:
        name = name_of(line)
        if name in versions:
            specifier = line[len(name) :].partition(";")[0]  # "==2.30.7" of "nvidia-nccl-cu13==2.30.7; os_name..."
            if not _plainly_allows(specifier.strip(), versions[name]):
                return True
    return False


def _plainly_allows(specifier: str, version: str) -> bool:
    """Tell whether the text is a version specifier that allows the version."""
    public_version = version.partition("+")[0]
    if specifier in (f"=={version}", f"=={public_version}", f"=={public_version}.*"):
        return True
    bounds = [_PLAIN_BOUND.fullmatch(clause) for clause in specifier.split(",")]
    if _PLAIN_VERSION.fullmatch(version) and all(bound and _is_within(version, *bound.groups()) for bound in bounds):
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return not Pin("", SpecifierSet(specifier)).is_broken_by(version)
    except InvalidSpecifier:
        return False


def _is_within(version: str, operator: str, limit: str) -> bool:
    """Tell whether a version of plain numbers meets ">=" or "<". Zeros at the end do not count: 14.0 is 14."""
    is_below = numbers(version + ".0" * limit.count(".")) < numbers(limit)
    return is_below == (operator == "<")


def pins_of(context: CheckContext, package: Package, prefix: str, extras: Iterable[str] = ()) -> Iterator[Pin]:
    """Yield a package's pins of the names that start with `prefix`, with those made through cuda-toolkit."""
    toolkit = context.snapshot.wheel(TOOLKIT_WHEEL) if package.name != TOOLKIT_WHEEL else None
    prefixes = (prefix, TOOLKIT_WHEEL) if toolkit else (prefix,)
    for line in package.requires:
        if not normalised(line.strip()).startswith(prefixes):
            continue
        requirement = _applicable(context, line, extras)
        if not requirement:
            continue
        name = normalised(requirement.name)
        if name.startswith(prefix):
            yield Pin(name, requirement.specifier)
        elif toolkit and name == TOOLKIT_WHEEL:
            yield from pins_of(context, toolkit, prefix, requirement.extras)


def _applicable(context: CheckContext, line: str, extras: Iterable[str]) -> "Requirement | None":
    """Parse a Requires-Dist line. Return None if its marker rules it out here, or it cannot be read."""
    from packaging.requirements import Requirement

    snapshot = context.snapshot
    python = snapshot.python.value.version if snapshot.python.value else "3"
    environment = context.platform.marker_environment(snapshot.system.processor)
    environment |= {"python_version": python, "python_full_version": f"{python}.99"}
    try:
        requirement = Requirement(line)
        marker = requirement.marker
        if not marker or any(marker.evaluate({**environment, "extra": extra}) for extra in ("", *extras)):
            return requirement
    except (ValueError, KeyError):
        pass
    return None
