"""Fetching, changing and building a tree, and undoing that, with the real git, make and sed."""

import os
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from cudafix.actions.build_settings import BuildSettings
from cudafix.actions.caffe import BuildCaffe, EditSource, FetchSource, LinkCaffe
from cudafix.actions.plan import Step
from cudafix.execution.pruning import prunable, prune
from cudafix.execution.reverting import revert
from cudafix.execution.runner import quiet
from cudafix.execution.steps import begin, carry_out
from cudafix.execution.store import Store
from cudafix.frameworks.caffe.changes import SOURCE_CHANGES
from cudafix.model.request import Request

# It has the targets and the folders of Caffe's. A source that says "error" does not compile.
MAKEFILE = """
proto: ; @mkdir -p .build_release distribute/bin; ln -sfn .build_release build
tools: .build_release/a.o .build_release/b.o
\t@cd .build_release; cat a.o b.o | tee caffe.o caffe.d libcaffe.a libcaffe.so.1.0.0 >caffe.bin
\t@cd .build_release; ln -sf caffe.bin caffe; ln -sf libcaffe.so.1.0.0 libcaffe.so
pycaffe: ; @echo module >python/caffe/_caffe.so
.build_release/%.o: %.cpp
\t@ echo CXX $<
\t@! grep error $< && echo $< >$(@:.o=.d) && cat $< Makefile.config >$@
"""
SOURCES = {"Makefile": MAKEFILE, "a.cpp": "old(1, 2);\r\n", "b.cpp": "b\n", "python/caffe/io.py": ""}


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", "-C", folder, *identity, *words], text=True).strip()


