"""The names of the frameworks and of the packages around them, from packages.csv and extensions.csv.

Overlays cannot change those tables, so these are constants.
"""

from fnmatch import fnmatchcase

from compat_matrix import load
from compat_matrix.rows import Extension, ExtensionTrait, PackageName, PackageRole
from cudafix.model.snapshot import Workload

_ROWS = load().rows(PackageName)


def packages_of(part: str, role: PackageRole) -> tuple[str, ...]:
    """Return the names that have a role for a framework. A name may hold a *."""
    return tuple(row.name for row in _ROWS if row.part == part and role in row.roles)


def part_of(name: str, role: PackageRole) -> str:
    """Return the framework for which a package has this role, or an empty string."""
    for row in _ROWS:
        if role in row.roles and (name == row.name or ("*" in row.name and fnmatchcase(name, row.name))):
            return row.part
    return ""


def extensions_with(trait: ExtensionTrait) -> dict[str, str]:
    """Return the packages that have a trait, each with the framework that it is for."""
    return {row.name: row.framework for row in load().rows(Extension) if trait in row.traits}


def built_for(workload: Workload) -> str:
    """Return its CUDA as messages give it. An extension's is read from library names, which may tell only the major."""
    cuda = workload.cuda.value or ""
    return cuda if workload.name in PACKAGED else cuda.removesuffix(".0")


def has_trait(name: str, trait: ExtensionTrait) -> bool:
    return name in EXTENSIONS and trait in EXTENSIONS[name].traits


EXTENSIONS = {row.name: row for row in load().rows(Extension)}
TITLES = {row.part: row.title for row in _ROWS if row.title}
FRAMEWORKS = tuple(TITLES)
PACKAGED = tuple(name for name in FRAMEWORKS if not packages_of(name, "source"))
ALIASES = {row.name: row.part for row in _ROWS if "alias" in row.roles}

# Each release of these is built for one release of PyTorch.
COMPANIONS = packages_of("torch", "companion")
