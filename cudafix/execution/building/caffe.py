"""Build a Caffe tree so that a killed build carries on, and so that undo brings the former build back."""

import itertools
import os
import re
import time

from cudafix.actions.base import Executor
from cudafix.actions.caffe import BuildCaffe, BuildCaffeWithCmake, FetchSource, RemoveSource, RestoreBuild, TreeAction
from cudafix.execution.building.checkouts import delete, fetch_source, remove_source
from cudafix.execution.building.output import ANNOUNCED
from cudafix.execution.building.running import run_build, variables_of
from cudafix.execution.environments.tree import Tree
from cudafix.execution.runner import CommandRunner
from cudafix.frameworks.caffe.outputs import PYCAFFE, STAMP, MakeFolders, make_folders, stamp_text
from cudafix.model.errors import StepFailed
from cudafix.model.wording import first_few

_PYTHON_OUTPUTS = (PYCAFFE, "python/caffe/proto/caffe_pb2.py")
_EMPTY_OUTPUTS = ("distribute/bin", "distribute/lib", "distribute", "python/caffe/proto")
_PROTO_PACKAGE = "python/caffe/proto/__init__.py"
_KEPT_PREFIX = ".cudafix-former-build-"
_ALL_KEPT = "all-kept"  # among the kept outputs. Only while it is there are those in the tree the new build's
# The names of what make writes. Anything else in its folder is the user's, such as a model that was trained there.
_COMPILED = r".*\.(o|d|warnings\.txt|pb\.h|pb\.cc)"
_LINKED = r".*(\.bin|\.testbin|/libcaffe(-nv)?\.(a|so[.\d]*(-rc\d+)?))"
_MARKERS = (STAMP, ".linked")
_LAST_MOMENT_NS = 3 * 10**9


def carry_out(action: TreeAction, runner: CommandRunner, executor: Executor) -> None:
    """Execute a step on a source tree, or the undo of one."""
    if isinstance(action, FetchSource):
        fetch_source(action, runner, executor)
    elif isinstance(action, RemoveSource):
        remove_source(action, runner)
    elif isinstance(action, BuildCaffeWithCmake):
        _build_with_cmake(action, runner, executor)
    elif isinstance(action, BuildCaffe):
        _build_with_make(action, runner, executor)
    elif isinstance(action, RestoreBuild):
        with runner.tree(action.folder) as tree:
            saved = _restore(tree, action)
        if saved:
            runner.remarks.append(f"These were in the build's folder, and have been kept: {first_few(saved, 5)}.")


def _build_with_make(action: BuildCaffe, runner: CommandRunner, executor: Executor) -> None:
    if re.search(r"[\s:]", action.folder):
        raise StepFailed(f"Caffe cannot be built in {action.folder}, whose path has a space or a colon")
    config = runner.host().files.text(f"{action.folder}/Makefile.config") or ""
    folders = make_folders(config)
    objects = f"{action.folder}/{folders.objects}"
    started = stamp_text([config], is_finished=False)
    with runner.tree(action.folder) as tree:
        is_resumed = tree.read(f"{objects}/{STAMP}") == started.encode()
        if is_resumed:
            _drop_cut_off_files(tree, action.folder, objects)
    if not is_resumed:
        _keep_former_build(action, folders, runner, executor)
        _write_stamp(runner, action.folder, objects, started)
    prepare, build = action.build_commands()
    run_build(runner, prepare, action.settings, owner_of=action.folder)
    variables = variables_of(runner, action.settings, action.folder)
    dry_run = runner.capture([*build, "--dry-run"], owner_of=action.folder, variables=variables)
    total = sum(bool(ANNOUNCED.match(line.strip().removeprefix("echo "))) for line in dry_run.output.splitlines())
    run_build(runner, build, action.settings, owner_of=action.folder, total=total)
    _try_import(action, runner)
    _write_stamp(runner, action.folder, objects, stamp_text([config], is_finished=True))


