"""Describe a GPU package as a workload, with what it loads on either platform."""

import ntpath
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from cudafix.frameworks.extensions.binaries import Binaries, file_name, is_bundled_cuda, is_torch_library
from cudafix.frameworks.extensions.choosing import Choice
from cudafix.frameworks.extensions.setting import Setting
from cudafix.frameworks.reading import ProbeContext, cuda_of_sonames
from cudafix.model.errors import Unknown
from cudafix.model.facts import known
from cudafix.model.libraries import is_core_library, is_driver_library, is_gpu_library, stem, without_hash
from cudafix.model.requirements import normalised
from cudafix.model.snapshot import Binary, DlopenCall, Package, Workload
from cudafix.model.versions import major
from cudafix.model.windows import Load, Loading


class Extension(Struct, frozen=True, dict=True):
    """A GPU package. Where its loading code is not known and could plausibly load a library first, it is taken to."""

    context: ProbeContext
    setting: Setting
    binaries: Binaries
    choice: Choice

    @property
    def package(self) -> Package:
        return self.binaries.package

    def workload(self) -> Workload:
        """Describe the package's build, by the binaries that it cannot do without if there are any."""
        main = self.choice.essential or self.choice.others
        sonames = self.binaries.names_needed(main)
        workload = Workload(
            name=self.package.name,
            title=self.package.name,
            version=self.package.version,
            location=main[0],
            package=self.package.name,
            program=self.context.python.interpreter,
            cuda=cuda_of_sonames(self.context.matrix, filter(is_core_library, sonames), main[0]),
            binaries=tuple(self._in_use()),
            needs_a_binary=self.choice.needs_one,
            on_top_of="torch" if self.setting.torch else "",
        )
        cudnns = [name for name in map(without_hash, sonames) if stem(name) == "libcudnn"]
        if cudnns:
            workload.cudnn = known(str(major(cudnns[0])), main[0])
        return workload

    def linux_loads(self) -> tuple[DlopenCall, ...]:
        """Return the dlopen calls: PyTorch's, then those of its essential binaries, then the others'."""
        calls = list(self.setting.torch.openings) if self.setting.torch else []
        for path in self.choice.essential:
            calls += self._calls_for(path, required=True)
        for path in self.choice.others:
            calls += self._calls_for(path, required=False)
        return tuple(calls)

    def windows_loads(self, python: Loading) -> Loading:
        """Return how it loads CUDA's DLLs. Its code may add its own folders, CUDA_PATH or PATH to the search."""
        from cudafix.loader.windows.names import dll_of, soname_of

        context = self.context
        torch = self.setting.torch if self.setting.cuda else None
        added = [ntpath.dirname(path) for path in self.package.files]
        for toolkit in context.reader.path_list("CUDA_PATH")[:1]:
            added += [f"{toolkit}\\bin", f"{toolkit}\\bin\\x64"]
        preloaded = context.nvidia_dll_folders() if torch or self._requires_nvidia_wheels() else ()
        present = {soname_of(file_name(path)) for path in self.package.files}
        if torch:
            preloaded = (*context.find(torch.location, "lib"), *preloaded)
            present |= _loaded_by_torch_on_windows(context, torch)
        certain = self.choice.others if self.choice.needs_one else self.choice.essential
        sonames = [name for name in self.binaries.names_needed(certain) if is_core_library(name)]
        return replace(
            python,
            added=(*python.added, *dict.fromkeys(added)),
            preloaded=preloaded,
            loads=tuple(Load(dll_of(soname), "safe, then plain") for soname in sonames if soname not in present),
        )

    def _in_use(self) -> Iterator[Binary]:
        """Yield the binaries that Python opens, and the package's GPU code that they link to."""
        opened = [*self.choice.essential, *self.choice.others]
        essential = set(self.binaries.with_dependencies(self.choice.essential))
        linked = [path for path in self.binaries.with_dependencies(opened) if path in self.binaries.gpu_code]
        for path in dict.fromkeys([*opened, *linked]):
            yield Binary(path, essential=path in essential)

    def _calls_for(self, path: str, *, required: bool) -> Iterator[DlopenCall]:
        """Yield the call that opens a binary, and those that its GPU work leads to."""
        own = self.binaries.with_dependencies([path])
        names = self.binaries.names_needed([path])
        preloaded = (*self._from_torch(names), *self._from_other_wheels(names))
        # A package has to open its own libraries first, if no RPATH leads to them.
        searched = {folder for binary in own for folder in self._search_folders(binary)}
        for binary in own:
            if binary == path or posixpath.dirname(binary) not in searched:
                yield DlopenCall(binary, required=required, preload_paths=preloaded)

        is_needed = required or self.choice.needs_one
        for binary in own:
            cublas = self.binaries.opened_cublas.get(binary)
            sonames = [cublas] if cublas else []
            if is_needed and not required:
                sonames += filter(self._is_unavoidable, self.binaries.needed[binary])
            for soname in sonames:
                copies = [each for each in self.package.files if file_name(each) == soname and is_bundled_cuda(each)]
                copies += self._from_other_wheels([soname])
                yield DlopenCall(soname, opener=binary, required=is_needed, preload_paths=tuple(copies[:1]))

    def _search_folders(self, path: str) -> list[str]:
        """Return the folders in a binary's RPATH or RUNPATH."""
        try:
            elf = self.context.reader.files.elf(path)
        except Unknown:
            return []
        search_path = (elf.runpath or elf.rpath or "") if elf else ""
        origin = posixpath.dirname(path)
        folders = search_path.replace("${ORIGIN}", origin).replace("$ORIGIN", origin).split(":")
        return [posixpath.normpath(folder) for folder in folders]

    def _is_unavoidable(self, soname: str) -> bool:
        """Tell whether a library must be there whichever binary is used: it is CUDA's own, or all link to it."""
        return is_core_library(soname) or soname in self._needed_by_all

    @cached_property
    def _needed_by_all(self) -> set[str]:
        """The system's libraries that each of several binaries links to."""
        if len(self.choice.others) < 2:
            return set()
        common = set.intersection(*(set(self.binaries.names_needed([path])) for path in self.choice.others))
        own = set(map(file_name, self.package.files))
        return {name for name in common - own if not is_torch_library(name) and not is_gpu_library(name)}

    def _from_torch(self, names: list[str]) -> list[str]:
        """Return PyTorch's own libraries among the names. Its import loads them, however its build gets to them."""
        if not self.setting.torch:
            return []
        paths = [f"{self.setting.torch.location}/lib/{name}" for name in names if is_torch_library(name)]
        return list(filter(self.context.reader.exists, paths))

    def _from_other_wheels(self, names: list[str]) -> list[str]:
        """Return the files of other wheels that the package's Python code may load before it opens a binary."""
        if self.choice.is_listed:
            return []
        wanted = {name for name in names if not is_torch_library(name) and not is_driver_library(name)}
        required = self._requirements()
        # What links to PyTorch counts on it to load CUDA. Anything else may look for NVIDIA's wheels by itself.
        may_search = self._requires_nvidia_wheels() or (self.setting.cuda and not any(map(is_torch_library, names)))
        found: dict[str, str] = {}
        for package in self.context.packages:
            is_nvidias = package.name.startswith("nvidia-")
            if package.manager == "pip" and (package.name in required or (is_nvidias and may_search)):
                for path in package.files:
                    if file_name(path) in wanted:
                        found.setdefault(file_name(path), path)
        return [found[name] for name in sorted(found, key=lambda name: stem(name) != "libcublasLt")]  # cuBLAS needs it

    def _requirements(self) -> set[str]:
        return {normalised(re.split(r"[^\w.-]", line)[0]) for line in self.package.requires}

    def _requires_nvidia_wheels(self) -> bool:
        return any(name.startswith(("nvidia", "cuda", "lib")) for name in self._requirements())


def _loaded_by_torch_on_windows(context: ProbeContext, torch: Workload) -> set[str]:
    loaded = set(context.matrix.sonames(torch.cuda.value or "").values())
    loaded.update(context.needed(f"{torch.location}/lib/torch_cuda.dll"))
    if torch.cudnn.value:
        loaded.add(f"libcudnn.so.{major(torch.cudnn.value)}")
    return loaded
