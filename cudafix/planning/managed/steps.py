"""Replace a plan's package steps by one that edits, locks and syncs the project."""

import difflib
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from cudafix.actions.base import Manual
from cudafix.actions.building import BuildPackage
from cudafix.actions.files import WriteText
from cudafix.actions.packages import CondaPackages, PythonPackages
from cudafix.actions.plan import Plan, Step, in_order
from cudafix.actions.projects import SyncProject
from cudafix.loader.files import Files
from cudafix.model.errors import Unknown
from cudafix.model.managed import TOOL_TITLES, Locked, ManagedProject, ProjectTool
from cudafix.model.requirements import PipOptions, name_of
from cudafix.model.secrets import redact
from cudafix.model.snapshot import Package, PythonEnvironment
from cudafix.model.wording import listing
from cudafix.planning.host_adaptation import adapt_to_host, with_installer
from cudafix.planning.managed.changes import CannotEdit, Changes, changes_of
from cudafix.planning.managed.documents import Document
from cudafix.planning.managed.editor import Editor
from cudafix.planning.managed.pixi import PixiEditor
from cudafix.planning.managed.poetry import PoetryEditor
from cudafix.planning.managed.unlocked import pinning, replaced_frameworks, unlocked
from cudafix.planning.managed.uv import UvEditor
from cudafix.planning.stacks import new_environment_of
from cudafix.planning.targets import is_on_path, target_for
from cudafix.rules.context import CheckContext
from cudafix.solver.target import Environment, Target

_EDITORS: dict[ProjectTool, type[Editor]] = {"uv": UvEditor, "poetry": PoetryEditor, "pixi": PixiEditor}
# The syncs that leave a package which the lock file lacks.
_KEEPING_SYNC: dict[ProjectTool, str] = {"uv": "uv sync --inexact", "poetry": "poetry install", "pixi": "pixi install"}

PackageSteps = dict[Step, PythonPackages | CondaPackages]


class Subject(Struct, frozen=True):
    context: CheckContext
    python: PythonEnvironment
    project: ManagedProject
    torch_index: str  # PyTorch's index, or its mirror
    # The machine's files, apart from the snapshot's, which must not record a project's text. None for a saved snapshot.
    files: Files | None = None
    locked: Locked = field(default_factory=dict)
    named: Collection[str] = ()  # the packages that the user asked for
    given_lock: str = ""  # the lock file that the user asked to have installed


def through_project(plan: Plan, subject: Subject) -> Plan:
    """Return the plan with the steps that the project's next sync would revert made through the project."""
    steps = list(plan.steps)
    if not plan.conflicts and not new_environment_of(plan):
        steps += _adopting_steps(steps, subject)
    for is_blocked in (False, True):
        actions = _package_steps([step for step in steps if step.blocked == is_blocked], subject.python)
        if actions:
            steps = _replaced(steps, actions, subject)
    return replace(plan, steps=in_order([_with_warning(step, subject) for step in steps]))


def _adopting_steps(steps: Sequence[Step], subject: Subject) -> list[Step]:
    """Return steps for the named packages that are installed already, but which a sync would remove or replace."""
    target = target_for(subject.context)
    if subject.files is None or target.environment is None or subject.given_lock:
        return []
    touched = _names_in(_package_steps(steps, subject.python).values())
    adopting = []
    for package in unlocked(subject.locked, subject.named, target.environment, target):
        if package.name not in touched and not _is_built_here(package, subject):
            action = pinning(package, subject.torch_index, target.environment, target)
            title, reason = f"Lock {package.name} {package.version}", "It is installed, but not in the lock file."
            adopting.append(adapt_to_host(subject.context, Step(title=title, reason=reason, action=action)))
    return adopting


def _is_built_here(package: Package, subject: Subject) -> bool:
    """Whether it came from a folder or was compiled, so that no index has the same."""
    metadata = f"{package.location}/{package.name.replace('-', '_')}-{package.version}.dist-info"
    return bool(subject.files and subject.files.is_file(f"{metadata}/direct_url.json"))


def _names_in(actions: Iterable[PythonPackages | CondaPackages]) -> set[str]:
    return {name_of(line) for action in actions if isinstance(action, PythonPackages) for line in action.requirements}


def _with_warning(step: Step, subject: Subject) -> Step:
    """Say how to keep a package that cudafix compiles, which no lock file can name."""
    action = step.action
    if not isinstance(action, BuildPackage) or action.install.python != subject.python.interpreter:
        return step
    keeping = _KEEPING_SYNC[subject.project.tool]
    return replace(step, reason=f"{step.reason} This build does not enter the lock file, so sync with `{keeping}`.")


