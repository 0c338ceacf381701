"""`cudafix install cuda`, from the command line to the files, against a mirror that misbehaves."""

import os
import subprocess

import pytest

from cudafix.actions.nvidia import NVIDIA, AddRepository, Release, UnpackArchives
from cudafix.actions.plan import Plan, Step
from cudafix.execution.runner import quiet
from cudafix.execution.running import executing
from cudafix.model.request import Request
from tests.support.compiling import program
from tests.support.mirror import Link, Mirror, toolkit

PARENT = "/usr/local" if os.geteuid() == 0 else "/home/user/.local"
HOME = f"{PARENT}/cuda-12.4"


@pytest.fixture
def user_machine(gpu_machine, mirror):
    """Ubuntu 24.04, for which NVIDIA packages no CUDA 12.4."""
    gpu_machine.variables["HOME"] = "/home/user"
    gpu_machine.folder("/home/user")
    gpu_machine.ldconfig()
    gpu_machine.before = gpu_machine.state()
    return gpu_machine


def install(machine, *words):
    return machine.run("install", "cuda==12.4", "--yes", *words)


def assert_nothing_installed(machine, result, *phrases):
    assert result.status == 1, result.words
    assert all(phrase in result.words for phrase in phrases), result.words
    assert [path for path in machine.state().keys() - machine.before.keys() if "cuda" in path] == []
    assert machine.run("undo", "--yes").status == 0
    assert machine.state() == machine.before


def test_it_installs_once_with_links_and_no_driver_and_undo_leaves_no_trace(user_machine, mirror):
    done = install(user_machine, "cudnn==8.9")
    assert done.status == 0, done.words
    home = user_machine / HOME
    assert os.readlink(home / "lib64/libcudart.so.12") == "libcudart.so.12.4.127"
    assert (home / "lib/libcudnn.so").is_file() and (home / "licenses/cuda_nvcc").is_file()
    assert (home / "bin/nvcc").stat().st_mode & 0o7777 == 0o755
    assert mirror.starts_of("nvidia_driver") == mirror.starts_of("cuda_compat") == []
    installed = user_machine.state()
    assert "installed already" in install(user_machine, "cudnn==8.9").words
    assert user_machine.state() == installed
    assert user_machine.run("undo", "--yes").status == 0
    assert user_machine.state() == user_machine.before
    assert install(user_machine).status == 0
    assert mirror.starts_of("libcublas") == [0]  # the second came from the cache


def test_cudnn_alone_goes_beside_a_toolkit_that_is_there(user_machine):
    user_machine.toolkit("12.4.131")
    user_machine.ldconfig()
    assert install(user_machine, "cudnn==8.9").status == 0
    assert (user_machine / f"{PARENT}/cudnn-8.9-cuda12/lib/libcudnn.so.8").is_file()
    assert user_machine.steps("cuda==12.4", "cudnn==8.9") == []


def test_repair_brings_a_cudnn_that_a_program_lacks(user_machine):
    user_machine.write("/etc/os-release", "ID=gentoo\n")
    user_machine.toolkit("12.4.131")
    user_machine.place("/opt/app", program(["libcudart.so.12", "libcudnn.so.8"]))
    user_machine.ldconfig()
    user_machine.flags = ["--app", "/opt/app"]
    repaired = user_machine.run("repair", "--yes")
    assert f"{PARENT}/cudnn-8.9-cuda12/lib" in repaired.words, repaired.words
    assert set(user_machine.actions()) <= {"WriteText", "RefreshCache"}  # nothing is left to install
    user_machine.variables["LD_LIBRARY_PATH"] = f"{PARENT}/cudnn-8.9-cuda12/lib"
    assert user_machine.faults() == []


def test_the_licence_and_the_size_come_before_the_question(user_machine, mirror):
    asked = user_machine.run("install", "cuda==12.4")
    assert asked.status == 2
    assert "https://docs.nvidia.com/cuda/eula/" in asked.out and "to download" in asked.words
    assert mirror.starts_of(".tar.xz") == [] and user_machine.state() == user_machine.before


def test_a_cut_connection_is_resumed_and_a_busy_server_is_waited_for(user_machine, mirror):
    mirror.faults["redistrib"] = [503, "cut"]
    mirror.faults["libcublas"] = ["cut", 503, "cut", "no ranges"]
    assert install(user_machine).status == 0
    first, second, third, fourth = mirror.starts_of("libcublas")
    assert first == 0 < second == third < fourth


