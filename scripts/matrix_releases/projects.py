"""The projects in the table, and which of their releases are worth unpacking."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from matrix_releases.index import File

SINCE = "2023-01-01"
SMALL_WHEEL = 12 << 20  # every release of a project with binaries is unpacked, if it is no larger


class Project(NamedTuple):
    name: str
    large_wheels: int = 0  # how many of its large wheels are unpacked; with 0, none of any size is
    follows_torch: bool = False  # its binaries link to PyTorch
    needs_its_kernels: bool = True  # if not, it works on other GPUs too, and its architectures are left out
    plugin: str = ""  # part of the name of binaries that it loads only when asked to
    uses_cudnn: bool = False  # even where its binaries do not name the soname
    extra: str = ""  # older releases kept under it the requirements without which they do not use a GPU
    version_file: str = ""  # where it states the CUDA and the cuDNN that it opens under names without a version
    since: str = SINCE  # later for a project that releases every few days


PROJECTS = (
    Project("torch"),
    Project("torchcodec", 4, follows_torch=True),
    Project("torchao", 4, follows_torch=True, needs_its_kernels=False),
    Project("torchvision", 4, follows_torch=True),
    Project("torchaudio", 4, follows_torch=True),
    Project("xformers", 8, follows_torch=True),
    Project("bitsandbytes"),  # the names of its binaries tell their CUDA, and each has other architectures
    Project("ctranslate2", 11),
    Project("faster-whisper"),
    Project("onnxruntime-gpu", 16, plugin="tensorrt", uses_cudnn=True),
    Project("sglang-kernel", 3, follows_torch=True),
    Project("vllm", 7, follows_torch=True),
    Project("sgl-kernel", 2, follows_torch=True),
    Project("sglang", extra="srt"),
    Project("flash-attn"),
    Project("flashinfer-python"),
    Project("deepspeed"),
    Project("triton"),
    Project("llama-cpp-python"),
    Project("tensorrt"),
    Project("tensorrt-cu12"),
    Project("tensorrt-cu13"),
    Project("numba"),
    Project("cudf-cu12"),
    Project("cudf-cu13"),
    Project("faiss-gpu", 1),
    Project("faiss-gpu-cu12", 2),
    Project("libcudf-cu12", 1),
    Project("libcudf-cu13", 1),
    Project("paddlepaddle-gpu", 1, version_file="paddle/version/__init__.py"),
    Project("whisperx"),
    Project("unsloth", since="2026-06-01"),
    Project("facenet-pytorch"),
    Project("torchdata"),
)


def to_unpack(project: Project, wheels: Iterable[File], line_of: Callable[[File], Hashable]) -> set[File]:
    """Choose among a project's wheels: the small ones, and the last release of each of the newest lines.

    A line is a minor release, or all the releases for one PyTorch. Its last release is the one that a plan would take.
    """
    if not project.large_wheels:
        return set()
    newest_first = sorted(wheels, key=lambda wheel: wheel.version, reverse=True)
    last_of_line: dict[Hashable, File] = {}
    for wheel in newest_first:
        last_of_line.setdefault(line_of(wheel), wheel)
    small = {wheel for wheel in newest_first if wheel.size <= SMALL_WHEEL}
    large = [wheel for wheel in last_of_line.values() if wheel not in small]
    return small | set(large[: project.large_wheels])
