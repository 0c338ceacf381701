"""Read the environment variables that matter to a GPU stack, and find the lines that set them."""

import glob
from collections import deque
from collections.abc import Iterable, Iterator

from cudafix.host.machine import Host
from cudafix.model.patterns import regex
from cudafix.model.secrets import redact
from cudafix.model.snapshot import Assignment, PythonEnvironment

_RELEVANT = regex(
    r"PATH|HOME|SHELL|LD_LIBRARY_PATH|LD_PRELOAD|VIRTUAL_ENV|CONDA_PREFIX|PYTHONPATH|CC|CXX|CUDAHOSTCXX|XLA_FLAGS"
    r"|CUDA_(?:HOME|PATH|ROOT|DIR|VISIBLE_DEVICES)|NVCC_(?:CCBIN|PREPEND_FLAGS|APPEND_FLAGS)|TRITON_LIBCUDA_PATH"
    r"|LIBRARY_PATH|BNB_CUDA_VERSION"
)
_TRACED = regex(r"\b(LD_LIBRARY_PATH|LD_PRELOAD|CUDA_HOME|CUDA_VISIBLE_DEVICES)\b")
_MOST_IN_A_FILE = 100
_SYSTEM_FILES = ("/etc/environment", "/etc/profile", "/etc/profile.d/*.sh", "/etc/bash.bashrc", "/etc/bashrc")
_USER_FILES = (
    ".profile",
    ".bash_profile",
    ".bashrc",
    ".zshenv",
    ".zshrc",
    ".cshrc",
    ".tcshrc",
    ".config/fish/config.fish",
)


def is_relevant(name: str) -> bool:
    """Whether an environment variable may enter a snapshot. The others may hold secrets."""
    return _RELEVANT.fullmatch(name) is not None


def relevant_variables(host: Host) -> dict[str, str]:
    return {name: value for name, value in sorted(host.variables.items()) if is_relevant(name)}


def probe_assignments(host: Host, python: PythonEnvironment | None) -> list[Assignment]:
    """Return the lines of start-up files and environment modules that mention a traced variable."""
    if not any(_TRACED.fullmatch(name) for name in host.variables):
        return []
    patterns = [*_SYSTEM_FILES, *(f"{glob.escape(host.home)}/{name}" for name in _USER_FILES if host.home)]
    if python:
        patterns += [f"{glob.escape(python.prefix)}/{name}" for name in ("bin/activate", "etc/conda/activate.d/*.sh")]
    found: list[Assignment] = []
    for pattern in patterns:
        for path in host.files.glob(pattern):
            found += _last_assignments(host, path, "")
    modules = zip(host.variables.get("LOADEDMODULES", "").split(":"), host.path_list("_LMFILES_"), strict=False)
    for module, path in modules:
        found += _last_assignments(host, path, module)
    return found


def _last_assignments(host: Host, path: str, module: str) -> Iterable[Assignment]:
    return deque(_assignments(host, path, module), maxlen=_MOST_IN_A_FILE)


def _assignments(host: Host, path: str, module: str) -> Iterator[Assignment]:
    in_our_block = False
    for number, line in enumerate(host.text(path).split("\n"), 1):
        in_our_block = ">>> cudafix" in line or (in_our_block and "<<< cudafix" not in line)
        if not in_our_block and not line.lstrip().startswith(("#", "--")) and (found := _TRACED.search(line)):
            yield Assignment(variable=found[1], path=path, line=number, text=redact(line.strip())[:300], module=module)