def test_a_server_that_stays_busy_installs_nothing_and_the_next_run_carries_on(user_machine, mirror):
    mirror.faults["libcublas"] = ["cut", *[503] * 4]
    assert_nothing_installed(user_machine, install(user_machine), "503", "5 tries")
    assert install(user_machine).status == 0
    assert mirror.starts_of("libcublas")[-1] > 0


def test_a_wrong_checksum_installs_and_keeps_nothing(user_machine, mirror, tmp_path):
    path = mirror.path_of("libcublas")
    mirror.files[path] = mirror.files[path][::-1]
    assert_nothing_installed(user_machine, install(user_machine), "SHA-256")
    assert list((tmp_path / "cache").rglob("*libcublas*")) == []


def test_a_missing_archive_is_not_asked_for_again(user_machine, mirror):
    del mirror.files[mirror.path_of("libcublas")]
    assert_nothing_installed(user_machine, install(user_machine), "404")
    assert mirror.starts_of("libcublas") == [0]


def test_a_missing_release_names_the_nearest(user_machine):
    assert_nothing_installed(
        user_machine, user_machine.run("install", "cuda==12.4.0", "--yes"), "no CUDA 12.4.0", "has: 12.4.1"
    )


@pytest.mark.parametrize("entry", [{"../../../escaped": b""}, {"lib/libnvx.so": Link("../../escaped")}])
def test_an_archive_that_reaches_outside_installs_nothing(user_machine, mirror, entry):
    mirror.release("cuda", "12.4.1", {**toolkit(), "libnpp": entry})
    assert_nothing_installed(user_machine, install(user_machine), "leaves")


def test_undo_keeps_a_folder_that_the_user_has_added_to(user_machine):
    install(user_machine)
    user_machine.write(f"{HOME}/include/mine.h", "")
    undone = user_machine.run("undo", "--yes")
    assert undone.status == 1 and "include/mine.h was added" in undone.words
    assert (user_machine / f"{HOME}/bin/nvcc").exists()


def test_a_folder_that_is_in_the_way_stays(user_machine):
    user_machine.write(f"{HOME}/notes", "mine")
    assert "exists already" in install(user_machine).words
    assert os.listdir(user_machine / HOME) == ["notes"]


def test_a_proxy_is_used(user_machine, mirror, monkeypatch):
    with Mirror() as unreached:
        monkeypatch.setenv("CUDAFIX_NVIDIA_MIRROR", unreached.url)
        monkeypatch.setenv("http_proxy", mirror.url)
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert install(user_machine).status == 0
    assert unreached.requests == []


def test_offline_installs_from_what_the_printed_commands_download(user_machine, mirror):
    assert "--dry-run" in install(user_machine, "--offline", "/srv/downloads").words
    shown = user_machine.run("plan", "cuda==12.4", "--offline", "/srv/downloads").out
    commands = shown[shown.index("$ sh -c") + 2 : shown.index("1 step")]
    subprocess.run(["sh", "-ec", commands.replace("/srv/downloads", str(user_machine / "/srv/downloads"))], check=True)
    mirror.requests.clear()
    archive = next((user_machine / "/srv/downloads").glob("libcublas*"))
    archive.write_bytes(archive.read_bytes()[::-1])
    assert "SHA-256" in install(user_machine, "--offline", "/srv/downloads").words
    archive.write_bytes(archive.read_bytes()[::-1])
    assert install(user_machine, "--offline", "/srv/downloads").status == 0
    assert mirror.requests == [] and (user_machine / f"{HOME}/bin/nvcc").exists()


def test_the_script_unpacks_the_same_toolkit_and_may_run_twice(user_machine, mirror):
    script = user_machine.run("plan", "cuda==12.4", "cudnn==8.9", "--format", "sh").out
    mirror.faults["libcublas"] = [404]
    assert subprocess.run(["sh", "-c", script]).returncode != 0 and not (user_machine / HOME).exists()
    subprocess.run(["sh", "-c", script], check=True)
    state = user_machine.state()
    mirror.requests.clear()
    subprocess.run(["sh", "-c", script], check=True)
    assert user_machine.state() == state and mirror.requests == []
    assert os.listdir(user_machine / PARENT) == ["cuda-12.4"] and user_machine.steps("cuda==12.4", "cudnn==8.9") == []