def _package_steps(steps: Sequence[Step], python: PythonEnvironment) -> PackageSteps:
    found: PackageSteps = {}
    for step in steps:
        action = step.action
        if not isinstance(action, PythonPackages | CondaPackages) or action.verb == "reinstall":
            continue
        place = action.python if isinstance(action, PythonPackages) else action.prefix
        if place in (python.interpreter, python.prefix):
            found[step] = action
    return found


def _replaced(steps: list[Step], actions: PackageSteps, subject: Subject) -> list[Step]:
    first = next(iter(actions))
    bare = _bare_action(subject)
    try:
        action = _action_for(list(actions.values()), bare, subject)
    except (CannotEdit, Unknown) as error:
        merged = _merged(actions, bare, subject, _advice(list(actions.values()), subject, str(error)))
        merged = replace(merged, action=Manual(tuple(map(tuple, bare.tool_commands("/")))), blocked=False)
    else:
        if action is None:
            return [_as_plain(step, subject) if step in actions else step for step in steps]
        obstacle = _obstacle(subject, first, action)
        merged = _merged(actions, replace(action, by_hand=bool(obstacle)), subject, obstacle)

    position = steps.index(first)
    later = [step for step in steps[position:] if step not in actions]
    if merged.manual:
        later = [_after_manual(step, merged) for step in later]
    return [*steps[:position], merged, *later]


def _after_manual(step: Step, manual: Step) -> Step:
    """Block a step that builds on the packages which a person has yet to change."""
    is_for_same = not set(step.fixes).isdisjoint(manual.fixes) or not (step.fixes or manual.fixes)
    is_in_environment = step.privilege == manual.privilege and step.action.undo == "exact"
    return replace(step, blocked=True) if step.action.executable and is_for_same and is_in_environment else step


def _as_plain(step: Step, subject: Subject) -> Step:
    if isinstance(step.action, PythonPackages):
        return with_installer(subject.context, step, step.action, is_system=False)
    return step


def _bare_action(subject: Subject) -> SyncProject:
    python, project = subject.python, subject.project
    uses_pip = project.tool != "uv" and subject.context.snapshot.wheel("pip") is not None
    return SyncProject(
        project=project, prefix=python.prefix, python=python.interpreter, installer="pip" if uses_pip else "uv"
    )


def _action_for(
    actions: list[PythonPackages | CondaPackages], bare: SyncProject, subject: Subject
) -> SyncProject | None:
    """Return the action that makes these changes through the project. None if no sync would revert them."""
    files, target = subject.files, target_for(subject.context)
    if files is None or target.environment is None:
        raise CannotEdit("a snapshot does not hold the project's files")
    if any(action.offline for action in actions):
        raise CannotEdit("locking needs the project's indexes, and cannot use --offline")
    if subject.given_lock == subject.project.lock:
        return bare
    if subject.given_lock:
        raise CannotEdit(f"the project has a lock file of its own, which {subject.given_lock} is not")
    if any(isinstance(action, PythonPackages) and action.options != PipOptions() for action in actions):
        raise CannotEdit("the requirement files' options, constraints or hashes have to go there too")
    changes = _changes(actions, subject, target.environment, target)
    documents = _documents(files, subject.project)
    editor = _EDITORS[subject.project.tool](subject.project, documents, changes, target)
    try:
        if _only_removes_strays(changes, editor):
            return None
        selection = editor.selection()
        editor.edit()
        for document in documents:
            document.require_intact()
    except (AttributeError, TypeError, ValueError):  # valid TOML, with a value of another type than the tool takes
        raise CannotEdit(f"{subject.project.manifest} is not laid out as its tool expects") from None
    return replace(
        bare,
        edits=tuple(_edit_of(files, document) for document in documents if document.text != document.original),
        selection=tuple(selection),
        requirements=tuple(str(wanted.requirement) for wanted in changes.wanted.values()),
        removed=tuple(changes.removed),
    )


