"""Join the look-ups of all tables into one Matrix, and load it."""

from collections.abc import Sequence

from compat_matrix.cuda import CudaTables
from compat_matrix.frameworks import FrameworkTables
from compat_matrix.gpus import GpuTables
from compat_matrix.releases import ReleaseTables
from compat_matrix.rows import About, Source
from compat_matrix.systems import SystemTables
from compat_matrix.tables import MatrixError


class Matrix(GpuTables, CudaTables, FrameworkTables, ReleaseTables, SystemTables):
    """Every look-up. None means that the matrix does not know, which is never the same as "no"."""

    @property
    def date(self) -> str:
        return self.rows(About)[0].date

    def describe_source(self, name: str) -> str:
        return next((row.what for row in self.rows(Source) if row.name == name), "your overlay")


_SHIPPED = Matrix()  # each table is read when it is first asked for


def load(overlays: Sequence[str] = ()) -> Matrix:
    """Return the shipped matrix, with the rows of these overlay files applied in order."""
    if not overlays:
        return _SHIPPED
    from compat_matrix.invariants import violations
    from compat_matrix.overlays import read_overlay

    matrix = Matrix(row for path in overlays for row in read_overlay(path))
    problem = next(violations(matrix), None)
    if problem:
        raise MatrixError(f"The overlay {', '.join(overlays)} does not agree with the matrix: {problem}.")
    return matrix
