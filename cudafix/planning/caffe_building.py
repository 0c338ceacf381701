"""Write the steps that change a Caffe tree's source and build it."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from cudafix.actions.build_settings import BuildSettings
from cudafix.actions.caffe import BuildCaffe, BuildCaffeWithCmake, EditSource
from cudafix.actions.plan import Step
from cudafix.frameworks.caffe.changes import SourceChange
from cudafix.model.caffe_inputs import SourceEdit
from cudafix.model.toolchain import CaffeConfig
from cudafix.planning.privileges import Privilege

JOB_MIB = 1024  # what g++ and nvcc take for one of Caffe's files


def edits_for(changes: Iterable[SourceChange], read: Callable[[str], str] | None) -> Iterator[SourceEdit]:
    """Yield what each file lacks of the changes. `read` takes its name; without it, the tree is BVLC's."""
    for change in changes:
        for name in change.paths:
            needed = change.replacements(read(name)) if read else change.replacements_in_bvlc
            if needed:
                yield SourceEdit(change.library, change.since, change.reason, name, tuple(needed.items()))


def edit_steps(folder: str, edits: Sequence[SourceEdit], privilege: Privilege) -> list[Step]:
    """Return one step for each file."""
    steps = []
    for name in dict.fromkeys(edit.file for edit in edits):
        own = [edit for edit in edits if edit.file == name]
        action = EditSource(f"{folder}/{name}", tuple(pair for edit in own for pair in edit.replacements))
        reason = " ".join(edit.reason for edit in own)
        steps.append(Step(title=f"Change {name}", reason=reason, action=action, privilege=privilege))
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
