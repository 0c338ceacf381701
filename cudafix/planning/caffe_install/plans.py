"""Add Caffe's steps to the plan of its stack, which has chosen the toolkit."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from compat_matrix import Matrix
from cudafix.actions.plan import Plan, Step, in_order, in_sequence
from cudafix.model.errors import Unknown
from cudafix.model.notes import Note
from cudafix.model.toolchain import Caffe
from cudafix.planning.activation import activation_command
from cudafix.planning.builds.plans import environment_of
from cudafix.planning.caffe import is_built_by_cudafix
from cudafix.planning.caffe_building import each_after_the_last
from cudafix.planning.caffe_install.routes import Route, caffe_extras, is_made_for_caffe, route_for
from cudafix.planning.caffe_install.steps import CaffePlanner
from cudafix.planning.environments import new_environment
from cudafix.planning.host_adaptation import adapt_to_host
from cudafix.planning.nvcc import provide_nvcc
from cudafix.planning.stacks import new_environment_of
from cudafix.planning.toolkits import cudnn_steps
from cudafix.projects.specs import PARTS, Spec
from cudafix.rules.context import CheckContext
from cudafix.solver.request import request_for
from cudafix.solver.target import Environment, Target

_NO_ROOT = "Without root, `cudafix install 'caffe[{}]'` takes the compiler and the libraries from conda-forge."
_SPECIAL_TO_MAKE = re.compile(r"""[\s:;,#$%&|<>()*?=\\'"`\[\]]""")


def with_caffe(plan: Plan, specs: Sequence[Spec], target: Target, matrix: Matrix, context: CheckContext | None) -> Plan:
    """Return the plan with the steps that build its Caffe, if it has one. Its own steps are ready to execute."""
    extras = caffe_extras(specs)
    if plan.conflicts and "cpu" not in extras and _has_ancient_gpu(target, matrix):
        return replace(plan, conflicts=(*plan.conflicts, _cpu_offer(extras)))
    row = matrix.caffe_build("bvlc", plan.stack["caffe"]) if "caffe" in plan.stack and not plan.conflicts else None
    cuda = "" if "cpu" in extras else plan.stack.get("cuda", "")
    if not row:
        return plan
    if not is_built_by_cudafix(row, cuda, target, matrix):
        is_for_its_cuda = is_built_by_cudafix(row, "", target, matrix)
        return replace(plan, notes=(*plan.notes, _by_hand_note(cuda, extras))) if is_for_its_cuda else plan
    route = route_for(specs, target, matrix)
    present = _environment_at_hand(plan, route, target)
    environment = present or _new_environment(route, target, matrix)
    nvcc = provide_nvcc(cuda, environment, target, matrix, "", from_wheels=False) if cuda else None
    cudnn = plan.stack.get("cudnn", "")
    planner = CaffePlanner(
        row=row,
        tree=_tree_at_hand(context),
        route=route,
        environment=environment,
        is_new_environment=present is None,
        nvcc=nvcc,
        uses_cudnn=bool(cuda and cudnn and matrix.caffe_accepts_cudnn(cudnn, row.flavour, row.version)),
        is_cpu_by_choice="cpu" in extras,
        other_requirements=[] if plan.stack.get("python") else _other_requirements(specs, target),
        target=target,
        matrix=matrix,
        context=context,
    )
    obstacle = _obstacle(plan, planner)
    if obstacle:
        return Plan(root=plan.root, conflicts=(obstacle,))
    steps = _all_steps(plan, planner)
    notes = (*plan.notes, *_notes(planner, steps))
    if _waits_for_a_person(plan, planner):
        notes += (_by_hand_note(cuda, extras),)
    packages = plan.packages or None  # what pycaffe imports is left to the installer
    return replace(
        plan, stack={**plan.stack, "python": environment.python}, steps=steps, notes=notes, packages=packages
    )


def _has_ancient_gpu(target: Target, matrix: Matrix) -> bool:
    """Whether a GPU is older even than cuDNN, so that few drivers and toolkits are left for it."""
    return any(sm < matrix.cudnn_sm_floor() for sm in target.sms)


def _cpu_offer(extras: set[str]) -> str:
    spec = f"caffe[{','.join(sorted({*extras, 'cpu'}))}]"
    return f"If the CPU will do, `cudafix install '{spec}'` needs no CUDA."


def _by_hand_note(cuda: str, extras: set[str]) -> Note:
    """Return the note for a plan whose CUDA leaves work to a person, as that of an old GPU does."""
    return Note(f"CUDA {cuda} takes steps by hand here. {_cpu_offer(extras)}")


def _tree_at_hand(context: CheckContext | None) -> Caffe | None:
    """Return the inspected Caffe, if it is BVLC's source or a fork's of that. An installed one has no source."""
    caffe = context.snapshot.building.caffe if context else None
    return caffe if caffe and caffe.flavour == "bvlc" and (caffe.has_makefile or caffe.config) else None


def _environment_at_hand(plan: Plan, route: Route, target: Target) -> Environment | None:
    """Return the environment of the plan's other packages, or else the inspected one, if pycaffe can go into it."""
    has_others = bool(plan.stack.get("python"))
    environment = environment_of(plan, target) if has_others else target.environment
    if not environment:
        return None
    if route.is_conda:
        # Caffe's old libraries would downgrade much of an environment that was made for something else.
        is_suitable = is_made_for_caffe(environment) or (has_others and environment.kind == "conda")
    else:
        is_suitable = environment.kind in ("venv", "uv") and environment.python == route.python
    return environment if is_suitable else None


def _new_environment(route: Route, target: Target, matrix: Matrix) -> Environment:
    environment = new_environment("caffe-env", route.python, target, matrix, needs_conda=route.is_conda)
    return environment if route.is_conda else replace(environment, kind="venv")


def _other_requirements(specs: Sequence[Spec], target: Target) -> list[str]:
    return [str(spec) for spec in request_for(specs, target).specs if spec.name not in PARTS]


def _obstacle(plan: Plan, planner: CaffePlanner) -> str:
    """Say why Caffe cannot be built as it was asked for, if that is so."""
    route, tree, prefix = planner.route, planner.tree, planner.environment.prefix
    if not route.python:
        return "cudafix builds pycaffe for Python 3.9 to 3.13. Ask for one of those."
    if planner.is_new_environment and (plan.stack.get("python") or new_environment_of(plan)):
        return (
            f"pycaffe needs a {'conda environment' if route.is_conda else f'venv of Python {route.python}'} here, which"
            " the rest of the request does not get. Install Caffe by itself: `cudafix install caffe`."
        )
    if planner.is_new_environment and planner.target.environment and planner.target.environment.prefix == prefix:
        return f"{prefix} is of another kind than this Caffe needs. Move it away, or run cudafix in another folder."
    for path in (planner.folder, prefix):
        special = _SPECIAL_TO_MAKE.search(path)
        if special:
            return f"Caffe's Makefile cannot take the {special[0]!r} in {path}. Use a folder whose path has none."
    folder, context = planner.folder, planner.context
    if tree and not tree.config and _exists(context, f"{folder}/Makefile.config"):
        return f"make cannot read {folder}/Makefile.config. Move it away, and cudafix writes a new one."
    if not tree and _exists(context, folder) and not _exists(context, f"{folder}/include/caffe/caffe.hpp"):
        return f"{folder} is in the way, and holds no Caffe. Move it away, or run cudafix in another folder."
    return ""


def _exists(context: CheckContext | None, path: str) -> bool:
    with suppress(Unknown):
        return context is not None and context.files.lstat(path) is not None
    return False


def _all_steps(plan: Plan, planner: CaffePlanner) -> tuple[Step, ...]:
    context = planner.context
    preparing = [*planner.preparing_steps(), *planner.tools.patches]
    steps = [*preparing, *planner.building_steps(preparing)]
    if context:
        steps = [adapt_to_host(context, step) for step in steps]
    steps = in_sequence(steps, allow_disruption=False)
    before, building = steps[: len(preparing)], steps[len(preparing) :]
    if _waits_for_a_person(plan, planner):
        building = [replace(step, blocked=True) for step in building]
    before = each_after_the_last(before)
    follows_root = any(step.is_in_roots_part for step in (*plan.automatic, *before))
    building = [replace(step, follows_root=follows_root and step.privilege == "user") for step in building]
    steps = [*plan.steps, *before, *building]
    return in_order(steps) if context else tuple(sorted(steps, key=lambda step: step.reboots))


def _waits_for_a_person(plan: Plan, planner: CaffePlanner) -> bool:
    """Whether the toolkit or cuDNN cannot be installed now. The build needs no driver."""
    if not planner.nvcc:
        return False
    needed = [step.action for step in planner.nvcc.steps]
    if planner.uses_cudnn:
        cudnn, cuda = plan.stack["cudnn"], planner.nvcc.cuda
        needed += [step.action for step in cudnn_steps(cudnn, cuda, "", planner.target, planner.matrix, headers=True)]
    return any(step.manual and not step.reboots and step.action in needed for step in plan.steps)


def _notes(planner: CaffePlanner, steps: Sequence[Step]) -> list[Note]:
    notes = []
    is_root = planner.context is not None and planner.context.snapshot.user.uid == 0
    if not planner.route.is_conda and not is_root and any(step.privilege == "root" for step in steps):
        notes.append(Note(_NO_ROOT.format("conda,cpu" if planner.is_cpu_by_choice else "conda"), "shell-setup"))
    if planner.is_new_environment or (steps and _is_present_but_inactive(planner)):
        activation = activation_command(planner.environment, on_windows=False)
        notes.append(Note(f"Afterwards run `{activation}`.", "shell-setup"))
    return notes


def _is_present_but_inactive(planner: CaffePlanner) -> bool:
    """Whether the environment is there but not the shell's, as when a second run carries a build on."""
    python = planner.context.snapshot.python.value if planner.context else None
    if not python or python.prefix != planner.environment.prefix:
        return False
    return python.chosen_by not in ("VIRTUAL_ENV", "CONDA_PREFIX", "PATH")
