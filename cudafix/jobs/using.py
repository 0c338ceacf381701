"""`use cuda==X`: make an installed toolkit the default, for one environment or for the system."""

import posixpath
import shlex
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from cudafix.actions.files import WriteText
from cudafix.actions.plan import Plan, Step, in_sequence
from cudafix.actions.variables import ChangeVariables
from cudafix.jobs.default_link import cache_steps, cached_libraries, link_steps
from cudafix.jobs.harm import breakages, broken_by
from cudafix.jobs.toolkits import (
    DEFAULT_LINK,
    active_environment,
    asked_title,
    driver_shortfall,
    matching,
    release_of,
    runtime_of,
    system_toolkits,
    title_of,
    what_is_there,
)
from cudafix.loader.cache import CACHE
from cudafix.loader.files import is_under
from cudafix.loader.process import ProcessModel
from cudafix.model.activation import VariableEdit
from cudafix.model.notes import Note
from cudafix.model.request import Request
from cudafix.model.snapshot import DlopenCall, PythonEnvironment, Toolkit
from cudafix.model.wording import first_few, listing
from cudafix.planning.activation import activation_scripts, as_activated, edited_scripts
from cudafix.planning.privileges import privilege_for
from cudafix.planning.simulation import after
from cudafix.projects.specs import Spec
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries.library_dirs import is_in_environment, only_root_writes
from cudafix.rules.toolchain.nvcc import torch_refuses

_LOADER_SETTING = "/etc/ld.so.conf.d/000_cuda-default.conf"  # ldconfig takes the first folder that has a library
_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH")


def plan_use(
    spec: Spec, request: Request, context: CheckContext, environments: Callable[[], Sequence[CheckContext]]
) -> Plan:
    """Plan the switch. `environments` gives every known one, and is called only if the system changes."""
    python = None if request.for_system else active_environment(context)
    toolkits = system_toolkits(context)
    if python:
        own = [each for each in context.snapshot.toolkits if each.kind == "conda" and each.nvcc]
        toolkits += [each for each in own if each.home == context.files.real(python.prefix)]
    found = matching(toolkits, spec)
    obstacle = _why_no_choice(spec, found, toolkits)
    toolkit = max(found, key=lambda each: _preference(context, each), default=None)
    if toolkit and not python:
        obstacle = obstacle or _why_not_for_system(context, toolkit)
    if obstacle or not toolkit:
        return Plan(root=request.root, conflicts=(obstacle,))

    if python:
        steps, notes = _for_environment(context, toolkit, python)
        outcome = f"{title_of(toolkit)} is the default in {python.prefix}."
    else:
        steps, notes = _for_system(context, toolkit, environments)
        outcome = f"{title_of(toolkit)} is the system's default."
    notes += _cautions(context, toolkit)
    return Plan(
        root=request.root,
        stack={"cuda": release_of(toolkit)},
        steps=tuple(in_sequence(steps, allow_disruption=request.allow_disruption)),
        notes=(*map(Note, notes), *([] if steps else [Note(outcome, "outcome")])),
    )


def _why_no_choice(spec: Spec, found: Sequence[Toolkit], toolkits: Sequence[Toolkit]) -> str:
    releases = list(dict.fromkeys(map(release_of, found)))
    if not found:
        advice = f"To get it, run `cudafix install {spec}`."
        return f"{asked_title(spec)} is not installed. {what_is_there(toolkits)} {advice}"
    if len(releases) > 1:
        advice = f"Name one, as in `cudafix use cuda=={releases[-1]}`."
        return f"{asked_title(spec)} may be {listing(releases, 'or')}. {advice}"
    return ""


def _preference(context: CheckContext, toolkit: Toolkit) -> tuple[bool, ...]:
    """Rank the copies of one release: with a compiler, the environment's own, the present default, in /usr/local."""
    is_default = context.files.real(DEFAULT_LINK) == toolkit.home
    return bool(toolkit.nvcc), toolkit.kind == "conda", is_default, toolkit.home.startswith(DEFAULT_LINK)


def _cautions(context: CheckContext, toolkit: Toolkit) -> list[str]:
    cautions = []
    cuda = release_of(toolkit)
    if not toolkit.nvcc:
        cautions.append(f"{toolkit.home} has no nvcc. To get it, run `cudafix install cuda=={cuda}`.")
    if shortfall := driver_shortfall(context, toolkit):
        cautions.append(shortfall)
    for workload in context.snapshot.workloads:
        if workload.name == "torch" and torch_refuses(cuda, workload.cuda.value or ""):
            cautions.append(f"PyTorch is built for CUDA {workload.cuda.value}, and compiles no extension with {cuda}.")
    return cautions


# -- for the system


