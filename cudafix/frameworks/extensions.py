"""Any other package with CUDA binaries: CTranslate2, flash-attn, bitsandbytes and their kind.

Their Python code is not read. Wherever it could plausibly have loaded a library first, it is taken to have done so.
"""

import ntpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cudafix.frameworks.kernels import constants, has_kernels
from cudafix.frameworks.names import part_of
from cudafix.frameworks.reading import ProbeContext, cuda_of_sonames
from cudafix.model.errors import Unknown
from cudafix.model.facts import known
from cudafix.model.libraries import is_core_library, stem
from cudafix.model.snapshot import Binary, DlopenCall, Package, Workload
from cudafix.model.versions import major
from cudafix.model.windows import Load, Loading

# NVIDIA's own packages, and the further wheels that frameworks come in.
_JUDGED_ELSEWHERE = re.compile(
    r"(nvidia|cuda|cupy|jax|tensorflow|tf-nightly|onnxruntime|tensorrt)(-.*)?|pytorch-triton"
)
_FEW_BINARIES = 12  # of a package with more, only those whose names hint at CUDA are read
_HINT = re.compile(r"cuda|gpu|nv|^_C[._]|^lib")
_SMALLEST_WITH_KERNELS = 1 << 20
_VARIANT = re.compile(r"cuda(\d\d+)\d(?=[._])")  # libbitsandbytes_cuda121.so
_TORCH_LIBRARY = re.compile(r"libtorch|libc10|(torch|c10)\w*\.dll")


@dataclass(frozen=True)
class Extension:
    """A package whose binaries need CUDA libraries that PyTorch has not loaded for it."""

    package: Package
    needs: dict[str, list[str]]  # the core libraries of each binary, by soname
    torch: Workload | None  # the environment's PyTorch, if that is a CUDA build
    loaded_by_torch: set[str]
    links_to_torch: bool

    def workload(self, context: ProbeContext) -> Workload:
        """Describe the package's build."""
        binary = next(iter(self.needs))
        sonames = _all_of(self.needs)
        workload = Workload(
            name=self.package.name,
            title=self.package.name,
            version=self.package.version,
            location=binary,
            package=self.package.name,
            program=context.python.interpreter,
            cuda=cuda_of_sonames(context.matrix, sonames, binary),
            binaries=tuple(Binary(path) for path in self.needs),
            on_top_of="torch" if self.torch and self.links_to_torch else "",
        )
        cudnns = [name for name in sonames if stem(name) == "libcudnn"]
        if cudnns:
            workload.cudnn = known(str(major(cudnns[0])), binary)
        return workload

    def linux_loads(self, context: ProbeContext) -> tuple[DlopenCall, ...]:
        """Return the dlopen calls. Only CUDA's libraries are required: what else a binary needs is not judged."""
        own = {_file_name(path): path for path in self.package.files}
        calls = list(self.torch.openings) if self.torch and self.links_to_torch else []
        for binary, sonames in self.needs.items():
            calls.append(DlopenCall(binary, required=False))
            for soname in sonames:
                if soname in self.loaded_by_torch:
                    continue
                preloaded: tuple[str, ...] = ()
                if soname in own:
                    preloaded = (own[soname],)
                elif self._may_preload_wheels():
                    preloaded = context.in_nvidia_wheels([soname])
                calls.append(DlopenCall(soname, opener=binary, preload_paths=preloaded))
        return tuple(calls)

    def windows_loads(self, context: ProbeContext, python: Loading) -> Loading:
        """Return how it loads CUDA's DLLs. Its code may add its own folders, CUDA_PATH or PATH to the search."""
        from cudafix.loader.windows.names import dll_of

        added = [ntpath.dirname(path) for path in self.package.files]
        for toolkit in context.reader.path_list("CUDA_PATH")[:1]:
            added += [f"{toolkit}\\bin", f"{toolkit}\\bin\\x64"]
        preloaded = context.nvidia_dll_folders() if self._may_preload_wheels() else ()
        if self.torch:
            preloaded = (*context.find(self.torch.location, "lib"), *preloaded)
        sonames = [soname for soname in _all_of(self.needs) if soname not in self.loaded_by_torch]
        return replace(
            python,
            added=(*python.added, *dict.fromkeys(added)),
            preloaded=preloaded,
            loads=tuple(Load(dll_of(soname), "safe, then plain") for soname in sonames),
        )

    def _may_preload_wheels(self) -> bool:
        return bool(self.torch) or any(line.startswith(("nvidia", "cuda", "lib")) for line in self.package.requires)


