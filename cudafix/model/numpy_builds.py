"""A package that was built for NumPy 1, in an environment that has NumPy 2."""

from typing import Literal

from msgspec import Struct

# "fails": the import raises an error. "warns": the import goes on without NumPy, or the module may never be imported.
# "misreads": an old pybind11 takes the item size of an array from the wrong place.
NumpyEffect = Literal["fails", "warns", "misreads"]


class NumpyBuild(Struct, frozen=True):
    workload: str  # its name
    effect: NumpyEffect
    binary: str = ""  # the module that shows it; empty if the matrix does
