"""Package steps as users meet them: an old pip, another's environment, a saved plan, no network, a terminal."""

import json
import os
import pty
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pip
import pytest

from cudafix.execution.runner import CommandRunner
from tests.support.commands import COMMAND
from tests.support.environments import Environment, always_with_both, execute, simulate, undo
from tests.support.machines import LinuxMachine

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def test_a_pip_too_old_to_simulate_downloads_before_it_removes(lab_part, index, tmp_path):
    old, prefix = lab_part("tensorflow-1.4"), tmp_path / "old"  # Python 2.7, with pip 20.1
    site = prefix / "lib/python2.7/site-packages"
    shutil.copytree(old / "lib/python2.7", site.parent, ignore=shutil.ignore_patterns("site-packages"))
    for path in (old / "lib/python2.7/site-packages").glob("pip*"):
        shutil.copytree(path, site / path.name)
    for path in (old / "lib").glob("*.so*"):
        (prefix / "lib" / path.name).symlink_to(path)
    for folder in ("bin", "conda-meta"):
        (prefix / folder).mkdir()
    shutil.copy(old / "bin/python2.7", prefix / "bin")
    (prefix / "bin/python").symlink_to("python2.7")
    made = Environment(prefix, "pip")
    made.site = site
    made.unpack(index.wheel("torchlet-cpu", "1.0"))
    before = made.packages
    steps = made.step("remove", "torchlet-cpu"), made.step("install", "torchlet==2.0")

    assert "too old to simulate" in simulate(*steps).previews[1].remarks[0]
    assert execute(*steps).failure
    assert made.packages == before

    index.wheel("torchlet", "2.0", "helper")
    index.wheel("helper", "1.0")
    assert execute(*steps).failure == ""
    assert set(made.packages) ^ set(before) == {"helper-1.0", "torchlet-2.0", "torchlet_cpu-1.0"}
    assert undo().problems == []
    assert made.packages == before


@pytest.fixture
def others(index):
    """A venv that `chown -R` gave to a user, with the group still root's."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", folder], check=True)
        made = Environment(Path(folder), "pip")
        made.site = next(made.prefix.glob("lib/*/site-packages"))
        shutil.copytree(Path(pip.__file__).parent, made.site / "pip")
        subprocess.run(["chown", "-R", "4321", folder], check=True)
        yield made


@as_root
@always_with_both
def test_root_changes_a_users_environment_as_that_user(others, index, tmp_path, monkeypatch, installer):
    others.installer = installer
    uv = shutil.copy(shutil.which("uv"), others.prefix / "bin")  # where that user can reach it
    os.chown(uv, 4321, -1)
    monkeypatch.setenv("PATH", f"{os.path.dirname(uv)}:{os.environ['PATH']}")
    tmp_path.chmod(0o700)  # it is TMPDIR
    index.wheel("torchlet", "1.0")
    assert execute(others.step("install", "torchlet")).failure == ""
    assert {path.lstat().st_uid for path in others.prefix.rglob("*")} == {4321}
    assert undo().problems == []
    assert others.packages == []


@as_root
def test_a_users_python_gets_neither_roots_group_nor_its_secrets(others, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "root's")
    show = "import json, os; print(json.dumps([os.getuid(), [os.getgid(), *os.getgroups()], dict(os.environ)]))"
    asked = CommandRunner("/").capture([f"{others.prefix}/bin/python", "-c", show], owner_of=str(others.prefix))
    uid, groups, variables = json.loads(asked.output)
    assert uid == 4321 and 0 not in groups
    assert "AWS_SECRET_ACCESS_KEY" not in variables and "PIP_INDEX_URL" in variables
    assert variables["HOME"] == "/nonexistent"  # the owner has no account, and a recent pip stops without a HOME


class Damaged:
    """A real venv with a stand-in PyTorch, from which one of cuBLAS's libraries has been deleted."""

    def __init__(self, sandbox, environment):
        self.sandbox, self.library = sandbox, sandbox / f"{environment.site}/nvidia/cublas/lib/libcublas.so.12"
        self.about = ("--python", str(environment.prefix), "--only", "library.*")


@pytest.fixture
def damaged_sandbox(environment, index, tmp_path, request):
    built = LinuxMachine(tmp_path / "built")
    built.venv()
    built.torch()
    shutil.copytree(built / built.site, environment.site, dirs_exist_ok=True)
    folder = environment.site / "nvidia/cublas/lib"
    index.wheel(
        "nvidia-cublas-cu12", "12.6.77", also={f"nvidia/cublas/lib/{p.name}": p.read_bytes() for p in folder.iterdir()}
    )
    (folder / "libcublas.so.12").unlink()
    return Damaged(request.getfixturevalue("sandbox"), environment)  # only now, as an overlay must not see changes


@pytest.mark.parametrize("installer", ["pip"])
def test_a_saved_plan_with_a_package_step_is_applied_once(damaged_sandbox):
    sandbox = damaged_sandbox.sandbox
    assert sandbox.cudafix("plan", "--out", "/tmp/fix.json", *damaged_sandbox.about).status == 0
    applied = sandbox.cudafix("apply", "/tmp/fix.json", "--yes")
    assert applied.status == 0 and damaged_sandbox.library.exists(), applied.words
    assert "nothing is left" in sandbox.cudafix("apply", "/tmp/fix.json", "--yes").words


@pytest.mark.parametrize("installer", ["pip"])
def test_the_printed_command_fills_a_folder_that_repairs_with_no_network(damaged_sandbox, index):
    sandbox, words = damaged_sandbox.sandbox, ("repair", "--offline", "/media/usb", *damaged_sandbox.about)
    assert "/media/usb has no nvidia-cublas-cu12" in sandbox.cudafix(*words, "--yes").words
    printed = sandbox.cudafix(*words, "--dry-run").out.replace("\\\n", "")
    sandbox.sh(re.search(r"pip wheel .*", printed)[0])
    index.close()
    repaired = sandbox.cudafix(*words, "--yes")
    assert repaired.status == 0 and damaged_sandbox.library.exists(), repaired.words


@pytest.mark.parametrize("installer", ["pip"])
@pytest.mark.parametrize(("answer", "status", "words"), [("n", 0, "cudafix verify"), ("y", 1, "libcuda")])
def test_on_a_terminal_verification_is_offered(damaged_sandbox, answer, status, words):
    ours, theirs = pty.openpty()
    command = [
        *damaged_sandbox.sandbox.entering,
        "chroot",
        damaged_sandbox.sandbox.root,
        *COMMAND,
        "repair",
        *damaged_sandbox.about,
    ]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        os.write(ours, f"y\n{answer}\n".encode())
        said = b""
        with suppress(OSError):  # the other side has closed
            while more := os.read(ours, 4096):
                said += more
    os.close(ours)
    _, asked, afterwards = said.decode().partition("Prove now that the GPU computes?")
    assert asked and words in afterwards and child.returncode == status, said.decode()
