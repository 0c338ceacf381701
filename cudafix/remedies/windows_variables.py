"""Change PATH and CUDA_PATH: one step a finding, later merged into one registry edit for each variable."""

import ntpath
from collections.abc import Iterator, Sequence

from cudafix.actions.base import Manual
from cudafix.actions.nvidia import UnpackArchives
from cudafix.actions.packages import CondaPackages
from cudafix.actions.plan import Plan, Step
from cudafix.actions.variables import ChangeVariables
from cudafix.actions.windows import StoreVariable
from cudafix.loader.windows.paths import expanded, key, searched
from cudafix.model.activation import VariableEdit
from cudafix.model.findings import Finding
from cudafix.model.powershell import typed
from cudafix.model.versions import major, numbers, release
from cudafix.model.windows import RegistryText, Scope, Windows
from cudafix.planning.simulation import after
from cudafix.remedies.steps import advice_step
from cudafix.rules.context import CheckContext
from cudafix.rules.libraries import dll_search
from cudafix.rules.libraries.dll_versions import Behind
from cudafix.rules.libraries.dlls import OffPath

_LONGEST = 32_767  # of any variable
_LONGEST_FOR_CMD = 8_191  # it ignores a longer one
_LONGEST_FOR_EXPLORER = 4_095  # of one stored value; a longer one is not sure to reach the programs that it starts


def for_off_path(context: CheckContext, finding: Finding, fault: OffPath) -> Iterator[Step]:
    """Point the program's environment variable at the toolkit, or else add the folder to PATH.

    It goes last on PATH, where it can take no DLL's place.
    """
    lookup = fault.dependency.lookup
    variable = lookup.process.loading.follows
    toolkit = dll_search.toolkit_of(context, f"{fault.folder}\\any")
    if variable and toolkit:
        yield from repoint(context, finding, variable, toolkit.home)
    elif lookup.uses_path and ";" not in fault.folder:
        yield _change(context, finding, VariableEdit("PATH", append=(fault.folder,)))


def onto_path(context: CheckContext, steps: Sequence[Step]) -> list[Step]:
    """Return the steps that add to PATH the folders of the DLLs which these steps unpack."""
    changes = []
    for step in steps:
        if isinstance(step.action, UnpackArchives):
            has_subfolder = context.matrix.has_feature("cuda", "dlls-in-bin-x64", str(major(step.action.variant)))
            below = "bin\\x64" if has_subfolder else "bin"
            edit = VariableEdit("PATH", append=(ntpath.normpath(ntpath.join(step.action.home, below)),))
            changes.append(_step(context, edit, "Windows does not search that folder for DLLs otherwise.", step.fixes))
    return changes


def for_installed_toolkit(context: CheckContext, plan: Plan) -> list[Step]:
    """Return the step that adds an installed toolkit to PATH, if the plan's TensorFlow needs it.

    TensorFlow finds such a toolkit only through PATH. conda brings its own.
    """
    python, cuda = context.snapshot.python.value, release(plan.stack.get("cuda", ""))
    has_conda_step = any(isinstance(step.action, CondaPackages) for step in plan.steps)
    uses_conda = has_conda_step or (python and python.kind == "conda")
    toolkit = next((kit for kit in context.snapshot.toolkits if release(kit.version.value or "") == cuda), None)
    if "tensorflow" not in plan.stack or uses_conda or not toolkit or not toolkit.library_folders:
        return []
    folder = toolkit.library_folders[0]
    if key(folder) in map(key, searched(context.snapshot.variables.get("PATH", ""))) or ";" in folder:
        return []
    return [_step(context, VariableEdit("PATH", append=(folder,)), "TensorFlow looks for its DLLs there.", ())]


def for_behind(context: CheckContext, finding: Finding, fault: Behind) -> Iterator[Step]:
    """Move a folder ahead of another on PATH, unless that would do harm."""
    # The edit reads: take `drop` out, and put all of `prepend` where it was.
    edit = VariableEdit("PATH", drop=(fault.ahead,), prepend=(fault.folder, fault.ahead))
    step = _change(context, finding, edit)
    harm = _lost_dll(context, after(context, [step]))
    if harm:
        yield advice_step(finding, f"But with that order {harm}.")
    else:
        yield step


def repoint(context: CheckContext, finding: Finding, name: str, home: str) -> Iterator[Step]:
    """Set an environment variable to a toolkit's folder, or remove it if `home` is empty, unless that would do harm."""
    step = _change(context, finding, VariableEdit(name, value=home))
    paths = (dll_search.windows_of(context).stored(scope).get("PATH") for scope in dll_search.SCOPES)
    is_in_path = any(path and path.expands and f"%{name}%" in path.text.upper() for path in paths)
    if is_in_path and context.files.is_folder(context.snapshot.variables.get(name, "")):
        yield advice_step(finding, f"But PATH uses %{name}%, so other programs' DLLs would change too.")
        return
    harm = _lost_dll(context, after(context, [step]))
    if harm:
        yield advice_step(finding, f"But with that value {harm}.")
    else:
        yield step


