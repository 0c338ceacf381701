"""Fetch a source tree at a pinned commit, and delete it again on undo."""

import os
import shutil

from cudafix.actions.base import Executor
from cudafix.actions.caffe import FetchSource, RemoveSource
from cudafix.execution.environments.tree import Tree
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed
from cudafix.model.wording import first_few

# git must not ask for a password that nobody can type.
_GIT_VARIABLES = {"GIT_TERMINAL_PROMPT": "0"}


def fetch_source(action: FetchSource, runner: CommandRunner, executor: Executor) -> None:
    """Check out beside the folder and then rename, so that a kill leaves no half tree under its name."""
    folder, partial = action.folder, _partial(action.folder)
    with runner.tree(folder) as tree:
        if tree.entry(tree.resolve(folder)):
            raise StepFailed(f"{folder} exists already. Move it away, or run cudafix in another folder")
    executor.on_undo(f"remove Caffe's source in {folder}", RemoveSource(folder, action.tree, action.git))
    with runner.tree(folder) as tree:
        delete(tree, partial)
    try:
        _check_out(action, partial, runner)
        with runner.tree(folder) as tree:
            os.rename(tree.native(tree.resolve(partial)), tree.native(tree.resolve(folder)))
    finally:
        with runner.tree(folder) as tree:
            delete(tree, partial)


def _check_out(action: FetchSource, folder: str, runner: CommandRunner) -> None:
    def run(arguments: list[str], within: str = folder) -> None:
        command = [action.git, "-C", within, *arguments]
        runner.run(command, owner_of=action.folder, variables=_GIT_VARIABLES, may_interrupt=True)

    fetch, fetch_head, checkout = action.git_arguments()
    run(["init", "--quiet", folder], within="/")
    try:
        run(fetch)
    except StepFailed:
        try:
            run(fetch_head)
        except StepFailed as error:
            raise StepFailed(f"{error}\nTo fetch it elsewhere, set CUDAFIX_CAFFE_MIRROR to a git address.") from None
    if _ask(action.git, runner, folder, "rev-parse", "FETCH_HEAD^{tree}").strip() != action.tree:
        raise StepFailed(
            f"{action.address} does not hold the files of commit {action.commit[:7]}. "
            "To build other sources, clone them and add --caffe DIR"
        )
    run(checkout)


def remove_source(action: RemoveSource, runner: CommandRunner) -> None:
    """Delete what git checked out. A tree with edits or commits of the user's stays whole, as do their new files."""
    folder, partial = action.folder, _partial(action.folder)
    with runner.tree(folder) as tree:
        delete(tree, partial)
        if not tree.is_folder(tree.resolve(f"{folder}/.git")):
            return
    is_same_commit = _ask(action.git, runner, folder, "rev-parse", "HEAD^{tree}").strip() == action.tree
    # Deleted files do not count: an undo that was killed leaves some.
    edited = _ask(action.git, runner, folder, "diff", "--name-only", "--diff-filter=d", "HEAD")
    if edited or not is_same_commit or _ask(action.git, runner, folder, "for-each-ref"):
        raise StepFailed("it has edits, branches or commits of yours. Delete it yourself if you no longer need them")
    names = _ask(action.git, runner, folder, "ls-files", "-z").split("\0")[:-1]
    with runner.tree(folder) as tree:
        top = tree.real_folder(folder)
        paths = [os.path.join(top, name) for name in names]
        tree.unlink_all(path for path in paths if tree.entry(path))
        for parent in {os.path.dirname(path) for path in paths if path.endswith(".py")}:
            delete(tree, f"{parent}/__pycache__")
        os.rename(tree.native(f"{top}/.git"), tree.native(tree.resolve(partial)))  # so that it is whole or gone
        delete(tree, partial)
        for parent in sorted(_folders_of(paths, top), reverse=True):
            tree.remove_if_empty(parent)
        left = [path for path in tree.descendants(top) if not tree.is_folder(path)]
    if left:
        runner.remarks.append(f"These were not fetched with Caffe, and stay: {first_few(left, 5)}.")


def delete(tree: Tree, path: str) -> None:
    """Delete a file, a symlink or a whole folder, if there is one."""
    path = os.path.normpath(path)
    if tree.is_folder(tree.resolve(path)):
        shutil.rmtree(tree.native(tree.resolve(path)))
    else:
        tree.unlink(tree.resolve(path))
    tree.refresh()


def _folders_of(paths: list[str], top: str) -> set[str]:
    folders = {top}
    for path in paths:
        while (path := os.path.dirname(path)) not in folders:
            folders.add(path)
    return folders


def _partial(folder: str) -> str:
    parent, name = os.path.split(folder)
    return os.path.join(parent, f".{name}.cudafix-partial")


def _ask(git: str, runner: CommandRunner, folder: str, *words: str) -> str:
    finished = runner.capture([git, "-C", folder, *words], owner_of=folder)
    if finished.problem:
        raise StepFailed(f"git {words[0]} {finished.problem} in {folder}")
    return finished.output
