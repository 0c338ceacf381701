"""Choose among a project's optional parts: its extras, dependency groups or environments."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from packaging.requirements import Requirement

from cudafix.model.errors import UsageError
from cudafix.model.requirements import name_of, normalised
from cudafix.projects.project import names_a_gpu_part
from cudafix.projects.reading import Reading
from cudafix.projects.specs import spec_of

_FOR_CUDA = ("gpu", "cuda")
_NOT_FOR_CUDA = re.compile(r"cpu|rocm|amd|xpu|tpu|npu|mac|mps|dev|test|doc|lint")
_MOST_NAMED = 12


def split_extras(path: str) -> tuple[str, list[str]]:
    """Split pyproject.toml[gpu,dev] into the path and the names."""
    found = re.search(r"\[([\w ,.-]+)\]$", path)
    if not found:
        return path, []
    return path[: found.start()] or ".", re.findall(r"[\w.-]+", found[1])


def choose_extras(
    reading: Reading, path: str, always: Iterable[str], offered: Mapping[str, Collection[str]], wanted: Sequence[str]
) -> list[str]:
    """Return the keys of `offered` to take, and say which are left. The values and `always` are requirements.

    With none `wanted`, that is the one named gpu or cuda, or else the only one that brings a GPU package.
    """
    by_name: dict[str, str] = {normalised(name): name for name in offered}
    for name in wanted:
        if normalised(name) not in by_name:
            raise UsageError(f"{path} has no extra or group named {name}.", f"It has {_listed(offered) or 'none'}.")
    chosen = [by_name[normalised(name)] for name in wanted]
    if not chosen and reading.chooses_extras:
        chosen = _for_the_gpu(reading, path, always, offered)
    left = [name for name in offered if name not in chosen]
    if left and reading.chooses_extras:
        reading.note(f"Not taken from {path}: {_listed(left)}. To add one: -r '{path}[{left[0]}]'.")
    return chosen


def _for_the_gpu(
    reading: Reading, path: str, always: Iterable[str], offered: Mapping[str, Collection[str]]
) -> list[str]:
    chosen = [name for name in _FOR_CUDA if name in offered][:1]
    if not chosen and not needs_a_gpu(always):
        chosen = [name for name in offered if not _NOT_FOR_CUDA.search(name) and needs_a_gpu(offered[name])]
    if len(chosen) > 1:
        problem = f"{path} has its GPU packages in optional parts: {_listed(chosen)}."
        reading.contents.obstacle = UsageError(problem, f"Name one: -r '{path}[{chosen[0]}]'")
        return []
    if chosen:
        reading.note(f"{path} is read with its optional part {chosen[0]}, which is for the GPU.")
    return chosen


def needs_a_gpu(requirements: Iterable[str]) -> bool:
    names = (name for name in map(name_of, requirements) if re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name))
    return names_a_gpu_part(spec_of(Requirement(name), series_means_newest=False).name for name in names)


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(list(names)[:_MOST_NAMED])
    return f"{shown} and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else shown
