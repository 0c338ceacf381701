"""Look up what keeps nvcc from compiling on a system."""

from compat_matrix.rows import GlibcClash
from compat_matrix.tables import Tables
from compat_matrix.versions import between


def glibc_clashes(tables: Tables, cuda: str, glibc: str) -> list[GlibcClash]:
    """Return the clashes between the headers of a CUDA release, as NVIDIA ships them, and those of a glibc."""
    if not cuda or not glibc:
        return []
    rows = tables.rows(GlibcClash)
    return [row for row in rows if between(cuda, "", row.cuda_last) and between(glibc, row.glibc_first, "")]


def clashing_functions(tables: Tables) -> list[str]:
    """Return every function over which some CUDA and some glibc clash."""
    return [name for row in tables.rows(GlibcClash) for name in row.functions]
