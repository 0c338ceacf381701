"""Write the steps that change a Caffe tree's source and build it."""

import posixpath
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cudafix.actions.build_settings import BuildSettings
from cudafix.actions.caffe import BuildCaffe, BuildCaffeWithCmake, EditSource
from cudafix.actions.plan import Step
from cudafix.frameworks.caffe.changes import SourceChange
from cudafix.loader.files import Files
from cudafix.model.toolchain import CaffeConfig
from cudafix.planning.privileges import Privilege

JOB_MIB = 1024  # what g++ and nvcc take for one of Caffe's files


def edit_steps(folder: str, changes: Iterable[SourceChange], files: Files | None, privilege: Privilege) -> list[Step]:
    """Return a step for each file that lacks some of the changes.

    Without `files`, the tree is BVLC's, yet to be fetched. Raises Unknown if a file cannot be read.
    """
    replacements: dict[str, dict[str, str]] = {}
    reasons: dict[str, list[str]] = {}
    for change in changes:
        for name in change.paths:
            path = f"{folder}/{name}"
            needed = change.replacements(files.text(path) or "") if files else change.replacements_in_bvlc
            if needed:
                replacements.setdefault(name, {}).update(needed)
                reasons.setdefault(name, []).append(change.reason)
    steps = []
    for name, pairs in replacements.items():
        action = EditSource(f"{folder}/{name}", tuple(pairs.items()))
        steps.append(Step(title=f"Change {name}", reason=" ".join(reasons[name]), action=action, privilege=privilege))
    return steps


def build_step(
    folder: str,
    config: CaffeConfig | None,
    settings: BuildSettings,
    privilege: Privilege,
    *,
    with_python: bool,
    definitions: Sequence[str] = (),
) -> Step:
    """Return the step that builds a tree as it is configured. `definitions` are for CMake."""
    settings = replace(settings, job_mib=JOB_MIB)
    action = BuildCaffe(folder, settings=settings, with_python=with_python)
    reason = "It takes some minutes. If it is cut off, the same command carries on."
    if config and config.system == "cmake":
        build_folder = posixpath.dirname(config.path)
        action = BuildCaffeWithCmake(
            folder, settings=settings, build_folder=build_folder, definitions=tuple(definitions)
        )
        reason += f" Undo leaves the binaries in {build_folder}."
    return Step(title="Build Caffe", reason=reason, action=action, privilege=privilege)


def each_after_the_last(steps: Iterable[Step]) -> list[Step]:
    """Keep steps in their order. Otherwise those of the user run before root's."""
    ordered: list[Step] = []
    for step in steps:
        follows_root = step.privilege == "user" and any(earlier.is_in_roots_part for earlier in ordered)
        ordered.append(replace(step, follows_root=follows_root))
    return ordered