def _why_not_for_system(context: CheckContext, toolkit: Toolkit) -> str:
    files = context.files
    entry, parent = files.lstat(DEFAULT_LINK), files.stat(posixpath.dirname(DEFAULT_LINK))
    elsewhere = "Activate an environment, and run this again to use it there."
    if files.real(DEFAULT_LINK) == toolkit.home:
        return ""
    if toolkit.kind == "distribution":
        if not files.stat(DEFAULT_LINK):
            return ""
        return f"{title_of(toolkit)} is spread over /usr, so {DEFAULT_LINK} cannot lead to it. {elsewhere}"
    if not only_root_writes(context, toolkit.home, parent.uid if parent else 0):
        return f"Others than root may change {toolkit.home}, so it is no safe default for everyone. {elsewhere}"
    if entry and entry.kind != "link":
        inside = next((each for each in context.snapshot.toolkits if each.home == files.real(DEFAULT_LINK)), None)
        new_name = f"{DEFAULT_LINK}-{release_of(inside) if inside else 'old'}"
        command = shlex.join(["mv", "-T", DEFAULT_LINK, new_name])
        return f"{DEFAULT_LINK} is not a symlink, and cudafix replaces no folder. Run `{command}`, then this again."
    return ""


def _for_system(
    context: CheckContext, toolkit: Toolkit, environments: Callable[[], Sequence[CheckContext]]
) -> tuple[list[Step], list[str]]:
    steps: list[Step] = []
    if toolkit.kind == "standalone":
        steps += link_steps(context, toolkit)
        steps += _loader_steps(context, after(context, steps), toolkit)
        steps += cache_steps(context, after(context, steps))
    if steps:
        steps[0] = replace(steps[0], disrupts=" ".join(breakages(environments(), steps)))

    later = after(context, steps)
    home = DEFAULT_LINK if toolkit.kind == "standalone" else toolkit.home
    edits = list(_overriding_variables(later, toolkit, home))
    notes = list(_on_uncached(context, later)) if steps else []
    if edits:
        names = listing(edit.name for edit in edits)
        reason = f"In this shell, {names} would still choose another toolkit. Change that where it is set."
        steps.append(_by_hand(context, f"Correct {names}", reason, edits))
    elif toolkit.nvcc and not _nvcc_on_path(later):
        notes.append(f"To run nvcc by its name, put {home}/bin on PATH.")
    return steps, notes


def _on_uncached(context: CheckContext, later: CheckContext) -> Iterator[str]:
    """Name what the loader stops finding, such as a cuDNN that was copied into the former default."""
    lost = cached_libraries(context, rebuilt=False).keys() - cached_libraries(later, rebuilt=True).keys()
    sonames = sorted(name for name in lost if not name.endswith(".so"))
    if sonames:
        yield f"Programs will no longer find {first_few(sonames)} through the loader's cache."


def _loader_steps(context: CheckContext, later: CheckContext, toolkit: Toolkit) -> Iterator[Step]:
    """Where the loader's cache serves the former default's libraries, have it serve the new one's."""
    runtime = runtime_of(context, toolkit)
    former = context.files.real(DEFAULT_LINK)
    if not runtime or not former or former == toolkit.home or not context.files.is_folder("/etc/ld.so.conf.d"):
        return
    was_cached = [context.files.real(path) or "" for path in cached_libraries(context, rebuilt=True).values()]
    cached = cached_libraries(later, rebuilt=True).get(posixpath.basename(runtime), "")
    is_served = bool(cached) and later.files.real(cached) == later.files.real(runtime)
    if is_served or not any(is_under(path, former) for path in was_cached):
        return
    inner = posixpath.relpath(posixpath.dirname(runtime), toolkit.home)
    folder = f"{DEFAULT_LINK}/{'lib64' if context.files.is_folder(f'{toolkit.home}/lib64') else inner}"
    yield Step(
        title=f"Add {folder} to the loader's search path",
        reason="ld.so.conf names the former default's libraries. This line follows the symlink.",
        action=WriteText.over(context.files, _LOADER_SETTING, f"{folder}\n"),
        privilege=privilege_for(context, CACHE),
    )


def _overriding_variables(context: CheckContext, toolkit: Toolkit, home: str) -> Iterator[VariableEdit]:
    """Yield an edit for each variable that leads builds past the default."""
    for name in _HOME_VARIABLES:
        value = context.snapshot.variables.get(name)
        if value and context.files.real(value) != toolkit.home:
            yield VariableEdit(name, value=home)
    nvcc = _nvcc_on_path(context)
    if toolkit.nvcc and nvcc and nvcc != context.files.real(toolkit.nvcc) and not is_in_environment(context, nvcc):
        yield _path_edit(context, toolkit, home)


def _nvcc_on_path(context: CheckContext) -> str:
    for folder in context.snapshot.variables.get("PATH", "").split(":"):
        if folder.startswith("/") and context.files.is_file(f"{folder}/nvcc"):
            return context.files.real(f"{folder}/nvcc") or ""
    return ""