@pytest.mark.parametrize("address", ["mirror.example", "http://me:secret@127.0.0.1", "http://127.0.0.1/a|b"])
def test_an_odd_mirror_is_refused_without_being_repeated(user_machine, monkeypatch, address):
    monkeypatch.setenv("CUDAFIX_NVIDIA_MIRROR", address)
    refused = user_machine.run("plan", "cuda==12.4")
    assert refused.status == 2 and "CUDAFIX_NVIDIA_MIRROR" in refused.err and "secret" not in refused.words


@pytest.mark.parametrize(
    ("system", "path", "text", "is_listed"),
    [
        ("debian 12", "/etc/apt/sources.list.d/a.list", "deb URL/debian12/x86_64/ /", True),
        ("debian 12", "/etc/apt/sources.list", "# deb URL/debian12/x86_64/ /", False),
        ("debian 12", "/etc/apt/sources.list.d/a.sources", "URIs: URL/debian12/x86_64\n#\nEnabled: no", False),
        ("rocky 9", "/etc/yum.repos.d/a.repo", "[mine]\nbaseurl=URL/rhel9/$basearch", True),
    ],
)
def test_a_repository_that_is_listed_gets_no_step(user_machine, system, path, text, is_listed):
    user_machine.write("/etc/os-release", "ID={}\nVERSION_ID={}\n".format(*system.split()))
    user_machine.write(path, text.replace("URL", "http://mirror.example/compute/cuda/repos") + "\n")
    del user_machine.variables["HOME"]
    expected = ["SystemPackages"] if is_listed else ["AddRepository", "SystemPackages"]
    assert user_machine.actions(specs=("cuda==12.4",)) == expected
    assert user_machine.commands("cuda==12.4")[-1].endswith("cuda-toolkit-12-4")


@pytest.mark.skipif(os.geteuid() != 0, reason="a step for root")
@pytest.mark.parametrize("signed", [True, False])
def test_dnfs_entry_is_written_for_the_mirror_only_if_it_checks_signatures(user_machine, mirror, signed):
    address = f"{NVIDIA}/compute/cuda/repos/rhel9/x86_64"
    text = f"[cuda-rhel9-x86_64]\nbaseurl={address}\nenabled=1\ngpgcheck={signed:d}\ngpgkey={address}/D42D0685.pub\n"
    mirror.files["/compute/cuda/repos/rhel9/x86_64/cuda-rhel9.repo"] = text.encode()
    step = Step(title="Add", reason="", action=AddRepository("dnf", "rhel9", "x86_64", mirror.url), privilege="root")
    root = str(user_machine.root)
    with executing(Plan(root=root, steps=(step,)), Request(root=root), "install", None, False, quiet) as outcome:
        assert ("signed packages" in outcome.failure) != signed
    if signed:
        assert (user_machine / "/etc/yum.repos.d/cuda-rhel9.repo").read_text() == text.replace(NVIDIA, mirror.url)
        assert user_machine.run("undo", "--yes").status == 0
    assert user_machine.state() == user_machine.before


def test_windows_zips_are_installed_and_undone(user_machine, mirror):
    mirror.release("cuda", "11.4.4", {"cuda_nvcc": {"bin/nvcc.exe": b"MZ"}}, "windows-x86_64")
    action = UnpackArchives((Release("cuda", "11.4.4"),), "/home/user/cuda", "windows-x86_64", "cuda11", mirror.url)
    plan = Plan(root=str(user_machine.root), steps=(Step(title="Unpack", reason="", action=action),))
    with executing(plan, Request(root=plan.root), "install", None, False, quiet) as outcome:
        assert outcome.failure == ""
    assert (user_machine / "/home/user/cuda/bin/nvcc.exe").read_bytes() == b"MZ"
    assert user_machine.run("undo", "--yes").status == 0 and user_machine.state() == user_machine.before


@pytest.mark.parametrize("command", [("plan",), ("install", "--yes")])
def test_another_update_of_the_release_gets_no_tick(gpu_machine, command):
    gpu_machine.toolkit("12.4.1")
    other = gpu_machine.run(*command, "cuda==12.4.0").words
    assert "CUDA 12.4.1 is in /usr/local/cuda-12.4" in other
    assert "installed already" not in other and "last update" not in other
    for spec in ("cuda==12.4.1", "cuda==12.4"):
        same = gpu_machine.run(*command, spec).words
        assert "installed already" in same and "last update" not in same
