"""Read how a Caffe tree is configured, from Makefile.config or CMakeCache.txt."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from compat_matrix import Matrix
from cudafix.frameworks.caffe.makefiles import Makefile
from cudafix.frameworks.reading import Reader
from cudafix.loader.files import Files
from cudafix.model.errors import Unknown
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Skip
from cudafix.model.toolchain import CaffeConfig, Compiler, Nvcc, Setting, Toolchain
from cudafix.model.versions import cudnn_in_header, major

_SYSTEM_HEADERS = ("/usr/local/include", "/usr/include/x86_64-linux-gnu", "/usr/include")
_GENERATIONS = {"Fermi": "20 21(20)", "Kepler": "30 35", "Maxwell": "50", "Pascal": "60 61"}
_CACHE_ENTRY = regex(r"(\w+):[A-Z]+=((?:.*\S)?)\s*")  # CPU_ONLY:BOOL=OFF
_TARGET = r"(?:sm|compute)_\d{2,3}[af]?"


@dataclass(frozen=True)
class TreeContext:
    """The means to read a source tree, and to look up the compilers that its configuration names."""

    reader: Reader
    matrix: Matrix
    recorded: Files  # what is read through these is kept in the snapshot, so that a plan can edit it
    nvcc_in: Callable[[str], Nvcc | None]  # by the toolkit's folder
    compiler_named: Callable[[str], Compiler | None]


def unreadable_config(error: Unknown) -> Skip:
    """Return the skipped check for a configuration that cannot be read."""
    return Skip("caffe.gpu-build-without-gpu", f"Caffe's configuration is not judged: {error}")


def newest_file(files: Files, paths: Iterable[str]) -> str:
    """Return the one of these files that was changed last, or an empty string if none exists."""
    times = {}
    for path in paths:
        entry = files.stat(path)
        if entry:
            times[path] = entry.modified_ns
    return max(times, key=times.__getitem__, default="")


def read_makefile_config(context: TreeContext, folder: str, path: str, text: str) -> CaffeConfig:
    """Read Makefile.config. Raises ValueError if make could not."""
    reader = context.reader
    makefile = Makefile(text, reader.variables)
    flags = makefile.value("CUDA_ARCH") or ""
    config = CaffeConfig(
        path=path,
        system="make",
        settings=tuple(makefile.settings),
        cpu_only=makefile.is_on("CPU_ONLY"),
        use_cudnn=makefile.is_on("USE_CUDNN"),
        architectures=architectures_of(flags) or None,
        targets=_capabilities(re.findall(_TARGET, flags)),
    )
    home, included = makefile.value("CUDA_DIR"), makefile.value("INCLUDE_DIRS")
    if home is not None:
        home = _within(folder, home.strip() or "/")
        custom = makefile.value("CUSTOM_CXX")
        compiler = ""
        if custom is not None:
            compiler = custom.strip() or reader.variables.get("CXX") or "g++"
        config.toolchain = _toolchain(context, home, "CUDA_DIR", compiler, "CUSTOM_CXX" if custom else "PATH")
    if home is not None and included is not None:
        folders = [*reader.path_list("CPATH"), *(_within(folder, each) for each in included.split())]
        _find_cudnn(reader, config, [*folders, f"{home}/include", *reader.path_list("CPLUS_INCLUDE_PATH")])
    elif config.use_cudnn:
        config.use_cudnn = None  # the header cannot be sought, so its absence proves nothing
    return config


def cmake_values(text: str) -> dict[str, str]:
    """Return the entries of CMakeCache.txt."""
    entries = map(_CACHE_ENTRY.fullmatch, text.split("\n"))
    return {entry[1]: entry[2] for entry in entries if entry}


def read_cmake_cache(context: TreeContext, folder: str, path: str, text: str) -> CaffeConfig:
    """Read CMakeCache.txt. Raises ValueError if it is not Caffe's."""
    values = cmake_values(text)
    if "CPU_ONLY" not in values and "USE_CUDNN" not in values:
        raise ValueError("it holds none of Caffe's options")
    settings = []
    for number, line in enumerate(text.split("\n"), 1):
        entry = _CACHE_ENTRY.fullmatch(line)
        if entry:
            settings.append(Setting(entry[1], number, number))
    architectures = _cmake_architectures(context.reader, folder, values)
    config = CaffeConfig(
        path=path,
        system="cmake",
        settings=tuple(settings),
        cpu_only=is_true(values.get("CPU_ONLY", "")),
        architectures=architectures or None,
        targets=_capabilities(architectures),
    )
    home = values.get("CUDA_TOOLKIT_ROOT_DIR", "")
    if home:
        home = "/" if home.endswith("-NOTFOUND") else _within(folder, home)
        compiler = values.get("CUDA_HOST_COMPILER", "")
        config.toolchain = _toolchain(context, home, "CUDA_TOOLKIT_ROOT_DIR", compiler, "CUDA_HOST_COMPILER")
    if is_true(values.get("CUDNN_INCLUDE", "")):
        _find_cudnn(context.reader, config, [_within(folder, values["CUDNN_INCLUDE"])])
    # Where CMake finds no cuDNN, it builds without.
    config.use_cudnn = is_true(values.get("USE_CUDNN", "")) and bool(config.cudnn_header)
    return config


