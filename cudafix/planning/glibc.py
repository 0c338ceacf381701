"""Steps and notes for a toolkit whose headers clash with the system's glibc."""

from collections.abc import Sequence

from compat_matrix import Matrix
from cudafix.actions.base import Manual
from cudafix.actions.plan import Step
from cudafix.model.wording import listing
from cudafix.planning.privileges import Privilege
from cudafix.planning.toolkits import toolkit_home
from cudafix.solver.libraries import glibc_clash
from cudafix.solver.solution import Libraries
from cudafix.solver.target import Target


def patch_step(header: str, functions: Sequence[str], why: str, privilege: Privilege) -> Step:
    """Return the step that declares functions in crt/math_functions.h as glibc does. It edits NVIDIA's file."""
    # sed replaces the file, so a copy that is hard-linked to it, as in uv's cache, stays as it was.
    script = rf"s/^(extern .* ({'|'.join(functions)})\((double|float) x\));/\1 noexcept(true);/"
    reason = (
        f"{why} nvcc compiles nothing until {listing(functions)} are declared as glibc declares them. "
        "The original stays beside it, as math_functions.h.orig."
    )
    action = Manual((("sed", "-E", "-i.orig", script, header),))
    return Step(title="Patch the toolkit's math_functions.h", reason=reason, action=action, privilege=privilege)


def glibc_steps(libraries: Libraries, target: Target, matrix: Matrix) -> list[Step]:
    """Return the patch for a toolkit that the plan installs, if its release needs one on this system."""
    functions = glibc_clash(libraries.cuda, target, matrix)
    present = target.toolkit(libraries.cuda)
    if not functions or (present and present.nvcc):  # `check` judges an installed one by its real headers
        return []
    header = f"{toolkit_home(libraries.cuda, target, matrix)}/include/crt/math_functions.h"
    why = f"CUDA {libraries.cuda}'s headers clash with this system's glibc, and no later release fits."
    return [patch_step(header, functions, why, "user" if target.rootless_home else "root")]


def glibc_notes(libraries: Libraries, target: Target, matrix: Matrix) -> list[str]:
    """Say how a release that clashes with this system's glibc can compile all the same."""
    if not glibc_clash(libraries.cuda, target, matrix):
        return []
    clash = f"The headers of CUDA {libraries.cuda}, as NVIDIA ships them, clash with this system's glibc."
    if libraries.channel == "conda":
        return [f"{clash} conda's compiler brings an older glibc's headers, so build with the environment active."]
    if libraries.channel == "installed":
        return [f"{clash} `cudafix check` tells whether the installed ones do."]
    return [f"{clash} conda-forge's toolkit needs no patch, since its compiler brings an older glibc's headers."]
