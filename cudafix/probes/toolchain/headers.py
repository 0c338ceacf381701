"""Read how the headers of a toolkit and of glibc declare the math functions that both have."""

import glob
import posixpath
import re
from collections.abc import Sequence

from cudafix.host.machine import Host
from cudafix.model.patterns import regex
from cudafix.model.toolchain import MathHeader, Toolchain

_OF_TOOLKIT = ("include/crt/math_functions.h", "targets/*/include/crt/math_functions.h")
_OF_GLIBC = ("usr/include/bits/mathcalls.h", "usr/include/*-linux-gnu/bits/mathcalls.h")
_LONGEST_HEADER = 1 << 20

# extern __DEVICE_FUNCTIONS_DECL__ __device_builtin__ double rsqrt(double x);
_WITHOUT_NOEXCEPT = regex(r"\nextern [\w \t]{1,200}[ \t](\w+)\((?:double|float) \w+\)[ \t]*;")
# __MATHCALL (rsqrt,, (_Mdouble_ __x));
_GLIBC_DECLARATION = regex(r"__MATHCALL(?:_VEC)? ?\((\w+),")


def toolkit_math_header(host: Host, home: str, functions: Sequence[str]) -> MathHeader | None:
    """Return a toolkit's header, with those of `functions` that it declares without an exception specification."""
    path = _first(host, home, _OF_TOOLKIT)
    text = host.text(path, _LONGEST_HEADER) if path else ""
    if not text:
        return None
    declared = set(_WITHOUT_NOEXCEPT.findall(f"\n{text}"))
    return MathHeader(path=path, functions=tuple(name for name in functions if name in declared))


def glibc_math_header(host: Host, toolchain: Toolchain, functions: Sequence[str]) -> MathHeader | None:
    """Return the header of glibc's that nvcc would include, with those of `functions` that it declares."""
    path = _first(host, _sysroot(host, toolchain), _OF_GLIBC)
    text = host.text(path, _LONGEST_HEADER) if path else ""
    if not text:
        return None
    declared = set(_GLIBC_DECLARATION.findall(text))
    declared |= {f"{name}f" for name in declared}  # the header is included once for each type
    flags = " ".join(host.variables.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
    if "-U_GNU_SOURCE" in flags:  # glibc then keeps these functions to itself
        declared = set()
    return MathHeader(path=path, functions=tuple(name for name in functions if name in declared))


def _sysroot(host: Host, toolchain: Toolchain) -> str:
    """Return the folder with glibc's headers of conda's compiler, or "" for a compiler that uses the system's."""
    named = host.variables.get(toolchain.compiler_chosen_by, "")
    if toolchain.compiler:
        programs = [toolchain.compiler.path]
    elif toolchain.compiler_chosen_by != "PATH" and "/" in named:  # a compiler whose version is not known
        programs = re.findall(r"/[^\s'\"]+", named)
    else:
        programs = host.which("gcc")[:1]
        if toolchain.nvcc:
            programs.append(toolchain.nvcc.path)
    for program in programs:
        prefix = posixpath.dirname(posixpath.dirname(program))
        sysroot = _first(host, prefix, ("*-conda*-linux-gnu/sysroot",))
        if sysroot:
            return sysroot
    return ""


def _first(host: Host, folder: str, patterns: Sequence[str]) -> str:
    for pattern in patterns:
        for path in host.files.glob(f"{glob.escape(folder)}/{pattern}"):
            return path
    return ""
