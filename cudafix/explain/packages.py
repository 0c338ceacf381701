"""Name the GPU packages that a text may show, in a traceback or in a package list."""

from cudafix.frameworks.names import COMPANIONS, PACKAGED, extensions_with

# Packages with GPU code of their own, which another build of the framework does not replace.
EXTENSIONS = frozenset(
    {
        *extensions_with("compiled"),
        *COMPANIONS,
        *("bitsandbytes", "ctranslate2", "deep-ep", "deep-gemm", "exllamav2", "llama-cpp-python"),
        *("sgl-kernel", "sglang-kernel"),
    }
)
GPU_PACKAGES = EXTENSIONS | {*PACKAGED, "faster-whisper", "numba", "sglang", "tensorrt", "tensorrt-llm", "triton"}

# The top-level modules whose distribution has another name.
_DISTRIBUTIONS = {
    "awq_ext": "autoawq-kernels",
    "cupy_backends": "cupy",
    "flash_attn_2_cuda": "flash-attn",
    "flashinfer": "flashinfer-python",
    "jax_cuda12_plugin": "jax",
    "jax_cuda13_plugin": "jax",
    "jax_plugins": "jax",
    "jaxlib": "jax",
    "libpyg": "pyg-lib",
    "llama_cpp": "llama-cpp-python",
    "numba_cuda": "numba-cuda",
    "selective_scan_cuda": "mamba-ssm",
    "tensorflow_core": "tensorflow",
}


def distribution_of(module: str) -> str:
    """Return the name under which pip knows a top-level module: flash-attn for flash_attn_2_cuda."""
    return _DISTRIBUTIONS.get(module) or module.removesuffix("_cuda").strip("_").replace("_", "-").lower()
