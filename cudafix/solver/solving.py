"""Solve a request, or give the facts that clash and the nearest requests that can be met."""

from collections.abc import Iterable

from compat_matrix import Matrix
from cudafix.model.errors import UsageError
from cudafix.model.hardware import ASK_A_GPU_NODE
from cudafix.projects.specs import Spec
from cudafix.solver.alternatives import alternatives
from cudafix.solver.clashes import clashes, platform_obstacle
from cudafix.solver.offers import with_toolkit
from cudafix.solver.package_reasons import package_clashes
from cudafix.solver.request import request_for
from cudafix.solver.search import Search
from cudafix.solver.solution import Conflict, Solution
from cudafix.solver.target import Target

_NAME_THE_GPU = "Name it with --gpu, as in --gpu 'RTX 3090' or --gpu sm_86."


class NoGpuPackage(UsageError):
    """The request names nothing that is known to need a GPU. Its dependencies still may."""


def solve(specs: Iterable[Spec], target: Target, matrix: Matrix) -> Solution | Conflict:
    """Choose the best stack for a request, or say why there is none."""
    request = with_toolkit(request_for(specs, target), target.platform, matrix)
    if not request.needs_gpu:
        hint = "Name a framework, such as torch, or cuda."
        raise NoGpuPackage("Nothing in the request needs a GPU on this system.", hint)
    _require_known_gpus(target)
    obstacle = platform_obstacle(target, matrix)
    if obstacle:
        return Conflict((obstacle,))
    search = Search(request, target, matrix)
    return search.best() or Conflict(package_clashes(search) or clashes(search), alternatives(search))


def _require_known_gpus(target: Target) -> None:
    if not target.gpus and target.is_login_node:
        raise UsageError(
            "This is a login node, and the right stack depends on the cluster's GPUs.",
            f"Name them, as in --gpu A100 --driver 535.183.01: {ASK_A_GPU_NODE}.",
        )
    if not target.gpus:
        raise UsageError("No NVIDIA GPU is in sight, and the right stack depends on it.", _NAME_THE_GPU)
    for gpu in target.gpus:
        if gpu.sm is None:
            raise UsageError(f"The compute capability of the {gpu.name} is not known.", _NAME_THE_GPU)
