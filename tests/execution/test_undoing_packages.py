"""Undo puts back the very files that a run replaced, and harms nothing that the user has done since."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from cudafix.actions.environments import CreateVenv, ExtendActivation
from cudafix.actions.plan import Plan, Step
from cudafix.execution import running
from cudafix.execution.managers.pip import Pip
from cudafix.model.activation import VariableEdit
from cudafix.model.request import Request
from tests.support.commands import cudafix
from tests.support.compiling import shared_object
from tests.support.environments import (
    SLOW_PIP,
    Environment,
    execute,
    fingerprint,
    simulate,
    undo,
    with_both,
)

pytestmark = pytest.mark.slow

SCRIPT = "[console_scripts]\ntrain = torchlet:main\n"


def assert_undone_exactly(environment, index, *steps):
    before = fingerprint(environment.prefix)
    assert execute(*steps).failure == ""
    assert fingerprint(environment.prefix) != before
    index.close()
    assert undo().problems == []
    assert fingerprint(environment.prefix) == before
    assert not (environment.prefix / ".cudafix").exists()


def assert_refused(environment, *words):
    before = fingerprint(environment.prefix)
    (problem,) = undo().problems
    assert [word for word in words if word not in problem] == [], problem
    assert fingerprint(environment.prefix) == before


@with_both
def test_a_users_own_build_comes_back_with_its_scripts_data_and_bytecode(environment, index):
    own = {
        "lets/__init__.py": "",
        "lets/my_op.py": "mine",
        "torchlet-1.0.dist-info/entry_points.txt": SCRIPT,
        "torchlet-1.0.data/data/share/lets/notes": "mine",
        "torchlet-1.0.data/headers/let.h": "mine",
    }
    environment.install_by_hand(index.wheel("torchlet", "1.0", also=own), "--compile-bytecode")
    (environment.site / "lets/empty").mkdir()
    (environment.site / "lets/datasets").symlink_to("/srv")
    index.wheel("torchlet", "2.0", "helper", also={"lets/__init__.py": "new", "lets/extra/more.py": ""})
    index.wheel("helper", "1.0", also={"helper-1.0.dist-info/entry_points.txt": SCRIPT.replace("train", "help")})
    assert_undone_exactly(environment, index, environment.step("install", "torchlet==2.0"))


@with_both
def test_a_setup_py_develop_install_comes_back(environment, index, tmp_path):
    source = tmp_path / "source"
    (source / "torchlet.egg-info").mkdir(parents=True)
    (source / "torchlet.egg-info/PKG-INFO").write_text("Metadata-Version: 1.1\nName: torchlet\nVersion: 1.0\n")
    (source / "torchlet.egg-info/entry_points.txt").write_text(SCRIPT)
    (environment.prefix / "bin/train").write_text("#!/bin/sh\n")
    (environment.site / "torchlet.egg-link").write_text(f"{source}\n.")
    (environment.site / "easy-install.pth").write_text(f"/srv/other\n{source}\n")
    index.wheel("torchlet", "2.0")
    assert_undone_exactly(environment, index, environment.step("install", "torchlet==2.0"))
    assert (source / "torchlet.egg-info/PKG-INFO").exists()


@pytest.mark.parametrize("installer", [SLOW_PIP])
def test_a_zipped_egg_comes_back_with_its_command_beside_a_later_develop_install(environment, index):
    with zipfile.ZipFile(environment.site / "torchlet-1.0-py3.egg", "w") as egg:
        egg.writestr("EGG-INFO/PKG-INFO", "Metadata-Version: 1.1\nName: torchlet\nVersion: 1.0\n")
        egg.writestr("EGG-INFO/entry_points.txt", SCRIPT)
    (environment.prefix / "bin/train").write_text("#!/bin/sh\n")
    listed = environment.site / "easy-install.pth"
    listed.write_text("./torchlet-1.0-py3.egg\n")
    index.wheel("torchlet", "2.0")
    assert execute(environment.step("install", "torchlet==2.0")).failure == ""
    assert not (environment.prefix / "bin/train").exists()
    listed.write_text("/srv/other\n")
    assert undo().problems == []
    assert listed.read_text().split() == ["/srv/other", "./torchlet-1.0-py3.egg"]
    assert (environment.prefix / "bin/train").exists() and (environment.site / "torchlet-1.0-py3.egg").exists()


def test_overwriting_a_file_of_a_package_that_stays_is_told(environment, index):
    environment.unpack(index.wheel("keep", "1.0", also={"shared/api.py": "theirs", "shared/__init__.py": ""}))
    index.wheel("torchlet", "1.0", also={"shared/api.py": "ours", "shared/__init__.py": ""})
    plan, told = Plan(steps=(environment.step("install", "torchlet"),)), []
    with running.executing(plan, Request(), "install", None, False, lambda *event: told.append(event)):
        (warning,) = [text for kind, text in told if kind == "warning"]
    assert "api.py of keep 1.0" in warning and "__init__" not in warning


@with_both
def test_an_egg_with_no_record_comes_back(environment, index):
    for name, text in {
        "torchlet-1.0.egg-info/PKG-INFO": "Metadata-Version: 1.1\nName: torchlet\nVersion: 1.0\n",
        "torchlet-1.0.egg-info/top_level.txt": "lets\n",
        "torchlet-1.0.egg-info/installed-files.txt": "../lets/__init__.py\n",
        "lets/__init__.py": "",
        "lets/weights/model.pt": "mine",
    }.items():
        (environment.site / name).parent.mkdir(parents=True, exist_ok=True)
        (environment.site / name).write_text(text)
    index.wheel("torchlet", "2.0")
    before = fingerprint(environment.prefix)
    if not execute(environment.step("install", "torchlet==2.0")).failure:  # pip declines to remove it
        assert undo().problems == []
    assert fingerprint(environment.prefix) == before


@pytest.mark.parametrize(
    ("installer", "mode"), [pytest.param("pip", "copy", marks=pytest.mark.slow), ("uv", "copy"), ("uv", "hardlink")]
)
def test_a_package_whose_files_the_run_overwrote_gets_them_back(environment, index, monkeypatch, mode):
    monkeypatch.setenv("UV_LINK_MODE", mode)
    environment.unpack(index.wheel("dnn-cu11", "1.0", also={"dnn/libdnn.so": "11"}))
    index.wheel("dnn-cu12", "1.0", also={"dnn/libdnn.so": "12"})
    assert_undone_exactly(environment, index, environment.step("install", "dnn-cu12"))


def test_originals_are_hard_links_whose_room_is_shown_and_freed_by_pruning(environment, index):
    environment.unpack(index.wheel("torchlet", "1.0", also={"lets/weights": "w" * 50_000}))
    inode = (environment.site / "lets/weights").stat().st_ino
    index.wheel("torchlet", "2.0")
    step = environment.step("install", "torchlet==2.0")
    shown = simulate(step).previews[0].kept_bytes
    run_id = execute(step).run_id
    assert inode in [path.stat().st_ino for path in environment.prefix.glob(".cudafix/*/*")]
    assert 50_000 < shown == cudafix("history", "--json").json["runs"][0]["kept_bytes"]

    assert cudafix("history", "--prune").status == 2  # there is no terminal to ask
    assert cudafix("history", "--prune", "--dry-run", "--json").json["pruned"] == [{"id": run_id, "bytes": shown}]
    assert (environment.prefix / ".cudafix").exists()
    (listed,) = cudafix("history", "--prune", "--yes", "--json").json["runs"]
    assert (listed["status"], listed["can_undo"], listed["kept_bytes"]) == ("done", False, 0)
    assert not (environment.prefix / ".cudafix").exists()
    assert cudafix("undo", "--yes").status == 2
    assert environment.packages == ["torchlet-2.0"]


def test_where_hard_links_are_refused_originals_are_copied(environment, index, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    environment.unpack(index.wheel("torchlet", "1.0"))
    index.wheel("torchlet", "2.0")
    assert_undone_exactly(environment, index, environment.step("install", "torchlet==2.0"))


def test_a_file_damaged_in_place_is_repaired_although_uvs_cache_shares_the_damage(environment, index):
    index.wheel("dnn", "1.0", also={"dnn/libdnn.so.9": "sound"})
    execute(environment.step("install", "dnn"))
    library = environment.site / "dnn/libdnn.so.9"
    assert library.stat().st_nlink > 1
    library.write_text("rot")
    assert execute(environment.step("reinstall", "dnn==1.0")).failure == ""
    assert library.read_text() == "sound"


@pytest.fixture
def upgraded(environment, index):
    environment.unpack(index.wheel("torchlet", "1.0"))
    index.wheel("torchlet", "2.0", "arrays", also={"lets/libkernels.so": ""})
    index.wheel("arrays", "1.0", also={"shared/__init__.py": ""})
    environment.before = fingerprint(environment.prefix)
    assert execute(environment.step("install", "torchlet==2.0")).failure == ""
    return environment


def test_an_edit_stops_undo_even_with_the_same_size_and_time(upgraded):
    module = upgraded.site / "torchlet.py"
    status = module.stat()
    module.write_text(module.read_text().upper())
    os.utime(module, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_refused(upgraded, "torchlet.py")
    module.unlink()
    assert undo().problems == []
    assert fingerprint(upgraded.prefix) == upgraded.before


def test_using_and_touching_files_is_no_edit(upgraded):
    subprocess.run([upgraded.prefix / "bin/python", "-E", "-c", "import torchlet, arrays, shared"], check=True)
    os.utime(upgraded.site / "torchlet.py")
    assert undo().problems == []
    assert fingerprint(upgraded.prefix) == upgraded.before


def test_a_later_version_stops_undo(upgraded, index):
    upgraded.install_by_hand(index.wheel("torchlet", "3.0"))
    assert_refused(upgraded, "torchlet 3.0")


@pytest.mark.parametrize("requirement", ["arrays>=1", "torchlet>=2", "middle[fast]"])
def test_a_later_package_that_needs_the_runs_work_stops_undo(environment, index, requirement, request):
    environment.unpack(index.wheel("middle", "1.0", "arrays; extra == 'fast'"))
    upgraded = request.getfixturevalue("upgraded")
    upgraded.unpack(index.wheel("tables", "1.0", requirement))
    assert_refused(upgraded, "tables")


def test_a_later_package_that_links_to_the_runs_library_stops_undo(upgraded, index):
    binary = shared_object("fast.so", needs=("libkernels.so",)).read_bytes()
    upgraded.unpack(index.wheel("attention", "1.0", also={"fast.so": binary}))
    assert_refused(upgraded, "attention", "libkernels.so")


def test_a_later_package_that_undo_does_not_harm_stays_whole(upgraded, index):
    requires = ("torchlet", "arrays; extra == 'gpu'", "arrays; python_version < '3'")
    upgraded.install_by_hand(index.wheel("tables", "1.0", *requires, also={"shared/__init__.py": ""}))
    assert undo().problems == []
    assert upgraded.packages == ["tables-1.0", "torchlet-1.0"]
    assert (upgraded.site / "shared/__init__.py").exists()


def test_a_file_added_to_a_package_is_left_and_named(upgraded):
    (upgraded.site / "lets/my_op.py").write_text("mine")
    (note,) = undo().notes
    assert "lets/my_op.py" in note
    assert (upgraded.site / "lets/my_op.py").read_text() == "mine"
    assert upgraded.packages == ["torchlet-1.0"]


def test_a_lost_original_stops_undo(upgraded):
    next(upgraded.prefix.glob(".cudafix/*/*")).write_text("damaged through another link")
    assert_refused(upgraded, "kept original")


def test_an_environment_made_again_in_the_same_place_is_not_the_runs(upgraded):
    shutil.rmtree(upgraded.prefix / ".cudafix")
    assert_refused(upgraded, "no longer the environment")


def test_undo_follows_no_symlink_that_has_replaced_a_folder(upgraded, tmp_path):
    (upgraded.site / "lets").rename(tmp_path / "elsewhere")
    (upgraded.site / "lets").symlink_to(tmp_path / "elsewhere")
    assert_refused(upgraded, "lets")
    assert (tmp_path / "elsewhere/libkernels.so").exists()


def test_a_file_added_where_an_original_file_belongs_stops_undo(environment, index):
    environment.unpack(index.wheel("torchlet", "1.0", also={"lets/data": "1"}))
    index.wheel("torchlet", "2.0", also={"lets/data/part": "2"})
    assert execute(environment.step("install", "torchlet==2.0")).failure == ""
    (environment.site / "lets/data/mine").touch()
    assert_refused(environment, "lets/data/mine")


def test_an_edited_activation_script_keeps_the_packages_too(environment, index):
    index.wheel("torchlet", "1.0")
    action = ExtendActivation(str(environment.prefix), "venv", (VariableEdit("LD_LIBRARY_PATH", prepend=("/x",)),))
    execute(environment.step("install", "torchlet"), Step(title="activate", reason="", action=action))
    with (environment.prefix / "bin/activate").open("a") as script:
        script.write("export MINE=1\n")
    assert_refused(environment, "bin/activate")


def test_the_folder_of_originals_may_be_a_symlink_to_another_disk(environment, index, tmp_path):
    (tmp_path / "big").mkdir()
    (environment.prefix / ".cudafix").symlink_to(tmp_path / "big")
    environment.unpack(index.wheel("torchlet", "1.0"))
    index.wheel("torchlet", "2.0")
    execute(environment.step("install", "torchlet==2.0"))
    assert undo().problems == []
    assert (environment.packages, os.listdir(tmp_path / "big")) == (["torchlet-1.0"], [])


@pytest.mark.parametrize("installer", ["pip"])
def test_a_pip_that_would_install_elsewhere_is_refused(environment, index, tmp_path, monkeypatch):
    environment.unpack(index.wheel("torchlet", "1.0"))
    index.wheel("torchlet", "2.0")
    monkeypatch.setenv("PIP_PREFIX", str(tmp_path / "other"))
    assert "PIP_PREFIX" in execute(environment.step("install", "torchlet==2.0")).failure
    assert (environment.packages, (tmp_path / "other").exists()) == (["torchlet-1.0"], False)


@pytest.mark.parametrize("installer", [SLOW_PIP])
def test_what_a_source_package_overwrites_under_an_old_pip_comes_back(environment, index, tmp_path, monkeypatch):
    monkeypatch.setattr(Pip, "_can_simulate", False)
    environment.unpack(index.wheel("other", "1.0", also={"shared/x.py": "theirs"}))
    built = index.wheel("kernels", "1.0", also={"shared/x.py": "new"})
    built = built.rename(tmp_path / built.name)
    backend = f"import shutil\ndef build_wheel(to, *_, **__): shutil.copy({str(built)!r}, to); return {built.name!r}"
    index.source("kernels", "1.0", backend)
    assert_undone_exactly(environment, index, environment.step("install", "kernels"))


def test_two_runs_are_undone_in_turn(upgraded, index):
    index.wheel("torchlet", "3.0")
    execute(upgraded.step("install", "torchlet==3.0"))
    assert undo().problems == undo().problems == []
    assert fingerprint(upgraded.prefix) == upgraded.before


@pytest.fixture
def new(tmp_path, index):
    index.wheel("torchlet", "1.0")
    made = Environment(tmp_path / "projects/new", "uv")
    made.create = Step(title="create", reason="", action=CreateVenv(str(made.prefix), (sys.executable,), "uv"))
    edit = VariableEdit("LD_LIBRARY_PATH", prepend=(f"{made.prefix}/lib",))
    made.activate = Step(title="activate", reason="", action=ExtendActivation(str(made.prefix), "venv", (edit,)))
    return made


def test_a_new_environment_goes_whole_after_it_has_been_used(new):
    assert execute(new.create, new.step("install", "torchlet"), new.activate).failure == ""
    subprocess.run([new.prefix / "bin/python", "-E", "-c", "import torchlet"], check=True)
    undone = undo()
    assert (undone.problems, undone.notes) == ([], [])
    assert not new.prefix.parent.exists()


def test_of_a_new_environment_only_what_the_run_made_goes(new, tmp_path):
    (tmp_path / "weights.bin").write_text("mine")  # older than the run, and a move keeps its time
    execute(new.create, new.step("install", "torchlet"), new.activate)
    (tmp_path / "weights.bin").rename(new.prefix / "bin/weights.bin")
    for name in (".env", "bin/activate", "pyvenv.cfg"):
        (new.prefix / name).write_text("mine")
    undone = undo()
    left = [".env", "bin/activate", "bin/weights.bin", "pyvenv.cfg"]
    assert sorted(fingerprint(new.prefix)) == sorted([*left, "bin"])
    assert undone.problems == []
    assert all(name in undone.notes[0] for name in left)


def test_a_package_added_to_a_new_environment_keeps_it_whole(new, index):
    execute(new.create, new.step("install", "torchlet"), new.activate)
    new.unpack(index.wheel("notebook", "1.0"))
    assert_refused(new, "notebook")


def test_a_file_added_before_a_run_is_resumed_is_not_taken_for_the_runs(new):
    assert execute(new.create, new.step("install", "lacking")).failure
    (new.prefix / "thesis.tex").touch()
    assert execute(new.step("install", "torchlet"), resumed=running.unfinished_run(Request())).failure == ""
    assert undo().problems == []
    assert os.listdir(new.prefix) == ["thesis.tex"]
