"""Choose the release of torchvision or torchaudio for a build of PyTorch."""

from compat_matrix import Matrix
from cudafix.frameworks.builds import Build
from cudafix.model.versions import numbers, series


def paired_release(name: str, torch: str, bounds: str, matrix: Matrix) -> str | None:
    """Return what goes with a release of PyTorch: "0.22.1", "0.22" for any patch of it, or ">=2.11".

    `bounds` are the request's. An exact pin may name a first release that was withdrawn, and installers then take it.
    """
    paired = matrix.companion_version(torch, name)
    pins = [clause.removesuffix(".*") for clause in bounds.split(",")]
    if paired and paired[0].isdigit() and numbers(torch)[2:] == (0,) and f"=={series(paired)}.0" in pins:
        return f"{series(paired)}.0"
    return paired


def is_withdrawn(name: str, torch: str, bounds: str, matrix: Matrix) -> bool:
    """Tell whether the bounds pin a first release that PyPI has withdrawn for its wrong requirement on torch."""
    return paired_release(name, torch, bounds, matrix) != matrix.companion_version(torch, name)


def labelled_release(name: str, torch: Build, bounds: str, matrix: Matrix) -> str:
    """Return the newest release within the bounds that PyTorch's index has for a variant. Empty if none is known.

    A release that serves many PyTorches is built for the variants of the one that was current when it came out.
    """
    from packaging.specifiers import SpecifierSet  # check imports this module, and has no use for the function

    torches = matrix.package_releases("torch", "linux-x86_64")
    for release in reversed(matrix.package_releases(name, "linux-x86_64")):
        if not SpecifierSet(bounds).contains(release.version) or not release.is_built_for(torch.version):
            continue
        current = [row.version for row in torches if row.date <= release.date]
        if current and any(row.variant == torch.variant for row in matrix.torch_builds(current[-1])):
            return release.version
    return ""
