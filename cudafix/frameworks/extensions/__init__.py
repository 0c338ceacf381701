"""Any other GPU package: vLLM, flash-attn, bitsandbytes, CTranslate2, or somebody's own PyTorch extension.

`binaries.py` reads a package's files, `variants.py` leaves out those for other machines, `choosing.py` decides which of
the rest it cannot do without, and `extension.py` says how they are opened.
"""

import re
from collections.abc import Iterator

from cudafix.frameworks.extensions.binaries import read_binaries
from cudafix.frameworks.extensions.choosing import choose
from cudafix.frameworks.extensions.extension import Extension
from cudafix.frameworks.extensions.setting import Setting
from cudafix.frameworks.extensions.variants import Undecidable
from cudafix.frameworks.names import part_of
from cudafix.frameworks.reading import ProbeContext
from cudafix.model.snapshot import Package, Skip

# NVIDIA's own packages, and the further wheels that frameworks come in.
_JUDGED_ELSEWHERE = re.compile(
    r"(nvidia|cuda|cupy|jax|tensorflow|tf-nightly|onnxruntime|tensorrt)(-.*)?|pytorch-triton"
)


def find_extensions(context: ProbeContext, setting: Setting) -> Iterator[Extension | Skip]:
    """Yield each package that links to PyTorch or CUDA or has kernels, or else the reason why it cannot be judged."""
    seen = set()
    for package in context.packages:
        if package.manager != "pip" or package.name in seen:
            continue
        seen.add(package.name)  # Python imports the first on sys.path
        if not package.files or _JUDGED_ELSEWHERE.fullmatch(package.name) or part_of(package.name, "build"):
            continue
        try:
            extension = _read(context, setting, package)
        except Undecidable as reason:
            yield Skip("library.missing", f"what {package.name} loads was not followed: {reason}")
            continue
        if extension:
            yield extension


def _read(context: ProbeContext, setting: Setting, package: Package) -> Extension | None:
    binaries = read_binaries(context, package, has_gpu=setting.has_gpu)
    if not binaries:
        return None
    if binaries.link_to_torch():
        if not setting.torch:
            raise Undecidable("it links to PyTorch, and no build of that for CUDA or the CPU was found")
        if binaries.link_to_cuda() and not setting.cuda:
            raise Undecidable("it is built for CUDA, and PyTorch is not")
    choice = choose(context, setting, binaries)
    if not choice.essential and not choice.others:
        return None
    return Extension(context, setting, binaries, choice)