def contents(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            if os.path.islink(path):
                found[path] = os.readlink(path)
            else:
                found[path] = os.path.isdir(path) or (os.stat(path).st_mtime_ns, os.stat(path).st_size)
    return found


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Carry out actions as one run, whose journal is in a temporary folder."""
    monkeypatch.setattr("cudafix.execution.store.store_path", lambda *_: str(tmp_path / "state"))

    def run_actions(*actions, progress=quiet):
        steps = [Step(title=type(action).__name__, reason="", action=action) for action in actions]
        store = Store("/")
        assert store.path == str(tmp_path / "state")
        with store.lock():
            run = begin(store, "", "install", Request(), steps)
            return run, carry_out(run, steps, progress).text

    return run_actions


@pytest.fixture
def tree(tmp_path):
    folder = tmp_path / "mirror"
    for name, text in SOURCES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "first")
    (folder / "Makefile.config").write_text("BUILD_DIR := build\n")
    return folder


@pytest.fixture
def fetch(tree, tmp_path):
    (tmp_path / "work").mkdir()
    hashes = git(tree, "rev-parse", "HEAD", "HEAD^{tree}").split()
    return FetchSource(str(tmp_path / "work/caffe"), str(tree), *hashes)


def build(tree):
    return BuildCaffe(str(tree), settings=BuildSettings(variables=(("MAKEFLAGS", "-j1"),)), with_python=True)


def test_the_pinned_commit_is_fetched_and_undo_keeps_only_the_users_files(execute, tree, fetch, tmp_path):
    git(tree, "commit", "--quiet", "--all", "--allow-empty", "--message", "later")
    folder = tmp_path / "work/caffe"
    run, failure = execute(fetch, EditSource(f"{folder}/a.cpp", (("old(1, 2)", "new(1)"),)))
    assert (failure, git(folder, "rev-parse", "HEAD")) == ("", fetch.commit)
    assert (folder / "a.cpp").read_bytes() == b"new(1);\r\n"
    (folder / "python/trained.caffemodel").write_text("a week of work")
    undone = revert(run, quiet)
    assert not undone.problems and "trained.caffemodel" in undone.notes[0]
    assert set(contents(tmp_path / "work")) == {str(folder), f"{folder}/python", f"{folder}/python/trained.caffemodel"}


@pytest.mark.parametrize("is_committed", [False, True])
def test_undo_keeps_a_fetched_tree_that_the_user_has_worked_on(execute, fetch, tmp_path, is_committed):
    folder = tmp_path / "work/caffe"
    run, _ = execute(fetch)
    (folder / "b.cpp").write_text("a new layer")
    if is_committed:
        git(folder, "commit", "--quiet", "--all", "--message", "mine")
    assert "of yours" in revert(run, quiet).problems[0]
    assert (folder / "b.cpp").read_text() == "a new layer" and (folder / "a.cpp").exists()


@pytest.mark.parametrize("by_script", [False, True])
def test_a_mirror_may_have_the_files_under_another_commit_but_no_other_files(execute, tree, fetch, tmp_path, by_script):
    def fetches(name):
        action = FetchSource(str(tmp_path / name), fetch.address, "1" * 40, fetch.tree)
        is_done = subprocess.run(action.commands("/")[0]).returncode == 0 if by_script else not execute(action)[1]
        assert is_done == (tmp_path / name / "a.cpp").exists()
        return is_done

    assert fetches("same")
    (tree / "b.cpp").write_text("something else")
    git(tree, "commit", "--quiet", "--all", "--message", "other")
    assert not fetches("other")
    assert not list(tmp_path.glob(".*partial"))


def test_a_folder_in_the_way_is_left_alone(execute, fetch, tmp_path):
    (tmp_path / "work/caffe").mkdir()
    run, failure = execute(fetch)
    assert "exists already" in failure and not run.journal.can_be_undone


def test_a_build_counts_its_files_and_undo_brings_the_former_build_back(execute, tree):
    subprocess.run(["make", "-C", tree, "-j1", "proto", "tools", "pycaffe"], check=True)
    (tree / "Makefile.config").write_text("BUILD_DIR := build\nCPU_ONLY := 1\n")
    before, events = contents(tree), []
    run, failure = execute(build(tree), progress=lambda *event: events.append(event))
    assert not failure and ("detail", "[2/2] b.cpp") in events
    assert (tree / "build/caffe.bin").read_text().count("CPU_ONLY") == 2
    assert not revert(run, quiet).problems
    assert contents(tree) == before


@pytest.mark.parametrize("name", ["lenet.caffemodel", "weights.bin", "libmylayer.so", "libmine.a", "mine.o"])
def test_pruning_deletes_the_former_build_but_no_model_that_was_in_it(execute, tree, name):
    subprocess.run(["make", "-C", tree, "-j1", "proto", "tools", "pycaffe"], check=True)
    (tree / "build" / name).write_text("a week of work")
    run, _ = execute(build(tree))
    (saved,) = prune(run.store, prunable(run.store, ""))
    assert not list(tree.glob(".cudafix-former-build-*")) and (tree / "build/caffe.bin").exists()
    assert saved == str(tree / "saved-from-build-1/build_release" / name) and os.path.getsize(saved) == 14
    assert prunable(run.store, "") == []


def test_undo_keeps_a_users_symlink_in_the_builds_folder_and_none_of_makes(execute, tree):
    run, _ = execute(build(tree))
    (tree / "build/imagenet").symlink_to("/data/imagenet")
    assert not revert(run, quiet).problems
    (saved,) = (tree / "saved-from-build-1/build_release").iterdir()
    assert os.readlink(saved) == "/data/imagenet"


def test_pruning_a_run_whose_former_build_was_cleaned_away_spares_a_later_runs(execute, tree):
    first, _ = execute(build(tree))
    shutil.rmtree(*tree.glob(".cudafix-former-build-*"))
    execute(build(tree))
    prune(first.store, prunable(first.store, first.id))
    assert list(tree.glob(".cudafix-former-build-*/.build_release/*.o"))


def test_every_call_of_make_takes_the_one_of_the_builds_environment(execute, tree, tmp_path):
    programs = tmp_path / "env/bin"
    programs.mkdir(parents=True)
    (programs / "make").write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\nexec {shutil.which("make")} "$@"\n')
    (programs / "make").chmod(0o755)
    assert not execute(replace(build(tree), settings=BuildSettings(program_folders=(str(programs),))))[1]
    assert "--dry-run" in (tmp_path / "calls").read_text()


def test_a_run_whose_tree_is_gone_keeps_nothing_and_can_be_pruned(execute, tree):
    run, _ = execute(build(tree))
    shutil.rmtree(tree)
    assert prunable(run.store, "") == []
    assert prune(run.store, prunable(run.store, run.id)) == []


def test_a_users_bin_file_outlives_a_second_try_and_undo(execute, tree):
    (tree / "b.cpp").write_text("error\n")
    run, _ = execute(build(tree))
    (tree / "build/data_batch_1.bin").write_text("images")
    (tree / "b.cpp").write_text("b\n")
    assert execute(build(tree))[1] == ""
    assert not revert(run, quiet).problems
    assert (tree / "saved-from-build-1/build_release/data_batch_1.bin").read_text() == "images"


def test_a_model_in_the_builds_folder_outlives_a_second_try_and_undo(execute, tree):
    (tree / "b.cpp").write_text("error\n")
    run, _ = execute(build(tree))
    (tree / "build/lenet.caffemodel").write_text("a week of work")
    (tree / "b.cpp").write_text("b\n")
    assert not execute(build(tree))[1]
    undone = revert(run, quiet)
    (saved,) = (tree / "saved-from-build-1/build_release").iterdir()
    assert saved.read_text() == "a week of work" and str(saved) in undone.notes[0]
    assert not undone.problems and not (tree / ".build_release").exists()


def test_a_failed_build_carries_on_but_trusts_no_file_that_may_be_cut_off(execute, tree):
    (tree / "b.cpp").write_text("b.cpp:1:1: error: no such thing\n")
    assert "no such thing" in execute(build(tree))[1]
    (tree / "b.cpp").write_text("b\n")
    for name in ("a.cpp", "build/a.o"):
        os.utime(tree / name, (1000, 1000))
    (tree / "build/b.d").write_text("b.cpp")
    (tree / "build/b.o").write_text("half")
    assert not execute(build(tree))[1]
    assert (tree / "build/a.o").stat().st_mtime == 1000
    assert "half" not in (tree / "build/caffe.bin").read_text()


def test_a_build_that_cannot_be_imported_is_a_failure(execute, tree, tmp_path):
    (tmp_path / "env/bin").mkdir(parents=True)
    (tmp_path / "env/bin/python").symlink_to(sys.executable)
    action = replace(build(tree), environment=str(tmp_path / "env"))
    (tree / "python/caffe").mkdir(parents=True, exist_ok=True)
    (tree / "python/caffe/__init__.py").write_text("raise SystemExit('no converter for float')\n")
    failure = execute(action)[1]
    assert "`import caffe` fails" in failure and "no converter for float" in failure
    (tree / "python/caffe/__init__.py").write_text("")
    assert execute(action)[1] == ""


def test_links_replace_what_was_there_until_undo(execute, tmp_path):
    program = tmp_path / "env/bin/caffe"
    program.parent.mkdir(parents=True)
    program.write_text("an older one")
    before = contents(tmp_path / "env")
    run, failure = execute(LinkCaffe(str(tmp_path / "env"), "3.11", (("caffe", "/c/tools/caffe"),), "/c/python"))
    assert (failure, os.readlink(program)) == ("", "/c/tools/caffe")
    assert (tmp_path / "env/lib/python3.11/site-packages/caffe.pth").read_text() == "/c/python\n"
    revert(run, quiet)
    assert contents(tmp_path / "env") == before


@pytest.mark.parametrize("change", SOURCE_CHANGES, ids=lambda change: change.library)
def test_the_exported_edit_is_the_executed_one_and_is_needed_once(execute, tmp_path, change):
    text = "".join(f"x {rewrite.old} y\n" for rewrite in change.rewrites)
    replacements = tuple(change.replacements(text).items())
    for name in ("executed", "exported"):
        (tmp_path / name).write_text(text)
    execute(EditSource(str(tmp_path / "executed"), replacements))
    subprocess.run(EditSource(str(tmp_path / "exported"), replacements).commands("/")[0], check=True)
    changed = (tmp_path / "executed").read_text()
    assert text != changed == (tmp_path / "exported").read_text()
    assert change.replacements(changed) == {}
