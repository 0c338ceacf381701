"""What the well-known packages that come as source need in order to build, beyond a compiler."""

from collections.abc import Sequence
from typing import NamedTuple

from cudafix.frameworks.names import extensions_with
from cudafix.model.versions import numbers


class Recipe(NamedTuple):
    requires: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    job_mib: int = 2048
    needs_torch: bool = True
    lowest_sm: int = 0  # that its source has kernels for


# Without FORCE_BUILD, a setup.py downloads a wheel by PyTorch's version, which may be the very one that fails.
_RECIPES = {
    "flash-attn": Recipe(
        ("packaging", "psutil"),
        (("FLASH_ATTENTION_FORCE_BUILD", "TRUE"), ("NVCC_THREADS", "1")),
        job_mib=5120,
        lowest_sm=80,
    ),
    "mamba-ssm": Recipe(("packaging",), (("MAMBA_FORCE_BUILD", "TRUE"),), job_mib=4096),
    "causal-conv1d": Recipe(("packaging",), (("CAUSAL_CONV1D_FORCE_BUILD", "TRUE"),), job_mib=4096),
    "llama-cpp-python": Recipe(("scikit-build-core[pyproject]", "cmake"), needs_torch=False),
}
_LAST_WITH_CUBLAS_OPTION = (0, 2, 79)  # of llama-cpp-python, whose later releases refuse that name


def source_only_names() -> set[str]:
    """Return the packages of which PyPI has only the source."""
    return {*extensions_with("source-only"), *_RECIPES}


def recipe_for(name: str) -> Recipe:
    return _RECIPES.get(name, Recipe())


def architecture_variables(name: str, version: str, sms: Sequence[int], *, with_ptx: bool) -> dict[str, str]:
    """Return the variables that make a package compile its kernels, and for these architectures alone."""
    if name == "llama-cpp-python":
        is_old = bool(version) and numbers(version) <= _LAST_WITH_CUBLAS_OPTION
        options = ["-DLLAMA_CUBLAS=on" if is_old else "-DGGML_CUDA=on"]
        if sms:
            options.append(f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(map(str, sms))}")
        return {"CMAKE_ARGS": " ".join(options)}
    variables = {"FORCE_CUDA": "1"}  # many a setup.py builds for the CPU alone unless it sees a GPU
    if sms:
        listed = ";".join(f"{sm // 10}.{sm % 10}" for sm in sms)
        variables["TORCH_CUDA_ARCH_LIST"] = listed + ("+PTX" if with_ptx else "")
    if sms and name == "flash-attn":  # it knows only the first of each generation, whose code serves the rest
        generations = {max(sm - sm % 10, recipe_for(name).lowest_sm) for sm in sms}
        variables["FLASH_ATTN_CUDA_ARCHS"] = ";".join(map(str, sorted(generations)))
    return variables
