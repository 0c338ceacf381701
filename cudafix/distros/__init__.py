"""What each family of distributions calls its packages. The matrix says which family a system belongs to."""

from msgspec.structs import replace

from compat_matrix import Matrix
from compat_matrix.rows import OperatingSystem
from cudafix.distros.arch import Arch
from cudafix.distros.base import Distro
from cudafix.distros.deb import DebBased
from cudafix.distros.debian import Debian
from cudafix.distros.ostree import Ostree
from cudafix.distros.rhel import Rhel
from cudafix.distros.suse import Suse
from cudafix.distros.ubuntu import Ubuntu
from cudafix.distros.windows import Windows
from cudafix.model.snapshot import System
from cudafix.model.versions import release

# By the `family` column of distributions.csv.
FAMILIES: dict[str, type[Distro]] = {
    "ubuntu": Ubuntu,
    "debian": Debian,
    "rhel": Rhel,
    "suse": Suse,
    "arch": Arch,
    "windows": Windows,
}
# A snapshot of release 0.1.0 lacks ID_LIKE, so of an unlisted derivative it tells only the package manager.
_BY_MANAGER: dict[str, type[Distro]] = {"apt": DebBased, "dnf": Rhel, "zypper": Suse, "pacman": Arch}


def distro_of(found: System, matrix: Matrix) -> Distro:
    """Return the Distro of a system that was inspected, or that a text describes."""
    listed = matrix.identify(found.distribution, found.release, found.like, found.base_label)
    glibc = release(found.glibc.value or "") or listed.glibc
    if found.boots_image:
        return Ostree(replace(listed, glibc=glibc, manager="", repository="", drivers=()), matrix)
    system = replace(listed, glibc=glibc, manager=found.package_manager or listed.manager)
    return distro_for(found.distribution, system, matrix)


def distro_for(name: str, system: OperatingSystem, matrix: Matrix) -> Distro:
    """Return the Distro of the distribution `name`, which is `system` or derives from it."""
    base = matrix.distribution(system.distribution)
    family = FAMILIES[base.family] if base and base.family else _BY_MANAGER.get(system.manager, Distro)
    own = matrix.distribution(name)
    if own is None:
        return family(system, matrix)
    return family(system, matrix, epel_package=own.epel_package, has_own_drivers=own.own_drivers)
