"""A pasted text after it has been read: the stack that it states, and the known messages in it."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from compat_matrix import Matrix
from cudafix.frameworks.names import PACKAGED
from cudafix.model.hardware import Gpu
from cudafix.model.snapshot import Snapshot

# A copy in one of these is no reason to add its folder to LD_LIBRARY_PATH.
_NOT_FOR_LOADING = re.compile(r"/(stubs|compat|lib32|i386-linux-gnu)/")
_TENSORFLOW_WORDS = re.compile(r"list_physical_devices|tf\.test|Num GPUs Available|/job:localhost")


class Values(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The parts of a message that vary. Those that it does not give are "" or 0."""

    # Versions
    cuda: str = ""  # that a build is for
    runs: str = ""  # the newest CUDA that the driver runs
    toolkit: str = ""
    cudnn: str = ""
    python: str = ""
    build: str = ""  # a framework's
    driver: str = ""
    branch: str = ""  # the driver's
    module_version: str = ""  # the loaded kernel module's
    library_version: str = ""  # that of the driver's libraries
    kernel: str = ""
    found: str = ""
    wanted: str = ""
    limit: str = ""
    version: str = ""  # any other
    # The GPU
    gpu: str = ""
    pci_id: str = ""
    sm: int = 0
    lowest: str = ""  # the range of compute capabilities that a build supports
    highest: str = ""
    architectures: str = ""
    index: int = 0  # its number among the machine's GPUs
    load: int = 0  # percent
    mode: str = ""  # nvidia-smi's column for persistence or, on Windows, the driver model
    used: int = 0  # MiB
    total: int = 0
    # Errors
    code: int = 0
    xid: int = 0
    # Files
    library: str = ""
    path: str = ""  # of a library
    file: str = ""  # any other path
    folder: str = ""
    type: str = ""  # the first letter of a row of `ls -l`
    size: str = ""
    target: str = ""  # of a symlink
    # The rest
    name: str = ""  # of a symbol, a module or a package
    container: str = ""
    folders: str = ""  # LD_LIBRARY_PATH
    devices: str = ""  # CUDA_VISIBLE_DEVICES
    like: str = ""  # for a guess: the kind of known message that the line resembles

    def for_templates(self) -> dict[str, str]:
        """Return the values that are given, as text."""
        return {name: str(value) for name, value in msgspec.to_builtins(self).items()}


@dataclass(frozen=True)
class Match:
    """A known message, or a row of a listing, as the text has it."""

    kind: str
    text: str = ""  # empty if it was concluded from several places
    values: Values = field(default_factory=Values)
    note: str = ""  # further evidence, from the rest of the text
    package: str = ""  # the installed package that it comes from, by its path or its traceback

    @property
    def library_name(self) -> str:
        """The file name of the library that it is about, or ""."""
        return self.values.library or posixpath.basename(self.values.path)

    def as_kind(self, kind: str, note: str = "", **values: Any) -> "Match":
        """Return the same message as one of another kind, with further values."""
        return Match(kind, self.text, msgspec.structs.replace(self.values, **values), note or self.note, self.package)


class Paste:
    """What a text says. `snapshot` holds only what it states; the rest there is unknown."""

    def __init__(self, snapshot: Snapshot, matches: Iterable[Match], matrix: Matrix) -> None:
        self.snapshot = snapshot
        self.matches = list(matches)
        self.matrix = matrix
        self._by_kind: dict[str, list[Match]] = {}
        for match in self.matches:
            self._by_kind.setdefault(match.kind, []).append(match)

        rows = self.of("cached", "on-disk", "listed")
        # The libraries that the text lists, by file name.
        self.files = {
            posixpath.basename(row.values.path): row for row in rows if not _NOT_FOR_LOADING.search(row.values.path)
        }
        self.mentions_compat = any("/compat" in match.text for match in rows + self.of("library-path", "resolved"))

    def has(self, *kinds: str) -> bool:
        return any(kind in self._by_kind for kind in kinds)

    def of(self, *kinds: str) -> list[Match]:
        return [match for kind in kinds for match in self._by_kind.get(kind, ())]

    @property
    def driver_answers(self) -> bool:
        """Whether the text shows a GPU that the driver has started."""
        return self.has("smi-table", "gpu-listed", "gpu-seen", "gpu-works") and not self.has("smi-no-devices")

    @property
    def only_gpu(self) -> Gpu | None:
        """The text's GPU, if all that it names are of one compute capability."""
        gpus = self.snapshot.gpus.value or []
        return gpus[0] if len({gpu.sm or gpu.name for gpu in gpus}) == 1 else None

    @property
    def is_windows(self) -> bool:
        return self.snapshot.system.distribution == "windows"

    @property
    def is_macos(self) -> bool:
        return self.snapshot.system.distribution == "macos"

    @property
    def toolkit(self) -> str:
        """The CUDA toolkit's release, or ""."""
        toolkits = self.snapshot.toolkits
        return (toolkits[0].version.value or "") if toolkits else ""

    @property
    def driver_cuda(self) -> str:
        """The newest CUDA release that the driver runs, by nvidia-smi or else by the matrix, or ""."""
        driver = self.snapshot.driver
        if driver.nvml.value and driver.nvml.value.cuda:
            return driver.nvml.value.cuda
        if driver.loaded.value:
            return self.matrix.cuda_of_driver(driver.loaded.value) or ""
        return ""

    @property
    def kernels_with_module(self) -> list[str]:
        """The kernels for which the text lists a built NVIDIA module."""
        return [match.values.kernel for match in self.of("dkms-built")]

    @property
    def framework(self) -> str:
        """The framework that printed the messages, or else the only one that is listed, or ""."""
        names = [name for name in PACKAGED if self.has(f"in-{name}")]
        if not names:
            names = [workload.name for workload in self.snapshot.workloads]
        return names[0] if len(names) == 1 else ""

    def framework_of(self, complaint: Match) -> str:
        """Return the framework that a message of the kind no-gpu-in-framework is about, or ""."""
        if _TENSORFLOW_WORDS.search(complaint.text):
            return "tensorflow"
        return "torch" if "torch" in complaint.text else self.framework
