"""Find the CUDA back end that a program built on ggml would use. Without one it runs on the CPU, and says little."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from compat_matrix import Matrix, coverage
from cudafix.frameworks.kernels import architectures_in
from cudafix.frameworks.reading import cuda_of_sonames, needed_by
from cudafix.host.machine import Host
from cudafix.loader.process import ProcessModel
from cudafix.loader.search import Searcher
from cudafix.model.backends import Backend, ollama_least_branch
from cudafix.model.errors import Unknown
from cudafix.model.facts import Fact, absent, known
from cudafix.model.libraries import is_driver_library
from cudafix.model.snapshot import DlopenCall, Snapshot, Workload
from cudafix.model.versions import major, numbers

_CUDA = re.compile(r"libggml-cuda(-[\w-]+)?\.so")
_CPU = re.compile(r"libggml-cpu[\w.-]*\.so")
_OTHER_GPU = re.compile(r"libggml-(vulkan|hip|sycl|opencl|musa|cann|webgpu|openvino)\.so")
_RUNTIME_FILE = re.compile(r"libcudart\.so\.(\d\d\.\d+)\.\d+")
_JETPACKS = {"R35": "cuda_jetpack5", "R36": "cuda_jetpack6"}


@dataclass(frozen=True)
class _Choice:
    """One CUDA back end."""

    path: str
    openings: tuple[DlopenCall, ...]
    cuda: Fact[str]
    architectures: tuple[str, ...]
    refuses_old_drivers: bool = False


class BackendProbe:
    def __init__(self, host: Host, matrix: Matrix, snapshot: Snapshot, workload: Workload) -> None:
        self._host, self._matrix, self._snapshot, self._workload = host, matrix, snapshot, workload
        self._searcher = Searcher(host.files, snapshot.system.loader, snapshot.variables, host.working_folder)
        self._folder, self._name = posixpath.split(host.real(workload.program))

    def fill_in(self) -> None:
        """Give the workload its back end, with the calls that open it, its CUDA and its architectures."""
        if self._name == "ollama":
            self._of_ollama()
        else:
            self._of_ggml()

    def _of_ollama(self) -> None:
        """Ollama tries each folder of lib/ollama, and keeps the newest that serves every GPU."""
        homes = (f"{posixpath.dirname(self._folder)}/lib/ollama", f"{self._folder}/lib/ollama")
        home = next(filter(self._host.exists, homes), self._folder)
        folders = [home, *(f"{home}/{name}" for name in self._ollama_folders(home))]
        files = self._files_in(folders)
        # The releases that run llama-server are those that check the driver's version.
        checks_driver = self._host.exists(f"{home}/llama-server")
        choices = []
        for path in files:
            folder, name = posixpath.split(path)
            if _CUDA.fullmatch(name):
                searched = folders if folder == home else [home, folder]
                choices.append(self._opened(path, searched, checks_driver and folder.endswith("/cuda_v12")))
        self._settle("ollama", choices, files)

    def _ollama_folders(self, home: str) -> list[str]:
        """List the folders that Ollama would try. A Jetson's, or one that the user names, is the only one."""
        names = self._host.names(home)
        platform = self._snapshot.platform
        jetpack = _JETPACKS.get(platform.model.removeprefix("L4T ")[:3], "") if platform.kind == "jetson" else ""
        for only in (self._host.variables.get("OLLAMA_LLM_LIBRARY", ""), jetpack):
            if only in names:
                return [only]
        return [name for name in names if not name.startswith(("cuda_jetpack", "lib"))]

    def _of_ggml(self) -> None:
        """A back end is linked in, or else opened from the program's folder, the working one or the library's."""
        process = self._process(())
        loaded = [lookup.loaded.path for lookup in process.lookups if lookup.loaded] if process else []
        linked = [path for path in loaded if _CUDA.match(posixpath.basename(path))]
        if linked:
            self._settle("ggml", [self._choice(linked[0], (), ())], loaded)
            return
        folders = [self._folder]
        for path in loaded:
            if posixpath.basename(path).startswith("libggml-base."):
                folders += [self._host.working_folder, *self._host.files.glob(f"{posixpath.dirname(path)}/ggml/*")]
                folders.append(f"{posixpath.dirname(path)}/ggml")
        files = self._files_in(folders)
        uses_ggml = len(folders) > 1
        if uses_ggml:
            files += self._host.path_list("GGML_BACKEND_PATH")
        choices = [self._opened(path, ()) for path in files if _CUDA.fullmatch(posixpath.basename(path))]
        # With a library missing, a back end may be linked in all the same.
        is_whole = bool(process and not any(lookup.fails for lookup in process.lookups))
        if choices or (uses_ggml and is_whole and not self._workload.cuda.value):
            self._settle("ggml", choices, [*loaded, *files])

    def _files_in(self, folders: Sequence[str]) -> list[str]:
        distinct = dict.fromkeys(folders)
        return [posixpath.join(folder, name) for folder in distinct for name in self._host.names(folder)]

    def _opened(self, path: str, own_folders: Sequence[str], refuses_old_drivers: bool = False) -> _Choice:
        """Describe a back end that is opened at run time, with `own_folders` first on the library search path."""
        own = list(self._own_libraries(path, own_folders, set()))
        # Without a GPU it is meant not to load.
        calls = [DlopenCall(library, required=False) for library in own]
        calls.append(DlopenCall(path, required=not self._snapshot.gpus.is_absent))
        return self._choice(path, tuple(calls), own, refuses_old_drivers)

    def _own_libraries(self, path: str, folders: Sequence[str], seen: set[str]) -> Iterator[str]:
        """Yield what a library needs from these folders, each after what that needs in turn."""
        for name in needed_by(self._host, path):
            copy = next(filter(self._host.exists, (f"{folder}/{name}" for folder in folders)), "")
            if copy and name not in seen:
                seen.add(name)
                yield from self._own_libraries(copy, folders, seen)
                yield copy

    def _choice(
        self, path: str, calls: tuple[DlopenCall, ...], own: Sequence[str], refuses_old_drivers: bool = False
    ) -> _Choice:
        cuda = cuda_of_sonames(self._matrix, needed_by(self._host, path), path)
        for library in map(self._host.real, own):
            runtime = _RUNTIME_FILE.fullmatch(posixpath.basename(library))
            if runtime:  # the runtime that came with it also tells the minor release
                cuda = known(runtime[1], library)
        return _Choice(path, calls, cuda, architectures_in(self._host, path), refuses_old_drivers)

    def _settle(self, program: Literal["ollama", "ggml"], choices: Sequence[_Choice], files: Sequence[str]) -> None:
        """Record the back end that is used. If none works, that is the one which is nearest to working."""
        workload = self._workload
        if choices:
            chosen = max(choices, key=self._rank)
            workload.backend = Backend(program, "cuda", posixpath.dirname(chosen.path), chosen.refuses_old_drivers)
            workload.openings = chosen.openings
            if chosen.cuda.value:
                workload.cuda = chosen.cuda
            if chosen.architectures:
                workload.architectures = known(chosen.architectures, chosen.path)
            return
        cpus = [path for path in files if _CPU.match(posixpath.basename(path))]
        if any(_OTHER_GPU.match(posixpath.basename(path)) for path in files):
            workload.backend = Backend(program, "other")
        elif cpus:
            workload.backend = Backend(program, "cpu", posixpath.dirname(cpus[0]))
            workload.cuda = absent(workload.backend.folder)
        else:
            workload.backend = Backend(program, "unknown")

    def _rank(self, choice: _Choice) -> tuple[int, int, int, int]:
        """Order back ends by the GPUs that they serve, would serve with their libraries, and have kernels for."""
        sms = [gpu.sm for gpu in self._snapshot.gpus.value or () if gpu.sm]
        compiled = [sm for sm in sms if not choice.architectures or coverage(choice.architectures, sm) != "none"]
        driven = [sm for sm in compiled if self._driver_runs(choice, sm)]
        served = driven if self._loads(choice) else []
        cuda = major(choice.cuda.value or "")
        # Where the driver runs none, or is not known, the oldest CUDA asks the least of it.
        return len(served), len(driven), len(compiled), cuda if driven else -cuda

    def _driver_runs(self, choice: _Choice, sm: int) -> bool:
        installed, cuda = self._snapshot.driver, choice.cuda.value or ""
        nvml = installed.nvml.value
        driver = installed.stated or installed.loaded.value or (nvml.driver if nvml else "")
        if not driver or (choice.refuses_old_drivers and major(driver) < ollama_least_branch(cuda, sm)):
            return False
        newest = self._matrix.cuda_of_driver(driver) or ""
        if coverage(choice.architectures, sm) == "ptx":
            return numbers(newest) >= numbers(cuda)[:2]
        return major(newest) >= major(cuda)

    def _loads(self, choice: _Choice) -> bool:
        process = self._process(choice.openings)
        failed = [lookup.name for lookup in process.lookups if lookup.fails] if process else []
        return all(map(is_driver_library, failed))

    def _process(self, calls: Sequence[DlopenCall]) -> ProcessModel | None:
        """Return the program's process after these calls, or None if its files cannot be read."""
        try:
            process = ProcessModel(self._searcher, self._workload.program)
            for call in calls:
                process.open(call)
        except Unknown:
            return None
        return process
