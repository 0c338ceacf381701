"""The GPU back end of a program that is built on ggml, such as Ollama or llama.cpp."""

from typing import Literal

from msgspec import Struct

from cudafix.model.versions import numbers


class Backend(Struct, frozen=True):
    program: Literal["ollama", "ggml"]
    # "other": it reaches a GPU through Vulkan, ROCm or the like. "unknown": its back ends were not found.
    kind: Literal["cuda", "other", "cpu", "unknown"]
    folder: str = ""  # where its back ends are
    refuses_old_drivers: bool = False  # Ollama applies `ollama_least_branch` to this one


def ollama_least_branch(cuda: str, sm: int) -> int:
    """Return the oldest driver branch on which Ollama lets its CUDA 12 back end use a GPU, or 0 for any."""
    if numbers(cuda) >= (12, 8) and sm < 70:
        return 570
    return 550 if numbers(cuda) >= (12, 4) else 0
