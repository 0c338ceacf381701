"""Request a stack that was chosen for this machine again for an empty one: an image, or a new conda environment."""

from compat_matrix import Matrix
from cudafix.actions.plan import Plan
from cudafix.frameworks.names import PACKAGED
from cudafix.model.errors import UsageError
from cudafix.model.request import Request
from cudafix.model.versions import series
from cudafix.planning.described import described_target
from cudafix.planning.targets import target_for
from cudafix.projects import parse_specs
from cudafix.rules.context import CheckContext
from cudafix.solver.libraries import channel_has_cuda, cudnn_versions
from cudafix.solver.target import Target

_IMAGES = {"ubuntu": "ubuntu", "debian": "debian", "rhel": "rockylinux/rockylinux", "amzn": "amazonlinux"}
_USUAL_SYSTEM = "ubuntu24.04"


def described(request: Request, plan: Plan, context: CheckContext | None, matrix: Matrix, *, is_image: bool) -> Request:
    """Return a request for the same GPUs, driver, Python and frameworks, with nothing installed."""
    target = target_for(context) if context else described_target(matrix, request.gpus, os=request.os)
    known = matrix.operating_system(target.system.distribution, target.system.release)
    system = known.distribution + known.release if known else "linux"
    if is_image and not base_image(system):
        system = _USUAL_SYSTEM
    pins = [f"{name}=={plan.stack[name].partition('+')[0]}" for name in PACKAGED if name in plan.stack]
    if not pins and "cuda" in plan.stack:
        pins = [f"cuda=={plan.stack['cuda']}"] if is_image else _on_conda_forge(request, plan, target, matrix)
    return Request(
        specs=(*request.specs, *pins),
        requirement_files=request.requirement_files,
        overlays=request.overlays,
        resolve=request.resolve,
        as_of=request.as_of,
        relax=request.relax,
        gpus=request.gpus or tuple(f"sm_{sm}" for sm in target.sms),
        driver=plan.stack.get("driver", ""),
        os=system + ("-aarch64" if target.processor == "aarch64" else ""),
        python_version=plan.stack.get("python", ""),
    )


def _on_conda_forge(request: Request, plan: Plan, target: Target, matrix: Matrix) -> list[str]:
    """Return pins for a toolkit by itself. The plan's own source may have releases that conda-forge lacks."""
    cuda, hint = plan.stack["cuda"], "Ask for another release, or use --format dockerfile."
    if not channel_has_cuda("conda", cuda, target, matrix):
        raise UsageError(f"The matrix knows of no CUDA {cuda} on conda-forge.", hint)
    if "cudnn" not in plan.stack:
        return [f"cuda=={cuda}"]
    asked = [spec for spec in parse_specs(request.specs) if spec.name == "cudnn"]
    offered = cudnn_versions("conda", cuda, target, matrix)
    versions = [version for version in offered if all(spec.admits(version) for spec in asked)]
    if not versions:
        raise UsageError(f"The matrix knows of no such cuDNN for CUDA {cuda} on conda-forge.", hint)
    return [f"cuda=={cuda}", f"cudnn=={series(versions[-1])}"]


def base_image(system: str) -> str:
    """Return the container image for a system as `--os` names it, or nothing if none is known."""
    name = system.removesuffix("-aarch64")
    distribution = name.rstrip("0123456789.")
    is_known = distribution in _IMAGES and name != "rhel7"
    return f"{_IMAGES[distribution]}:{name.removeprefix(distribution)}" if is_known else ""
