"""Redirect steps from NVIDIA's server and PyTorch's index to a site's mirrors."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from cudafix.actions.base import Manual
from cudafix.actions.building import BuildPackage
from cudafix.actions.caffe import FetchSource
from cudafix.actions.nvidia import AddRepository, UnpackArchives
from cudafix.actions.nvidia.containers import AddContainerRepository
from cudafix.actions.packages import TORCH_INDEX, PythonPackages
from cudafix.actions.plan import Step
from cudafix.model.errors import UsageError

# It goes into apt's sources, plans and the journal, so it holds no password and nothing that needs quoting.
_ADDRESS = re.compile(r"https?://(\w[\w.-]*|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w.~%+-]+)*", re.A | re.I)
_OTHER_GIT_ADDRESS = re.compile(r"(file://)?/[^\0-\x1f]+|((git|ssh)://(\w+@)?|\w+@)\w[\w.-]*[:/][\w./~+-]+")


def from_mirror(steps: Iterable[Step], variables: Mapping[str, str]) -> tuple[Step, ...]:
    """Apply CUDAFIX_NVIDIA_MIRROR, CUDAFIX_CONTAINER_MIRROR, CUDAFIX_TORCH_MIRROR and CUDAFIX_CAFFE_MIRROR."""
    return tuple(_redirected(step, variables) for step in steps)


def torch_mirror(variables: Mapping[str, str]) -> str:
    address = re.sub(r"/(cu\d+|cpu)$", "", variables.get("CUDAFIX_TORCH_MIRROR", "").strip().rstrip("/"))
    if not address:
        return ""
    return _checked("CUDAFIX_TORCH_MIRROR", address, "cu126/torch, as in https://mirror.example/pytorch/whl")


def _redirected(step: Step, variables: Mapping[str, str]) -> Step:
    def for_torch(word: str) -> str:
        return word.replace(TORCH_INDEX, torch_mirror(variables) or TORCH_INDEX) if TORCH_INDEX in word else word

    action, mirror = step.action, variables.get("CUDAFIX_NVIDIA_MIRROR")
    if mirror and isinstance(action, UnpackArchives | AddRepository):
        address = mirror.strip().rstrip("/").removesuffix("/compute")
        server = _checked("CUDAFIX_NVIDIA_MIRROR", address, "compute/cuda, as in https://mirror.example/nvidia")
        return replace(step, action=replace(action, server=server))
    if isinstance(action, AddContainerRepository) and variables.get("CUDAFIX_CONTAINER_MIRROR"):
        address = variables["CUDAFIX_CONTAINER_MIRROR"].strip().rstrip("/")
        below = "stable/deb, as in https://mirror.example/libnvidia-container"
        return replace(step, action=replace(action, server=_checked("CUDAFIX_CONTAINER_MIRROR", address, below)))
    if isinstance(action, FetchSource) and variables.get("CUDAFIX_CAFFE_MIRROR", "").strip():
        return replace(step, action=replace(action, address=_git_address(variables["CUDAFIX_CAFFE_MIRROR"].strip())))
    if isinstance(action, BuildPackage):
        install = _redirected(replace(step, action=action.install), variables).action
        return replace(step, action=replace(action, install=install))
    if isinstance(action, PythonPackages):
        options = replace(
            action.options,
            index_url=for_torch(action.options.index_url),
            extra_index_urls=tuple(map(for_torch, action.options.extra_index_urls)),
            find_links=tuple(map(for_torch, action.options.find_links)),
        )
        action = replace(action, index_url=for_torch(action.index_url), torch_page=for_torch(action.torch_page))
        return replace(step, action=replace(action, options=options))
    if isinstance(action, Manual):
        commands = tuple(tuple(map(for_torch, command)) for command in action.suggested)
        return replace(step, action=replace(action, suggested=commands))
    return step


def _git_address(address: str) -> str:
    if not _ADDRESS.fullmatch(address.rstrip("/")) and not _OTHER_GIT_ADDRESS.fullmatch(address):
        raise UsageError(
            "CUDAFIX_CAFFE_MIRROR is not a plain git address.",
            "Give one such as https://git.example/BVLC/caffe, or an absolute path. Passwords go in ~/.netrc.",
        )
    return address


def _checked(variable: str, address: str, below: str) -> str:
    if not _ADDRESS.fullmatch(address):
        raise UsageError(
            f"{variable} is not a plain http or https address.",
            f"Give the one above {below}. Passwords go in ~/.netrc.",
        )
    return address
