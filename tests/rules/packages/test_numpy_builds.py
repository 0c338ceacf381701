"""Builds for NumPy 1 in an environment with NumPy 2."""

import pytest

from tests.support.compiling import shared_object

CONFLICT = "framework.package-conflict"
NUMPY_1 = "numpy.core._multiarray_umath _ARRAY_API module compiled against ABI version"
NUMPY_2 = f"numpy._core._multiarray_umath {NUMPY_1}"
OLD_PYBIND11 = "pybind11 _ARRAY_API numpy.core.multiarray"
ARCHITECTURES = "sm_70 sm_75 sm_80"


@pytest.fixture
def numpy_2(loaded_t4):
    loaded_t4.venv()
    loaded_t4.wheel("numpy", "2.2.6")
    return loaded_t4


def conflicts(machine):
    return [severity for fault, severity in machine.faults() if fault == CONFLICT]


def torch(machine, version, strings=""):
    machine.torch(version, "12.1.105", "8.9.2.26", f"{ARCHITECTURES}\\0{strings}")


def extension(machine, *modules):
    machine.toolkit("11.2.152")
    files = {
        f"search/_{place}.cpython-310-x86_64-linux-gnu.so": shared_object("_s.so", ["libcublas.so.11"], note=strings)
        for place, strings in enumerate(modules)
    }
    machine.wheel("search-gpu", "1.7.2", files, ["numpy"])


@pytest.mark.parametrize(
    ("version", "strings", "expected"),
    [
        ("2.2.2", NUMPY_1, ["warning"]),
        ("2.2.2", "", ["warning"]),
        ("2.2.2", NUMPY_2, []),
        ("2.3.1", "", []),
        ("2.4.0", NUMPY_1, ["warning"]),
    ],
)
def test_the_binary_outranks_the_matrix_and_torch_only_warns(numpy_2, version, strings, expected):
    torch(numpy_2, version, strings)
    assert conflicts(numpy_2) == expected


def test_numpy_1_suits_it(loaded_t4):
    loaded_t4.venv()
    loaded_t4.wheel("numpy", "1.26.4")
    torch(loaded_t4, "2.2.2", NUMPY_1)
    assert conflicts(loaded_t4) == []


@pytest.mark.parametrize(("version", "cap"), [("2.10.1", "numpy<2"), ("2.8.4", "numpy<1.24")])
def test_tensorflow_dies_and_gets_the_numpy_that_it_needs(numpy_2, version, cap):
    numpy_2.toolkit("11.2.152", "8.1.1")
    numpy_2.tensorflow(version)
    assert conflicts(numpy_2) == ["error"]
    [command] = numpy_2.commands()
    assert command.endswith(cap)


@pytest.mark.parametrize(
    ("modules", "expected"),
    [([NUMPY_1], ["error"]), ([NUMPY_1, "none"], ["warning"]), ([OLD_PYBIND11], ["warning"]), ([NUMPY_2], [])],
)
def test_an_extension_is_judged_by_its_modules(numpy_2, modules, expected):
    extension(numpy_2, *modules)
    assert conflicts(numpy_2) == expected


def test_a_module_that_the_import_needs_makes_it_an_error(numpy_2):
    extension(numpy_2, NUMPY_1, "none")
    numpy_2.write(f"{numpy_2.site}/search/__init__.py", "from . import _0\n")
    assert conflicts(numpy_2) == ["error"]


def test_torch_is_raised_where_another_package_needs_numpy_2(numpy_2):
    torch(numpy_2, "2.2.2", NUMPY_1)
    numpy_2.wheel("opencv-python", "4.12.0.88", requires=['numpy<2.3.0,>=2; python_version >= "3.9"'])
    commands = " ".join(numpy_2.commands())
    assert "opencv-python 4.12.0.88" in numpy_2.said()
    assert "torch==2.3" in commands and "numpy<2" not in commands


def test_a_requirement_that_does_not_apply_is_no_obstacle(numpy_2):
    torch(numpy_2, "2.2.2", NUMPY_1)
    numpy_2.wheel("pandas", "2.3.0", requires=['numpy>=2.1; python_version >= "3.13"', "numpydoc>=3"])
    [command] = numpy_2.commands()
    assert command.endswith("numpy<2")