def _path_edit(context: CheckContext, toolkit: Toolkit, home: str) -> VariableEdit:
    """Put a toolkit's nvcc first on PATH. /usr/bin must not come before an environment, so there the others go."""
    if toolkit.kind != "distribution":
        return VariableEdit("PATH", prepend=(f"{home}/bin",))
    others = {f"{each.home}/bin" for each in context.snapshot.toolkits if each.kind == "standalone" and each.nvcc}
    folders = [folder for folder in context.snapshot.variables.get("PATH", "").split(":") if folder.startswith("/")]
    return VariableEdit("PATH", drop=tuple(folder for folder in folders if context.files.real(folder) in others))


def _by_hand(context: CheckContext, title: str, reason: str, edits: Sequence[VariableEdit]) -> Step:
    return Step(title=title, reason=reason, action=ChangeVariables(tuple(edits), _values(context, edits)))


def _values(context: CheckContext, edits: Sequence[VariableEdit]) -> dict[str, str]:
    return {edit.name: edit.applied_to(context.snapshot.variables.get(edit.name, "")) for edit in edits}


# -- for one environment


def _for_environment(
    context: CheckContext, toolkit: Toolkit, python: PythonEnvironment
) -> tuple[list[Step], list[str]]:
    activated = as_activated(context)
    edits = [VariableEdit(name, value=toolkit.home) for name in _HOME_VARIABLES]
    path_edit = _path_edit(context, toolkit, toolkit.home)
    if toolkit.nvcc and (path_edit.prepend or path_edit.drop):
        edits.append(path_edit)
    notes = []
    library_edit = _library_edit(activated, toolkit)
    if library_edit and _disturbs_workloads(activated, library_edit):
        notes.append(
            "LD_LIBRARY_PATH stays as it is, since the toolkit's libraries would replace those that this environment "
            f"loads. Link your own programs with `-Xlinker -rpath={library_edit.prepend[0]}`."
        )
    elif library_edit:
        edits.insert(0, library_edit)  # where it stays in the block once it is needless

    names = listing(edit.name for edit in edits)
    title = f"Make {title_of(toolkit)} the default in {python.prefix}"
    if not activation_scripts(context):
        left = [edit for edit in edits if _values(context, [edit])[edit.name] != _current(context, edit)]
        reason = "It has no activation script that cudafix can edit for this shell. Set these where you set others."
        return ([_by_hand(context, title, reason, left)] if left else []), notes
    steps = []
    reason = f"Activating it then points {names} at {toolkit.home}. The system's default stays; --system changes that."
    for action in edited_scripts(context, edits, supersedes=lambda edit: _is_of_another_use(context, edit, toolkit)):
        shown = replace(action, changed_lines=(f"+ a block between `cudafix` marks in {action.path}",))
        steps.append(Step(title=title, reason=reason, action=shown, privilege=privilege_for(context, action.path)))
        title, reason = f"Restore {names} on leaving it", "Deactivating puts the former values back."
    return steps, notes


def _current(context: CheckContext, edit: VariableEdit) -> str:
    return context.snapshot.variables.get(edit.name, "")


def _is_of_another_use(context: CheckContext, edit: VariableEdit, toolkit: Toolkit) -> bool:
    """Whether an edit in the activation script chose another compiler. Library paths stay: something may need them."""
    if edit.name in _HOME_VARIABLES:
        return edit.value != toolkit.home
    others = {f"{each.home}/bin" for each in context.snapshot.toolkits if each.home != toolkit.home}
    return edit.name == "PATH" and bool(edit.prepend) and set(edit.prepend) <= others


def _library_edit(context: CheckContext, toolkit: Toolkit) -> VariableEdit | None:
    """Return the edit with which a program that this toolkit builds finds its runtime, or None if it does already."""
    runtime = runtime_of(context, toolkit)
    if not runtime or toolkit.kind != "standalone":
        return None
    process = ProcessModel(context.searcher)
    process.open(DlopenCall(posixpath.basename(runtime)))
    found = [lookup.loaded.path for lookup in process.lookups if lookup.loaded]
    if context.files.real(runtime) in map(context.files.real, found):
        return None
    return VariableEdit("LD_LIBRARY_PATH", prepend=(posixpath.dirname(runtime),))


def _disturbs_workloads(context: CheckContext, edit: VariableEdit) -> bool:
    """Whether the edit would replace a library that the environment brings, or break one of its frameworks."""
    later = context.fork(_values(context, [edit]))
    loaded_later = {load.lookup.loaded.path for load in later.dependencies() if load.lookup.loaded}
    for load in context.dependencies():
        loaded = load.lookup.loaded
        if loaded and is_in_environment(context, loaded.path) and loaded.path not in loaded_later:
            return True
    return any(broken_by(context, later))
