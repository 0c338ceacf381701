"""Leave out the binaries that are for another Python, processor, PyTorch, CUDA or GPU than this machine's."""

import re
from collections.abc import Sequence

from cudafix.frameworks.extensions.binaries import Binaries, file_name
from cudafix.frameworks.extensions.setting import Setting
from cudafix.frameworks.reading import ProbeContext, cuda_of_sonames
from cudafix.model.errors import Unknown
from cudafix.model.patterns import regex
from cudafix.model.versions import major, numbers

_PYTHON = regex(r"\.(?:cpython-|cp)(\d{2,3})[a-z]?-")  # _C.cpython-311-x86_64-linux-gnu.so
_TORCH = regex(r"(?<![a-z])torch_?(\d{2,3})(?!\d)")  # addon_torch29-cuda.so
_CUDA = regex(r"(?<![a-z])cu(?:da)?(1\d)\d?(?!\d)")  # cu13/, _cuda121.so
_GPU = regex(r"(?<![a-z])sm_?(\d{2,3})[af]?(?!\d)")  # sm90/, _sm100a.so


class Undecidable(Exception):
    """Nothing tells which binaries a package opens. The message is a clause that says why."""


def for_this_environment(context: ProbeContext, setting: Setting, binaries: Binaries, paths: list[str]) -> list[str]:
    """Keep the binaries that suit the processor, Python, PyTorch and its CUDA."""
    python = _short(context.python.version)
    torch = _short(setting.torch.version) if setting.torch else ""
    importable = [path for path in paths if _label(_PYTHON, file_name(path)) in ("", python)]
    if paths and not importable:
        raise Undecidable(f"none of its GPU code is built for Python {context.python.version}")
    kept = []
    for path in importable:
        suits_torch = _label(_TORCH, binaries.relative(path)) in ("", torch)
        if suits_torch and _suits_processor(context, setting, path):
            kept.append(path)
    return _for_cuda(context, setting, binaries, kept)


def for_these_gpus(setting: Setting, binaries: Binaries, paths: Sequence[str], *, falls_back: bool) -> list[str]:
    """Of the binaries that are named after an architecture, keep each GPU's.

    With `falls_back`, a GPU that has none of its own gets that for the newest architecture.
    """
    kept = []
    sets: dict[str, dict[int, str]] = {}
    for path in paths:
        relative = binaries.relative(path)
        label = _label(_GPU, relative)
        if label:
            sets.setdefault(_GPU.sub("", relative), {})[int(label)] = path
        else:
            kept.append(path)
    for by_sm in sets.values():
        for sm in setting.sms or [0]:
            if sm in by_sm:
                kept.append(by_sm[sm])
            elif falls_back:
                kept.append(by_sm[max(by_sm)])
    return list(dict.fromkeys(kept))


def _short(version: str) -> str:
    """Return a version as file names have it: 311 for 3.11.4."""
    return "".join(map(str, numbers(version)[:2]))


def _label(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.search(text)
    return found[1] if found else ""


def _suits_processor(context: ProbeContext, setting: Setting, path: str) -> bool:
    if not setting.searcher:
        return True
    try:
        elf = context.reader.files.elf(path)
    except Unknown:
        return True
    return not elf or not elf.bits or elf.abi == setting.searcher.settings.abi


def _for_cuda(context: ProbeContext, setting: Setting, binaries: Binaries, paths: list[str]) -> list[str]:
    """Of a package with binaries for several CUDA majors, keep those for PyTorch's."""
    majors = {path: _cuda_major(context, binaries, path) for path in paths}
    if len(set(majors.values()) - {0}) < 2:
        return paths
    if not setting.cuda:
        raise Undecidable("it has binaries for several CUDA releases, and no PyTorch tells which is used")
    return [path for path in paths if majors[path] in (0, major(setting.cuda))]


def _cuda_major(context: ProbeContext, binaries: Binaries, path: str) -> int:
    named = _label(_CUDA, binaries.relative(path))
    if named:
        return int(named)
    return major(cuda_of_sonames(context.matrix, binaries.names_needed([path]), path).value or "")
