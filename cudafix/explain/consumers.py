"""Advise another build of the program that lacks a library, where that is less work than adding the library."""

from compat_matrix import Matrix
from compat_matrix.rows import OnnxRuntimeBuild
from cudafix.explain.packages import EXTENSIONS
from cudafix.explain.paste import Paste
from cudafix.model.versions import major
from cudafix.model.wording import listing


def another_build(release: str, package: str, paste: Paste, matrix: Matrix) -> str:
    """Return advice for a text in which libraries of `release`, such as "cuDNN 8", are wanted, or ""."""
    cudnn_9 = matrix.feature("ctranslate2", "cudnn-9")
    if paste.has("in-ctranslate2") and cudnn_9 and release in ("cuDNN 8", "cuDNN 9"):
        operator, other = (">=", 9) if release == "cuDNN 8" else ("<", 8)
        wanted = f"ctranslate2{operator}{cudnn_9.first}"
        return f'If cuDNN {other} is what you have, run `pip install "{wanted}"`, which is built for it.'
    if paste.has("in-onnxruntime") and release:
        return _onnxruntime(release, matrix)
    if paste.has("in-bitsandbytes") and any("nvJitLink" in each.library_name for each in paste.of("not-found")):
        return (
            "If an nvidia-nvjitlink wheel has it, add that folder to LD_LIBRARY_PATH, or uninstall the leftover "
            "nvidia-* wheels of another CUDA major, which PyTorch preloads in its place."
        )
    if paste.has("in-bitsandbytes"):
        return "First try `pip install -U bitsandbytes`: its later releases use PyTorch's own CUDA libraries."
    torch = next((each.cuda.value for each in paste.snapshot.workloads if each.name == "torch"), None)
    if package in EXTENSIONS and torch and release.startswith("CUDA") and major(release[5:]) != major(torch):
        return f"Install the build of {package} for PyTorch's CUDA {major(torch)}."
    return ""


def own_environment(release: str, paste: Paste) -> str:
    """Return a sentence to append if the libraries are so old that the code must be too, or ""."""
    product, _, version = release.partition(" ")
    package = "cudnn" if product == "cuDNN" else "cuda"
    is_old = major(version) > 0 and not paste.matrix.has_feature(package, "in-current-use", version)
    framework = "torch" if paste.framework == "torch" else "tensorflow"
    return f" For old code, `cudafix plan {framework}==VERSION` plans an environment that has them." if is_old else ""


def _onnxruntime(release: str, matrix: Matrix) -> str:
    """List the first release of onnxruntime-gpu for each other pair of CUDA and cuDNN majors."""
    firsts: dict[tuple[int, int], str] = {}
    for row in matrix.rows(OnnxRuntimeBuild):
        if row.on_pypi and matrix.has_feature("cuda", "in-current-use", row.cuda):
            firsts.setdefault((major(row.cuda), major(row.cudnn)), row.first)
    others = [
        f"for CUDA {cuda} and cuDNN {cudnn} from {first}"
        for (cuda, cudnn), first in sorted(firsts.items())
        if release not in (f"CUDA {cuda}", f"cuDNN {cudnn}")
    ]
    return f"Choose the onnxruntime-gpu for what you have: PyPI's is {listing(others)}." if others else ""
