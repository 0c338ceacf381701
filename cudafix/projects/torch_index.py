"""Recognise PyTorch's indexes, whose address says which builds they hold."""

import re

from cudafix.model.versions import cuda_of_label

WITHOUT_CUDA = ("cpu", "rocm", "xpu")

_ADDRESS = re.compile(r"https?://download\.pytorch\.org/whl(?:/(?P<folder>[^/]*).*)?")


def torch_folder(address: str) -> str | None:
    """Return "cu118" for PyTorch's index of those builds, "" for its top, and None for any other address."""
    found = _ADDRESS.fullmatch(address)
    return (found["folder"] or "") if found else None


def torch_index_cuda(address: str) -> str:
    """Return "11.8" for PyTorch's index of cu118 builds. Empty for any other address."""
    return cuda_of_label(torch_folder(address) or "")


def variant_of_index(address: str) -> str:
    """Return the variant that an index for torch ends in, such as cu126 or cpu. A mirror keeps those names."""
    found = re.search(r"/(cu\d{2,3}|cpu|xpu|rocm[\d.]*)(/torch(_stable\.html)?|/simple)?/?$", address)
    return found[1] if found else ""