def _lost_dll(now: CheckContext, later: CheckContext) -> str:
    """Return a clause on a DLL that loads now, and would later be an older one or none. Empty if there is none."""
    loaded_now = {}
    for dependency in dll_search.dependencies(now):
        if dependency.lookup.loaded:
            loaded_now[dependency.workload.name, dependency.lookup.name] = dependency.lookup.loaded
    for dependency in dll_search.dependencies(later):
        old_path = loaded_now.get((dependency.workload.name, dependency.lookup.name), "")
        new_path = dependency.lookup.loaded
        old_version = numbers(dll_search.dll_version(now, old_path))
        new_version = numbers(dll_search.dll_version(now, new_path))
        is_older = bool(new_version) and new_version < old_version
        if old_path and (not new_path or is_older):
            return f"{dependency.workload.title} would lose {old_path}"
    return ""


def _change(context: CheckContext, finding: Finding, edit: VariableEdit) -> Step:
    return _step(context, edit, f"{finding.summary}.", (finding.id,))


def _step(context: CheckContext, edit: VariableEdit, reason: str, fixes: tuple[str, ...]) -> Step:
    value = _edited(context.snapshot.variables.get(edit.name, ""), edit, {})
    action = ChangeVariables((edit,), {edit.name: value})
    return Step(title=_describe(edit), reason=reason, action=action, fixes=fixes)


def _describe(edit: VariableEdit) -> str:
    if edit.value:
        return f"Set {edit.name} to {edit.value}"
    if edit.value is not None:
        return f"Remove {edit.name}"
    if edit.drop:
        return f"Put {edit.prepend[0]} before {edit.drop[0]}"
    return f"Add {edit.append[0]}"


def _edited(text: str, edit: VariableEdit, expansions: dict[str, str]) -> str:
    """Apply an edit to a variable's text. Other entries keep their place and spelling, empty ones and %NAME%s too."""
    if edit.value is not None:
        return edit.value
    entries = text.split(";") if text else []
    for folder in edit.append:
        if _index_of(folder, entries, expansions) is not None:
            continue
        if entries and not entries[-1]:  # a final ";" stays final
            entries.insert(-1, folder)
        else:
            entries.append(folder)
    ahead = _index_of(edit.drop[0], entries, expansions) if edit.drop else None
    if ahead is not None:
        present = _index_of(edit.prepend[0], entries, expansions)
        if present is None:
            entries.insert(ahead, edit.prepend[0])
        elif present > ahead:
            entries.insert(ahead, entries.pop(present))
    return ";".join(entries)


def _index_of(folder: str, entries: list[str], expansions: dict[str, str]) -> int | None:
    """Return the index of the first entry of PATH that names the folder. One in quotes does not count."""
    for index, entry in enumerate(entries):
        named = key(expanded(RegistryText(entry, expands=True), expansions)) if entry else ""
        if named == key(folder) and '"' not in entry:
            return index
    return None


def _scope_for(context: CheckContext, edit: VariableEdit) -> Scope | None:
    """Return where in the registry to store an edit, or None if what is stored is right already.

    That is the user's environment, unless only the machine's would have the effect.
    """
    windows = dll_search.windows_of(context)
    if edit.value is None:
        if edit.drop:
            return dll_search.scope_holding(context, edit.drop[0])
        return None if dll_search.scope_holding(context, edit.append[0]) else "user"
    scope = next((scope for scope in reversed(dll_search.SCOPES) if edit.name in windows.stored(scope)), None)
    stored = expanded(windows.stored(scope)[edit.name], windows.expansions) if scope else ""
    if key(stored) != key(context.snapshot.variables.get(edit.name, "")):
        return None  # this terminal's value came from elsewhere
    return scope or "user"


def registry_steps(context: CheckContext, steps: Sequence[Step]) -> list[Step]:
    """Return one edit of the registry for each stored variable that these steps change."""
    by_variable: dict[tuple[Scope, str], list[tuple[Step, VariableEdit]]] = {}
    for step in steps:
        edits = step.action.edits if isinstance(step.action, ChangeVariables) else ()
        for edit in edits:
            scope = _scope_for(context, edit)
            if scope:
                by_variable.setdefault((scope, edit.name), []).append((step, edit))
    stored = [_registry_step(context, scope, name, changes) for (scope, name), changes in by_variable.items()]
    return [step for step in stored if step]


