"""Which releases of a framework were built for NumPy 1, and what NumPy 2 does to them."""

from compat_matrix import Matrix
from cudafix.model.numpy_builds import NumpyEffect
from cudafix.model.patterns import regex
from cudafix.model.requirements import name_of
from cudafix.model.snapshot import Workload
from cudafix.model.versions import numbers

_FINAL_RELEASE = regex(r"[\d.]+(\+(cu\d+|cpu))?")
_UPPER_BOUND = regex(r"<=?([\d.]+)")


def effect_on(framework: Workload) -> NumpyEffect:
    """Return what NumPy 2 does to a build for NumPy 1. PyTorch alone catches the error, and goes on without NumPy."""
    return "warns" if framework.name == "torch" else "fails"


def predates_numpy_2(matrix: Matrix, workload: Workload, version: str) -> bool:
    """Tell whether `version` is a final release of the framework, and the matrix keeps it below NumPy 2."""
    if not _FINAL_RELEASE.fullmatch(version):
        return False
    for pin in matrix.pins(workload.name, workload.version):
        bound = _UPPER_BOUND.search(pin.requirement)
        if name_of(pin.requirement) == "numpy" and bound and (bound[1] == "2" or numbers(bound[1]) < (2,)):
            return True
    return False