def _build_with_cmake(action: BuildCaffeWithCmake, runner: CommandRunner, executor: Executor) -> None:
    configure, build = action.build_commands()
    place = action.build_folder
    stamp = executor.read(f"{place}/{STAMP}")
    executor.write(stamp.path, stamp.entry, stamp_text(action.definitions, is_finished=False).encode())
    with executor.preserving([executor.locate(f"{place}/CMakeCache.txt")[0]]):
        run_build(runner, configure, action.settings, owner_of=place)
    run_build(runner, build, action.settings, owner_of=place)
    _try_import(action, runner)
    stamp = executor.read(stamp.path)
    executor.write(stamp.path, stamp.entry, stamp_text(action.definitions, is_finished=True).encode())


def _try_import(action: BuildCaffe, runner: CommandRunner) -> None:
    """Raise StepFailed unless pycaffe can be imported. One that links can still crash, as with a newer Boost."""
    if not action.environment:
        return
    command = [f"{action.environment}/bin/python", "-B", "-c", "import caffe"]
    try:
        runner.run(command, owner_of=action.environment, variables={"PYTHONPATH": f"{action.folder}/python"})
    except StepFailed as error:
        raise StepFailed(f"Caffe was built, but `import caffe` fails: {error}") from None


def _write_stamp(runner: CommandRunner, folder: str, objects: str, text: str) -> None:
    with runner.tree(folder) as tree:
        os.makedirs(tree.native(tree.resolve(objects)), exist_ok=True)
        tree.refresh()
        tree.flush(tree.real_folder(objects))  # the stamp must not reach the disk before what it vouches for
        with open(tree.native(tree.resolve(f"{objects}/{STAMP}")), "wb") as file:
            file.write(text.encode())


def _drop_cut_off_files(tree: Tree, folder: str, objects: str) -> None:
    """Delete what a compiler may have been writing when it was killed, which make would take for finished."""
    paths = [tree.resolve(f"{folder}/{name}") for name in _PYTHON_OUTPUTS]
    paths += tree.descendants(tree.real_folder(objects))
    outputs = [path for path in paths if _is_output(tree, path)]
    files = {path: entry for path in outputs if (entry := tree.entry(path)) and entry.kind == "file"}
    newest = max(entry.modified_ns for entry in files.values())
    for path, entry in files.items():
        is_linked = re.fullmatch(_LINKED, path) or path.endswith(_PYTHON_OUTPUTS)
        is_suspect = not entry.size or entry.modified_ns > newest - _LAST_MOMENT_NS
        if is_linked or (is_suspect and re.fullmatch(_COMPILED, path)):
            tree.unlink(path)


def _is_output(tree: Tree, path: str) -> bool:
    """Whether make wrote a file in its folder. Users' weights and objects have such names too, so neighbours count."""
    stem, suffix = os.path.splitext(path)
    if suffix in (".bin", ".o"):  # make leaves the object's dependencies beside both
        return tree.entry(f"{stem}.d") is not None
    if path.endswith((*_MARKERS, *_PYTHON_OUTPUTS)) or re.fullmatch(f"{_COMPILED}|{_LINKED}", path):
        return True
    entry = tree.entry(path)
    return entry is not None and entry.target == f"{os.path.basename(path)}.bin"  # make links each tool's short name


