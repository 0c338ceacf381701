"""Provide a Python environment with nvcc and the headers of its CUDA release, without root where possible."""

from typing import NamedTuple

from compat_matrix import Matrix
from cudafix.actions.plan import Step
from cudafix.model.snapshot import Toolkit
from cudafix.model.versions import major, numbers, release
from cudafix.planning.environments import conda_step, has_conda_spec, wheel_folder
from cudafix.planning.toolkits import conda_has_components, toolkit_home, toolkit_steps
from cudafix.solver.target import Environment, Target

_WHEEL_EXTRAS = "cccl,cudart,nvcc"  # cuda_fp16.h includes CCCL's headers, which nvcc's wheel does not require


class ProvidedNvcc(NamedTuple):
    home: str  # for CUDA_HOME
    cuda: str  # its release
    steps: tuple[Step, ...] = ()
    requirements: tuple[str, ...] = ()  # for pip. They may be installed already

    @property
    def is_from_wheels(self) -> bool:
        """Whether it lacks lib64 and the unversioned names of libraries, such as libcudart.so."""
        return bool(self.requirements)


def provide_nvcc(
    cuda: str, environment: Environment, target: Target, matrix: Matrix, reason: str, *, from_wheels: bool = True
) -> ProvidedNvcc:
    """Take the first of: an installed toolkit, NVIDIA's wheels, conda's packages, and a new toolkit.

    `reason` is a sentence on what needs it.
    """
    installed = _installed_toolkit(cuda, target, matrix)
    if installed:
        return ProvidedNvcc(installed.home, release(installed.version.value or ""))
    is_conda = environment.kind == "conda" and conda_has_components(cuda, matrix)
    conda_specs = [f"cuda-nvcc={cuda}", f"cuda-libraries-dev={cuda}"]
    if is_conda and all(has_conda_spec(spec, environment) for spec in conda_specs):
        return ProvidedNvcc(environment.prefix, cuda)
    # Before they came to share a folder, the compiler's wheel held ptxas but no nvcc.
    if from_wheels and matrix.has_feature("cuda", "wheels-share-folder", cuda):
        home = wheel_folder(environment, f"cu{major(cuda)}")
        return ProvidedNvcc(home, cuda, requirements=(f"cuda-toolkit[{_WHEEL_EXTRAS}]=={cuda}.*",))
    if is_conda:
        specs = [*conda_specs, f"cuda-version={cuda}"]
        step = conda_step(f"Install the compiler and headers of CUDA {cuda}", reason, "install", specs, environment)
        return ProvidedNvcc(environment.prefix, cuda, (step,))
    return ProvidedNvcc(toolkit_home(cuda, target, matrix), cuda, tuple(toolkit_steps(cuda, reason, target, matrix)))


def _installed_toolkit(cuda: str, target: Target, matrix: Matrix) -> Toolkit | None:
    """Return this release's toolkit, or else the newest earlier one of its major version that knows the GPUs.

    A later one may call functions that the environment's runtime lacks.
    """
    suitable = {}
    for toolkit in target.toolkits:
        found = release(toolkit.version.value or "")
        if not toolkit.nvcc or major(found) != major(cuda) or numbers(found) > numbers(cuda):
            continue
        if found == cuda or all(matrix.cuda_runs_on(found, sm) for sm in target.sms):
            suitable[found] = toolkit
    return suitable[max(suitable, key=numbers)] if suitable else None
