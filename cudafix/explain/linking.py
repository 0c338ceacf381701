"""Classify the loader's complaints about symbols, symbol versions and libraries that are not CUDA's."""

import posixpath
import re

from cudafix.explain.packages import EXTENSIONS, GPU_PACKAGES
from cudafix.explain.paste import Match, Paste
from cudafix.model.libraries import is_driver_library, is_gpu_library, stem
from cudafix.model.mangling import string_abi

_TORCH_SYMBOL = re.compile(r"_Z\w{1,5}(3c10|2at|5torch|6caffe2)|TH[CP][A-Z]")
_STABLE_TORCH_SYMBOL = re.compile(r"(aoti_)?torch_")
_CUDA_SYMBOL = re.compile(r"_{0,2}(cublas|cudnn|cusparse|cusolver|cufft|cupti|nvJitLink|nvrtc|cuda[A-Z])")
_DRIVER_SYMBOL = re.compile(r"cu[A-Z]|nvml[A-Z]")
_CXX_RUNTIME_SYMBOL = re.compile(r"_Z(T[VTI])?N?K?St|__cxa_")
_FFMPEG = re.compile(r"lib(av(util|codec|format|device|filter)|sw(scale|resample))")
_OPTIONAL = re.compile(r"\.dll$|onnxruntime|libtpu|nccl-")
_ABI_NOTES = {
    "cxx11": "It is of the C++11 ABI. If torch.compiled_with_cxx11_abi() is False, that is the mismatch.",
    "old": "It is of the old C++ ABI. If torch.compiled_with_cxx11_abi() is True, that is the mismatch.",
}


def undefined_symbol(match: Match, paste: Paste) -> Match | None:
    """Classify an undefined symbol by the library that should have had it."""
    symbol, caller = match.values.name, posixpath.basename(match.values.file)
    if any(other.values.name == symbol for other in paste.of("image-extension-mismatch")):
        return None
    if _TORCH_SYMBOL.match(symbol) or _STABLE_TORCH_SYMBOL.match(symbol):
        return _torch_symbol(match)
    if _DRIVER_SYMBOL.match(symbol) and not paste.has("stub-loaded"):
        return match.as_kind("driver-symbol")
    if "cudnn" in symbol or ("cudnn" in caller and not _CUDA_SYMBOL.match(symbol)):
        return match.as_kind("cudnn-symbol")
    if is_driver_library(caller) and symbol.startswith("_nv"):
        return match.as_kind("driver-parts-differ")
    if symbol.startswith("nccl"):
        return _nccl_symbol(match, paste)
    if _CUDA_SYMBOL.match(symbol) or is_gpu_library(match.library_name) or is_gpu_library(caller):
        return match.as_kind("cuda-symbol")
    return _other_symbol(match, paste)


def _torch_symbol(match: Match) -> Match:
    symbol = match.values.name
    if match.package == "torch":
        return match.as_kind("torch-parts-differ")
    if _STABLE_TORCH_SYMBOL.match(symbol):
        return match.as_kind("stable-torch-symbol")
    return match.as_kind("torch-symbol", _ABI_NOTES.get(string_abi(symbol), ""))


def _nccl_symbol(match: Match, paste: Paste) -> Match:
    wheels = [package.name for package in paste.snapshot.packages if package.name.startswith("nvidia-nccl-")]
    if len(wheels) > 1:
        return match.as_kind("nccl-overwritten", f"The text lists {wheels[0]} and {wheels[1]}.")
    return match.as_kind("nccl-symbol")


def _other_symbol(match: Match, paste: Paste) -> Match | None:
    """Classify a symbol that is neither NVIDIA's nor PyTorch's. It matters only in a GPU package."""
    symbol = match.values.name
    if match.package not in GPU_PACKAGES or (symbol.startswith("iJIT_") and paste.has("mkl-too-new")):
        return None
    if _CXX_RUNTIME_SYMBOL.match(symbol):
        return match.as_kind("cxx-runtime-symbol")
    if re.match("_?Py", symbol):
        return match.as_kind("python-symbol")
    return match.as_kind("other-symbol")


def symbol_version(match: Match, _: Paste) -> Match | None:
    """Classify a symbol version that the loaded glibc or C++ runtime lacks."""
    library, _separator, version = match.values.name.partition("_")
    if library == "GLIBC" and version[:1].isdigit():
        return match.as_kind("glibc-too-old", wanted=version)
    if library not in ("GLIBCXX", "CXXABI"):
        return None
    is_condas = re.search("conda|forge|mamba|/envs/|/bin/[.][.]/lib/", match.values.path)
    return match.as_kind("conda-libstdcxx-too-old" if is_condas else "libstdcxx-too-old")


def system_library(match: Match, paste: Paste) -> Match | None:
    """Classify a library that was not found and is not NVIDIA's. It matters only to a GPU package."""
    name = match.library_name
    if name.startswith("libbitsandbytes") and paste.has("bitsandbytes-binary-absent"):
        return None
    if _OPTIONAL.search(name):
        return None
    if _FFMPEG.fullmatch(stem(name)) and paste.has("torchcodec-failed", "in-torchcodec"):
        return None if _torchcodec_found_ffmpeg(paste) else match.as_kind("ffmpeg-missing")
    if name.startswith("libggml"):
        return match.as_kind("ggml-library-not-found")
    if re.match(r"lib(torch|c10)", name):
        return match.as_kind("torch-not-loaded")
    # One message may be matched in several wordings, of which only one reaches back to the package.
    packages = {other.package for other in paste.of("not-found") if other.library_name == name}
    if packages & GPU_PACKAGES or (not any(packages) and paste.has("in-serving")):
        return match.as_kind("system-library")
    return match.as_kind("other-library")


def _torchcodec_found_ffmpeg(paste: Paste) -> bool:
    """Tell whether one of torchcodec's binaries failed for another reason. It tries one for each FFmpeg major."""
    if paste.has("undefined-symbol", "symbol-version"):
        return True
    others = [match for match in paste.of("not-found") if match.package in ("torchcodec", "")]
    return any(not _FFMPEG.fullmatch(stem(match.library_name)) for match in others)


def no_kernel_image(match: Match, _: Paste) -> Match:
    """Blame the extension whose kernel was launched, since another build of the framework would not help."""
    return match.as_kind("extension-lacks-kernels") if match.package in EXTENSIONS else match


def newer_ptx(match: Match, _: Paste) -> Match:
    return match.as_kind("extension-ptx-too-new") if match.package in EXTENSIONS else match