def _keep_former_build(action: BuildCaffe, folders: MakeFolders, runner: CommandRunner, executor: Executor) -> None:
    """Move the former outputs aside. Objects keep the settings that they were compiled with, so none can stay."""
    with runner.tree(action.folder) as tree:

        def exists(name: str) -> bool:
            return tree.entry(tree.resolve(f"{action.folder}/{name}")) is not None

        # Never an earlier run's name, even if `git clean` has freed it: that run would take the folder for its own.
        names = (f"{_KEPT_PREFIX}{number}" for number in itertools.count(time.time_ns() // 10**6))
        kept = next(name for name in names if not exists(name))
        outputs = (*folders, *_PYTHON_OUTPUTS, *(() if exists(_PROTO_PACKAGE) else (_PROTO_PACKAGE,)))
        undo = RestoreBuild(action.folder, outputs, kept, tuple(name for name in _EMPTY_OUTPUTS if not exists(name)))
    executor.on_undo(f"take back the build in {action.folder}", undo)
    with runner.tree(action.folder) as tree:
        aside = tree.resolve(f"{action.folder}/{kept}")
        os.mkdir(tree.native(aside))
        with open(tree.native(f"{aside}/.gitignore"), "wb") as file:
            file.write(b"*\n")
        for path, kept_path in _places(tree, undo):
            if tree.entry(path):
                os.rename(tree.native(path), tree.native(kept_path))
        with open(tree.native(f"{aside}/{_ALL_KEPT}"), "wb"):
            pass


def _restore(tree: Tree, undo: RestoreBuild) -> list[str]:
    """Bring the former build back. Return where the user's files from the new build's folder now are."""
    aside = tree.resolve(f"{undo.folder}/{undo.kept}")
    if not tree.is_folder(aside):
        return []
    places, saved = _places(tree, undo), []
    if tree.entry(f"{aside}/{_ALL_KEPT}"):
        saved = _save_users_files(tree, undo.folder, [path for path, _ in places])
        for path, _ in places:
            delete(tree, path)
        tree.unlink(f"{aside}/{_ALL_KEPT}")
    for path, kept_path in places:
        if tree.entry(kept_path):
            os.rename(tree.native(kept_path), tree.native(path))
    if "python/caffe/proto" in undo.new_folders:
        delete(tree, f"{undo.folder}/python/caffe/proto/__pycache__")
    for name in undo.new_folders:
        tree.remove_if_empty(tree.resolve(f"{undo.folder}/{name}"))
    tree.unlink(f"{aside}/.gitignore")
    tree.remove_if_empty(aside)
    return saved


def size_of_former_build(runner: CommandRunner, undo: RestoreBuild) -> int:
    """Return the size of the folder in which a run keeps the former build."""
    with runner.tree(undo.folder) as tree:
        aside = tree.resolve(f"{undo.folder}/{undo.kept}")
        entries = map(tree.entry, tree.descendants(aside)) if tree.is_folder(aside) else ()
        return sum(entry.size for entry in entries if entry)


def delete_former_build(runner: CommandRunner, undo: RestoreBuild) -> list[str]:
    """Delete the former build. Return where the user's files from its folder now are."""
    with runner.tree(undo.folder) as tree:
        aside = tree.resolve(f"{undo.folder}/{undo.kept}")
        if not re.fullmatch(rf"{re.escape(_KEPT_PREFIX)}\d+", undo.kept) or not tree.is_folder(aside):
            return []
        folders = [kept_path for _, kept_path in _places(tree, undo) if tree.is_folder(kept_path)]
        saved = _save_users_files(tree, undo.folder, folders)
        delete(tree, aside)
    return saved


def _save_users_files(tree: Tree, top: str, outputs: list[str]) -> list[str]:
    """Move what make did not write out of its folders, into a new one in the tree. Return the new paths."""
    places = (tree.resolve(f"{top}/saved-from-build-{number}") for number in itertools.count(1))
    place = next(path for path in places if not tree.entry(path))
    saved = []
    for output in outputs:
        for path in list(tree.descendants(output)):
            entry = tree.entry(path)
            if entry and entry.kind != "folder" and not _is_output(tree, path):
                saved.append(os.path.join(place, os.path.relpath(path, os.path.dirname(output)).lstrip(".")))
                os.makedirs(tree.native(os.path.dirname(saved[-1])), exist_ok=True)
                os.rename(tree.native(path), tree.native(saved[-1]))
    return saved


def _places(tree: Tree, undo: RestoreBuild) -> list[tuple[str, str]]:
    """Return each output's path, and where it is kept."""
    aside = tree.resolve(f"{undo.folder}/{undo.kept}")
    return [(tree.resolve(f"{undo.folder}/{name}"), f"{aside}/{name.replace('/', '-')}") for name in undo.outputs]