def architectures_of(flags: str) -> tuple[str, ...]:
    """Return the code that nvcc's options ask for. -arch=sm_75 by itself is short for that binary and its PTX."""
    if re.search(r"arch[= ](native|all)", flags):
        return ()
    found = []
    for code in re.findall(rf"code[= ]\s*((?:[\[\]\\\"',]*{_TARGET})+)", flags):
        found += re.findall(_TARGET, code)
    if not re.search(r"(?<!\S)(-code|--gpu-code)", flags):
        for target in re.findall(rf"(?<!\S)(?:-arch|--gpu-architecture)[= ]\s*({_TARGET})", flags):
            found += [target, target.replace("sm", "compute")]
    return tuple(dict.fromkeys(found))


def _cmake_architectures(reader: Reader, folder: str, values: dict[str, str]) -> tuple[str, ...]:
    choice = values.get("CUDA_ARCH_NAME", "Auto")
    script = reader.text(f"{folder}/cmake/Cuda.cmake")
    binary, ptx = _GENERATIONS.get(choice, ""), ""
    if choice == "Manual":
        binary, ptx = values.get("CUDA_ARCH_BIN", ""), values.get("CUDA_ARCH_PTX", "")
    elif choice == "All":
        listed = re.search(r'set\(Caffe_known_gpu_archs "([^"]*)"', script)
        binary = listed[1] if listed else ""
    if 'string(REPLACE "21(20)" ""' in script and major(values.get("CUDA_VERSION") or "0") >= 9:
        binary = re.sub(r"21\(20\)|\b20\b", "", binary)  # the script leaves Fermi out by itself
    return (
        *(f"sm_{sm}" for sm in re.findall(r"(?<![(\d])\d+", binary.replace(".", ""))),  # 21(20): sm_21 from compute_20
        *(f"compute_{sm}" for sm in re.findall(r"\d+", ptx.replace(".", ""))),
    )


def _capabilities(targets: Iterable[str]) -> tuple[int, ...]:
    return tuple(sorted({int(re.sub(r"\D", "", target)[:3]) for target in targets}))


def is_true(value: str) -> bool:
    return value.upper() not in ("", "0", "OFF", "NO", "FALSE", "N", "IGNORE") and not value.endswith("NOTFOUND")


def _within(folder: str, path: str) -> str:
    return (path if path.startswith("/") else f"{folder}/{path}").rstrip("/")


def _toolchain(context: TreeContext, home: str, chosen_by: str, compiler: str, compiler_chosen_by: str) -> Toolchain:
    return Toolchain(
        home=home,
        chosen_by=chosen_by,
        nvcc=context.nvcc_in(home) if home else None,
        compiler=context.compiler_named(compiler) if compiler else None,
        compiler_chosen_by=compiler_chosen_by,
    )


def _find_cudnn(reader: Reader, config: CaffeConfig, folders: Sequence[str]) -> None:
    """Note the first cuDNN header that the compiler would find."""
    for folder in (*folders, *_SYSTEM_HEADERS):
        for path in (f"{folder}/cudnn_version.h", f"{folder}/cudnn.h"):
            if reader.exists(path):
                config.cudnn, config.cudnn_header = cudnn_in_header(reader.text(path, 1 << 14)), path
                return
