"""bitsandbytes has a library for each CUDA release, and opens the one for PyTorch's."""

import re

from cudafix.frameworks.extensions.binaries import Binaries, file_name
from cudafix.frameworks.extensions.setting import Setting
from cudafix.frameworks.extensions.variants import Undecidable
from cudafix.frameworks.reading import ProbeContext
from cudafix.model.patterns import regex
from cudafix.model.versions import numbers

OVERRIDE = "BNB_CUDA_VERSION"
_LONGEST_LABEL = 20
_LIBRARY = regex(r"libbitsandbytes_cuda(\d{3})\.(?:so|dll)")


def label_of(cuda: str) -> str:
    """Return a CUDA release as the libraries' names have it: 128 for 12.8."""
    return "".join(map(str, numbers(cuda)[:2]))


def library_in_use(context: ProbeContext, setting: Setting, binaries: Binaries) -> str:
    """Return the path that it opens, whether or not the wheel has that file. Empty if it opens none for CUDA."""
    if setting.gpus.is_absent:  # it takes its library for the CPU
        return ""
    if not setting.cuda:
        if setting.has_gpu:
            raise Undecidable("it opens the library for PyTorch's CUDA, and no CUDA build of PyTorch was found")
        return ""
    shipped = {}
    for path in binaries.needed:
        found = _LIBRARY.fullmatch(file_name(path))
        if found:
            shipped[found[1]] = path

    folder = f"{binaries.package.location}/bitsandbytes"
    # It takes the value as it is, so a slip such as 12.8 names a library that does not exist.
    label = re.sub(r"[^\w.]", "_", context.reader.variables.get(OVERRIDE, "")[:_LONGEST_LABEL])
    if not label:
        label = label_of(setting.cuda)
        if "_find_cuda_libs" in context.reader.text(f"{folder}/cextension.py"):
            label = _nearest(label, sorted(shipped))
    if label in shipped:
        return shipped[label]
    if not setting.has_gpu:  # there may be none
        return ""
    return f"{folder}/libbitsandbytes_cuda{label}.{'dll' if context.reader.is_windows else 'so'}"


def _nearest(wanted: str, shipped: list[str]) -> str:
    """Choose as recent releases do: within the major, the newest that is not newer, or else the oldest."""
    same_major = [label for label in shipped if label[:2] == wanted[:2]]
    not_newer = [label for label in same_major if label <= wanted]
    if not_newer:
        return not_newer[-1]
    return same_major[0] if same_major else wanted