def find_extensions(context: ProbeContext, torch: Workload | None, *, has_gpu: bool) -> Iterator[Extension]:
    """Find the packages to judge. One that needs only what it or PyTorch brings cannot fail by itself."""
    if torch and not torch.cuda.value:
        torch = None
    loaded = _loaded_by_torch(context, torch) if torch else set()
    for package in context.packages:
        if package.manager != "pip" or not package.files:
            continue
        if _JUDGED_ELSEWHERE.fullmatch(package.name) or part_of(package.name, "build"):
            continue
        needs = _variant_in_use(context, _core_needs(context, package, has_gpu), torch)
        if not needs or not set(_all_of(needs)) - loaded - _own_libraries(context, package):
            continue
        links_to_torch = any(_TORCH_LIBRARY.match(name) for binary in needs for name in context.needed(binary))
        if torch or not links_to_torch:
            yield Extension(package, needs, torch, loaded, links_to_torch)


def _file_name(path: str) -> str:
    return ntpath.basename(path)  # splits at either kind of slash


def _own_libraries(context: ProbeContext, package: Package) -> set[str]:
    names = set(map(_file_name, package.files))
    if not context.reader.is_windows:
        return names
    from cudafix.loader.windows.names import soname_of

    return set(map(soname_of, names))


def _all_of(needs: dict[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(soname for sonames in needs.values() for soname in sonames))


def _loaded_by_torch(context: ProbeContext, torch: Workload) -> set[str]:
    loaded = set(context.matrix.sonames(torch.cuda.value or "").values())
    library = "torch_cuda.dll" if context.reader.is_windows else "libtorch_cuda.so"
    loaded.update(context.needed(f"{torch.location}/lib/{library}"))
    if torch.cudnn.value:
        loaded.add(f"libcudnn.so.{major(torch.cudnn.value)}")
    return loaded


def _core_needs(context: ProbeContext, package: Package, has_gpu: bool) -> dict[str, list[str]]:
    """Return the core libraries that each binary needs. One that needs TensorRT or NPP is often an optional plugin."""
    binaries: Sequence[str] = package.files
    if len(binaries) > _FEW_BINARIES:
        binaries = [path for path in binaries if _HINT.search(_file_name(path))]
    needs = {}
    for binary in binaries:
        sonames = [name for name in context.needed(binary) if is_core_library(name)]
        if not sonames and has_gpu and not context.reader.is_windows:
            sonames = _opened_cublas(context, binary)
        if sonames:
            needs[binary] = sonames
    return needs


def _opened_cublas(context: ProbeContext, binary: str) -> list[str]:
    """Return the cuBLAS that a library opens at its first work on a GPU, if it has kernels and names exactly one."""
    try:
        entry = context.reader.files.stat(binary)
        if not entry or entry.size < _SMALLEST_WITH_KERNELS or not has_kernels(context.reader, binary):
            return []
        if any(name.startswith(("libtorch", "libcublas")) for name in context.needed(binary)):
            return []
        names = set(re.findall(rb"\0(libcublas\.so\.\d+)(?=\0)", constants(context.reader, binary)))
    except Unknown:
        return []
    return [names.pop().decode()] if len(names) == 1 else []


def _variant_in_use(context: ProbeContext, needs: dict[str, list[str]], torch: Workload | None) -> dict[str, list[str]]:
    """Of a package with a binary for each CUDA major, keep those for PyTorch's. Without PyTorch nothing tells."""
    majors = {binary: _cuda_major(context, binary, sonames) for binary, sonames in needs.items()}
    if len(set(majors.values()) - {0}) < 2:
        return needs
    if not torch:
        return {}
    return {binary: sonames for binary, sonames in needs.items() if majors[binary] == major(torch.cuda.value or "")}


def _cuda_major(context: ProbeContext, binary: str, sonames: Sequence[str]) -> int:
    variant = _VARIANT.search(_file_name(binary))
    if variant:
        return int(variant[1])
    return major(cuda_of_sonames(context.matrix, sonames, binary).value or "")
