"""What the name of a wheel's file says of the stack that it was built for."""

import re

from packaging.utils import parse_wheel_filename

from cudafix.projects.specs import Spec


def specs_of_wheel(file_name: str, marker: str) -> list[Spec]:
    """Return the Python that a wheel needs, and the torch that its label names."""
    _, version, _, tags = parse_wheel_filename(file_name)
    specs = specs_of_label(version.local or "", marker)
    abis = {tag.abi for tag in tags}
    python = re.fullmatch(r"cp3(\d+)m?", abis.pop()) if len(abis) == 1 else None
    if python:
        specs.append(Spec("python", f"==3.{python[1]}.*", marker=marker))
    return specs


def specs_of_label(label: str, marker: str) -> list[Spec]:
    """Return the torch that a label such as cu12torch2.6cxx11abitrue or pt21cu118 was built against.

    A compiled extension runs with any patch release of that torch, and any minor release of that CUDA.
    """
    cuda = re.search(r"cu(?:da)?(1\d)", label)
    torch = re.search(r"torch(\d)\.(\d+)|pt(\d)(\d{1,2})(?=cu)", label)
    if not torch:
        return []
    major, minor = torch[1] or torch[3], torch[2] or torch[4]
    return [Spec("torch", f"=={major}.{minor}.*", f"{cuda[1]}.x" if cuda else "", marker)]
