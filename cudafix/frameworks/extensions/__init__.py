"""Any other GPU package: vLLM, flash-attn, bitsandbytes, CTranslate2, or somebody's own PyTorch extension.

`binaries.py` reads a package's files, `variants.py` leaves out those for other machines, `choosing.py` decides which of
the rest it cannot do without, and `extension.py` says how they are opened.
"""

import re
from collections.abc import Iterator

from cudafix.frameworks.extensions.binaries import is_known_gpu_package, is_torch_library, read_binaries
from cudafix.frameworks.extensions.choosing import choose
from cudafix.frameworks.extensions.extension import Extension
from cudafix.frameworks.extensions.setting import Setting
from cudafix.frameworks.extensions.variants import Undecidable
from cudafix.frameworks.names import part_of
from cudafix.frameworks.reading import ProbeContext
from cudafix.model.libraries import is_gpu_library
from cudafix.model.requirements import normalised
from cudafix.model.snapshot import Package, Skip

# NVIDIA's own packages, and the further wheels that frameworks come in.
_JUDGED_ELSEWHERE = re.compile(
    r"(nvidia|cuda|cupy|jax|tensorflow|tf-nightly|onnxruntime|tensorrt)(-.*)?|pytorch-triton"
)
# These only share such a name. Their Python code loads libraries in ways that are not modelled.
_NOT_MODELLED = re.compile(r"tensorrt-llm|nvidia-dali-.*|onnxruntime-genai-cuda|tensorflow-addons")


def find_extensions(context: ProbeContext, setting: Setting) -> Iterator[Extension | Skip]:
    """Yield each package that links to PyTorch or CUDA or has kernels, or else the reason why it cannot be judged."""
    seen = set()
    for package in context.packages:
        if package.manager != "pip" or package.name in seen:
            continue
        seen.add(package.name)  # Python imports the first on sys.path
        try:
            extension = _read(context, setting, package)
        except Undecidable as reason:
            yield Skip("library.missing", f"what {package.name} loads was not followed: {reason}")
            continue
        if extension:
            yield extension


def _read(context: ProbeContext, setting: Setting, package: Package) -> Extension | None:
    if package.files and _NOT_MODELLED.fullmatch(package.name):
        raise Undecidable("cudafix does not know how it finds its libraries")
    if _JUDGED_ELSEWHERE.fullmatch(package.name) or part_of(package.name, "build"):
        return None
    if not package.files:
        kind = _unlisted_kind(context, package) if is_known_gpu_package(context, package) else ""
        if kind:
            raise Undecidable(f"it is {kind}, which does not list its binaries")
        return None
    binaries = read_binaries(context, package, has_gpu=setting.has_gpu)
    if not binaries:
        return None
    choice = choose(context, setting, binaries)
    obstacle = _lack_of_torch(setting, binaries.names_needed(choice.essential))
    if obstacle:
        raise Undecidable(obstacle)
    others = [path for path in choice.others if not _lack_of_torch(setting, binaries.names_needed([path]))]
    if not choice.essential and not others:
        if choice.needs_one:
            raise Undecidable(_lack_of_torch(setting, binaries.names_needed(choice.others)))
        return None
    return Extension(context, setting, binaries, choice._replace(others=others))


def _unlisted_kind(context: ProbeContext, package: Package) -> str:
    """Name the kind of install, if it is one whose metadata leaves out its binaries. Otherwise return ""."""
    for entry in context.reader.names(package.location):
        if not entry.endswith("-info") or normalised(entry.partition("-")[0]) != package.name:
            continue
        if entry.endswith(".egg-info"):
            return "an install by setup.py"
        if re.search(r'"editable":\s*true', context.reader.text(f"{package.location}/{entry}/direct_url.json")):
            return "an editable install"
    return ""


def _lack_of_torch(setting: Setting, needed: list[str]) -> str:
    """Return why the environment has no PyTorch that binaries with these needs could run on, or an empty string."""
    of_torch = [name for name in needed if is_torch_library(name)]
    if not of_torch:
        return ""
    if not setting.torch:
        return "it links to PyTorch, and no build of that for CUDA or the CPU was found"
    needs_cuda = any("cuda" in name for name in of_torch) or any(map(is_gpu_library, needed))
    if needs_cuda and not setting.cuda:
        return "it is built for CUDA, and PyTorch is not"
    return ""
