"""The facts about a machine that decide which of its binaries a package opens."""

from collections.abc import Callable
from typing import NamedTuple

from cudafix.loader.search import Searcher
from cudafix.model.facts import Fact
from cudafix.model.hardware import Gpu
from cudafix.model.snapshot import Workload


class Setting(NamedTuple):
    torch: Workload | None  # the environment's PyTorch, if that is built for CUDA or for the CPU alone
    gpus: Fact[list[Gpu]]
    searcher: Searcher | None  # None on Windows
    is_packaged: Callable[[str], bool]  # whether a package that has this soname is known for the machine

    @property
    def has_gpu(self) -> bool:
        return bool(self.gpus.value)

    @property
    def sms(self) -> list[int]:
        """The GPUs' compute capabilities, where they are known."""
        return sorted({gpu.sm for gpu in self.gpus.value or () if gpu.sm})

    @property
    def cuda(self) -> str:
        """PyTorch's CUDA release, or an empty string."""
        if not self.torch:
            return ""
        return self.torch.cuda.value or ""
