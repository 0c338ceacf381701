"""Tell the system packages of a driver by their names, and the driver's version by theirs."""

import re

from cudafix.model.versions import DRIVER_VERSION

# Only NVIDIA's repository, and those that copy its layout, have these. Ubuntu has cuda-drivers-fabricmanager-535.
NVIDIAS_OWN = (
    r"cuda-drivers(?!-fabricmanager-\d).*|nvidia-driver-(pinning-.*|cuda.*)|nvidia-open(-\d+)?|kmod-nvidia-.*-dkms"
)
FABRIC_MANAGER = "nvidia-fabricmanager"

# The metapackages, the kernel module and libcuda. Tools such as nvidia-settings serve several branches.
CORE_PATTERN = (
    r"nvidia-((tesla|legacy)-\w+-)?driver(-\d.*|-open|-cuda|-cuda-libs)?|(nvidia-open|cuda-drivers|nvidia)-\d+"
    r"|nvidia-open|cuda-drivers|nvidia-(headless|utils|dkms).*|nvidia-.*kernel.*-dkms|kmod-nvidia.*"
    r"|libcuda1.*|libnvidia-.*-cuda1|libnvidia-compute.*"
)
_PART = (
    r"(lib)?nvidia-(?!container|docker|cuda-|cudnn|gds|fs).*|libcuda1.*|libnv(cuvid|optix)1.*|cuda-drivers.*|libcudadebugger1"
    r"|libnvsdm.*"
    r"|(xserver-xorg-video|linux-modules|linux-objects|linux-signatures|a?kmod|xorg-x11-drv|firmware|lib(egl|gl1|glx|gles\d?))-nvidia.*"
)
# After the stem may come a branch, and in a plan a version.
_COMPANION = r"(nvidia-fabric-?manager(?:-dev|-devel)?|libnvidia-nscq|nvidia-imex|libnvsdm)(?:[-=]\d.*)?"


def is_core(name: str) -> bool:
    """Whether a package's version is always that of the driver which it belongs to."""
    return bool(re.fullmatch(CORE_PATTERN, re.split(r"[:=]|\.i686", name)[0]))


def may_be_nvidias(name: str, version: str) -> bool:
    """Whether a .deb is a core package with a revision such as NVIDIA gives: "-1", "-0ubuntu1" and the like.

    Distributions add their release to an update, as in "-0ubuntu0.24.04.1", but not to what they first ship.
    """
    return is_core(name) and bool(re.fullmatch(r".*-\d+(ubuntu1)?", version))


def is_part(name: str) -> bool:
    """Whether a package may belong to a driver, and so may go when another driver comes."""
    return bool(re.fullmatch(_PART, name))


def companion_stem(name: str) -> str:
    """Return the name, less any branch, of a package that works only with a driver of exactly its version.

    "nvidia-fabric-manager-535" gives "nvidia-fabricmanager". Any other package gives an empty string.
    """
    found = re.fullmatch(_COMPANION, name)
    if not found:
        return ""
    return found[1].replace("fabric-manager", "fabricmanager").replace("-devel", "-dev")


def spellings(name: str, branch: int) -> list[str]:
    """Return the names under which a repository may have a package of this branch, the given one first.

    NVIDIA has taken the branch out of its packages' names, and the hyphen out of Fabric Manager's.
    """
    stem = companion_stem(name)
    if stem:
        stems = [stem, stem.replace("-dev", "-devel")]
        stems += [each.replace("fabricmanager", "fabric-manager") for each in stems]
    elif found := re.fullmatch(r"(nvidia-open|cuda-drivers)(-\d+)?", name):
        stems = [found[1]]
    else:
        return [name]
    names = [re.sub(rf"=.*|-{DRIVER_VERSION}", "", name)]
    for each in stems:
        names += [f"{each}-{branch}", each]
    return list(dict.fromkeys(names))


def driver_version_in(package_version: str) -> str:
    """Return "580.65.06" for "3:580.65.06-1.el9", and an empty string for a version that is not a driver's."""
    found = re.match(rf"(?:\d+:)?({DRIVER_VERSION})", package_version)
    return found[1] if found else ""