def for_this_terminal(context: CheckContext, names: str, *, is_stored_already: bool) -> tuple[str, str]:
    """Return the title and the reason of the step that is left to the user."""
    if is_stored_already:
        why = f"The registry is right by now. This terminal has an older {names}, or a script's."
    else:
        why = f"A running program keeps its {names}, so restart your editor too."
    command = typed(["cudafix", "env", *_subject_flags(context)])
    return "Open a new terminal", f"{why} For the PowerShell that is open now: `{command} | Invoke-Expression`"


def _subject_flags(context: CheckContext) -> list[str]:
    """Return the flags that name what was checked, where a bare command would not find it."""
    python, caffe = context.snapshot.python.value, context.snapshot.building.caffe
    flags = []
    if python and python.chosen_by not in ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        flags += ["--python", python.prefix]
    for workload in context.snapshot.workloads:
        if workload.program == workload.location and workload.name != "caffe":
            flags += ["--app", workload.program]
            break
    if caffe:
        flags += ["--caffe", caffe.folder]
    return flags


def _registry_step(
    context: CheckContext, scope: Scope, name: str, changes: list[tuple[Step, VariableEdit]]
) -> Step | None:
    """Return the step that stores all the edits of one variable, or None if they change nothing."""
    windows = dll_search.windows_of(context)
    edits = [edit for _, edit in changes]
    action = _store_action(windows, scope, name, edits)
    if not action:
        return None
    title = _stored_title(scope, name, edits)
    reason = " ".join(dict.fromkeys(step.reason for step, _ in changes))
    fixes = tuple(dict.fromkeys(fault for step, _ in changes for fault in step.fixes))
    unsafe = _adding_personal_folder(context, edits) if scope == "machine" else None
    if unsafe:
        folder, ahead = unsafe.prepend
        title = f"Take {ahead} off the machine's PATH, and put it on your own, after {folder}"
        reason += " The machine's PATH comes first, and is no place for a folder of yours."
        return Step(title=title, reason=reason, action=Manual(), fixes=fixes, privilege="root")
    limit = _limit_passed(windows, action)
    if limit:
        reason += f" PATH would pass {limit}, so first remove what you no longer use."
        return Step(title=title, reason=reason, action=Manual(), fixes=fixes)
    return Step(title=title, reason=reason, action=action, fixes=fixes, privilege="user" if scope == "user" else "root")


def _store_action(windows: Windows, scope: Scope, name: str, edits: list[VariableEdit]) -> StoreVariable | None:
    """Return the change of the registry's value that the edits come to, or None if there is none."""
    before = windows.stored(scope).get(name)
    old = before or RegistryText("", expands=name == "PATH")
    text = old.text
    for edit in edits:
        text = _edited(text, edit, windows.expansions if old.expands else {})
    if text == old.text:
        return None
    stored_name = "Path" if name == "PATH" else name
    return StoreVariable(scope, stored_name, before, RegistryText(text, old.expands) if text else None)


def _adding_personal_folder(context: CheckContext, edits: list[VariableEdit]) -> VariableEdit | None:
    """Return the first edit that would add one of the user's own folders to the machine's PATH.

    Services search that PATH too, and would load whatever this user's programs put there.
    """
    for edit in edits:
        if edit.drop:
            folder = edit.prepend[0]
            if dll_search.is_personal(context, folder) and dll_search.scope_holding(context, folder) != "machine":
                return edit
    return None


def _stored_title(scope: Scope, name: str, edits: list[VariableEdit]) -> str:
    whose = "your" if scope == "user" else "the machine's"
    place = "PATH" if name == "PATH" else "environment variables"
    preposition = "to" if len(edits) == 1 and edits[0].append else "in"
    return f"{'; '.join(map(_describe, edits))} {preposition} {whose} {place}"


def _limit_passed(windows: Windows, change: StoreVariable) -> str:
    """Name the limit on a variable's length that the change would pass, or return "".

    A limit that PATH is beyond already has done its harm, and does not stand in the way.
    """
    other = windows.stored("user" if change.scope == "machine" else "machine").get(change.name.upper())
    old, new, rest = (len(expanded(value, windows.expansions)) for value in (change.before, change.after, other))
    if old < new and new + rest >= _LONGEST:
        return f"Windows' limit of {_LONGEST:,} characters"
    if old + rest < _LONGEST_FOR_CMD <= new + rest:
        return f"the {_LONGEST_FOR_CMD:,} characters beyond which cmd ignores it"
    if old < _LONGEST_FOR_EXPLORER <= new:
        return f"the {_LONGEST_FOR_EXPLORER:,} characters beyond which Explorer may lose it"
    return ""
