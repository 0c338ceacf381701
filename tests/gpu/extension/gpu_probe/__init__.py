"""Run one kernel. The binary is opened with ctypes, so that building it needs no Python.h."""

import ctypes
from pathlib import Path

import torch  # noqa: F401  # it loads the libraries that the binary needs

(BINARY,) = Path(__file__).parent.glob("_C*.so")
_library = ctypes.CDLL(str(BINARY))
_library.describe.restype = ctypes.c_char_p


def require_success(status):
    if status:
        raise RuntimeError(f"CUDA error: {_library.describe(status).decode()}")


def double(number):
    value = ctypes.c_int(number)
    require_success(_library.double_it(ctypes.byref(value)))
    return value.value
