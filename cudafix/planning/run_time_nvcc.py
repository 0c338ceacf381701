"""Give nvcc to the packages that compile kernels as they run, such as DeepSpeed and FlashInfer."""

from typing import NamedTuple

from compat_matrix import Matrix
from cudafix.actions.plan import Step
from cudafix.frameworks.names import has_trait
from cudafix.model.activation import VariableEdit
from cudafix.model.wording import listing
from cudafix.planning.nvcc import provide_nvcc
from cudafix.planning.toolkits import compiler_steps
from cudafix.solver.solution import Solution
from cudafix.solver.target import Environment, Target


class RunTimeNvcc(NamedTuple):
    requirements: tuple[str, ...] = ()  # for pip, beside the packages
    steps: tuple[Step, ...] = ()  # after pip's
    edits: tuple[VariableEdit, ...] = ()
    notes: tuple[str, ...] = ()


def run_time_nvcc(solution: Solution, environment: Environment, target: Target, matrix: Matrix) -> RunTimeNvcc:
    """Plan an nvcc of the stack's CUDA, if a package needs one. vLLM, which brings FlashInfer, does without."""
    brought = {pick.name for pick in solution.packages if pick.owner}
    names = [spec.name for spec in solution.request.other_packages if spec.name not in brought]
    users = listing(name for name in names if has_trait(name, "needs-nvcc"))
    if not users:
        return RunTimeNvcc()
    cuda, reason = solution.libraries.cuda, f"nvcc compiles the kernels of {users} when they are first used."
    if target.os != "linux":
        return RunTimeNvcc(notes=(f"{reason} Get it with `cudafix install cuda=={cuda}`.",))
    nvcc = provide_nvcc(cuda, environment, target, matrix, reason)
    steps = list(nvcc.steps)
    edits = [VariableEdit("CUDA_HOME", value=nvcc.home)]
    if nvcc.home.startswith(environment.prefix):  # wheels and conda have no lib64, where the packages look
        edits.append(VariableEdit("LIBRARY_PATH", prepend=(f"{nvcc.home}/lib",)))
    if nvcc.home != environment.prefix:  # conda's nvcc brings its own gcc
        steps += compiler_steps(nvcc.cuda, target, matrix)
    notes = (f"{reason} It also needs a C++ compiler and Python's headers.",)
    return RunTimeNvcc(nvcc.requirements, tuple(steps), tuple(edits), notes)