def _changes(
    actions: list[PythonPackages | CondaPackages], subject: Subject, environment: Environment, target: Target
) -> Changes:
    """Return what the actions ask for, and what keeps the sync from replacing a framework that works."""
    locked, touched = subject.locked, _names_in(actions)
    replaced = replaced_frameworks(locked, environment, target)
    only_removes = all(action.verb == "remove" for action in actions)
    staying = [package for package in replaced if package.name not in touched and not only_removes]
    keeping = [pinning(package, subject.torch_index, environment, target) for package in staying]
    by_hand = {package.name for package in (*replaced, *unlocked(locked, subject.named, environment, target))}
    return changes_of([*actions, *keeping], subject.named, by_hand, environment, target)


def _only_removes_strays(changes: Changes, editor: Editor) -> bool:
    """Whether all that changes is the removal of packages which the project never asked for."""
    if changes.wanted or changes.conda_specs or changes.conda_removed:
        return False
    declared = editor.declared()
    return {*declared, *changes.installed.needed_by(declared)}.isdisjoint(changes.removed)


def _documents(files: Files, project: ManagedProject) -> list[Document]:
    """Read the project's manifest, and those of a uv workspace's members."""
    top = _document(files, project.manifest)
    if project.tool != "uv":
        return [top]
    paths: dict[str, set[str]] = {"members": set(), "exclude": set()}
    folder = project.folder.replace("[", "[[]")
    for key, found in paths.items():
        for pattern in top.array("tool", "uv", "workspace", key):
            found.update(filter(None, map(files.real, files.glob(f"{folder}/{pattern}/pyproject.toml"))))
    return [top, *(_document(files, path) for path in sorted(paths["members"] - paths["exclude"] - {top.path}))]


def _document(files: Files, path: str) -> Document:
    text = files.text(path)
    if text is None:
        raise CannotEdit(f"{path} cannot be read")
    return Document(files.real(path) or path, text)


def _edit_of(files: Files, document: Document) -> WriteText:
    """Return the action that writes a document, with a diff whose context shows the table of each change."""
    old, new = document.original.splitlines(), document.text.splitlines()
    lines = difflib.unified_diff(old, new, document.path, document.path, n=1, lineterm="")
    return replace(WriteText.over(files, document.path, document.text), changed_lines=tuple(map(redact, lines)))


def _obstacle(subject: Subject, step: Step, action: SyncProject) -> str:
    """Return a sentence on why the user has to make a change that cudafix could work out. Empty if none."""
    context, project = subject.context, subject.project
    if context.snapshot.windows:
        return "On Windows, make this edit and run these commands yourself."
    if not is_on_path(context, project.tool):
        return f"This needs {project.tool}, which is not on PATH; with it, cudafix can do this itself."
    if subject.files and (context.snapshot.user.uid == 0 or step.privilege == "root"):
        paths = (project.folder, project.manifest, project.lock, action.prefix, *(edit.path for edit in action.edits))
        if len({entry.uid for entry in map(subject.files.stat, paths) if entry}) > 1:
            return (
                "The project's files and its environment belong to different users, and a sync runs the project's "
                "code, so cudafix does not run it for either."
            )
    return ""


def _advice(actions: list[PythonPackages | CondaPackages], subject: Subject, why: str) -> str:
    """Say in words what to change in the project."""
    sentences = [f"cudafix leaves the edit to you, since {why}."]
    for action in actions:
        lines = action.specs if isinstance(action, CondaPackages) else action.requirements
        quoted = listing([f'"{line}"' for line in lines])
        if action.verb == "remove":
            sentences.append(f"Drop and uninstall {quoted}.")
        elif isinstance(action, PythonPackages) and action.index_url:
            sentences.append(f"Require {quoted} from {action.index_url}, as an explicit index for just that.")
        else:
            sentences.append(f"Require {quoted}.")
    return " ".join([*sentences, f"That goes in {subject.project.manifest}; then run these."])


def _merged(actions: PackageSteps, action: SyncProject, subject: Subject, remark: str) -> Step:
    steps = list(actions)
    installs = [step for step in steps if actions[step].verb != "remove"] or steps
    tool = TOOL_TITLES[subject.project.tool]
    why = (
        f"{tool} manages this environment, and its next sync would revert a plain install, so the change goes into "
        "the project. Packages that leave the lock file are removed, and those that you installed besides stay."
    )
    return Step(
        title=f"{installs[0].title}, in the {tool} project",
        reason=" ".join(filter(None, [installs[0].reason, why, remark])),
        action=action,
        fixes=tuple(dict.fromkeys(fault for step in steps for fault in step.fixes)),
        privilege=steps[0].privilege,
        blocked=steps[0].blocked,
        disrupts=next((step.disrupts for step in steps if step.disrupts), ""),
    )
