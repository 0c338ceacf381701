"""NVIDIA's archives as a real user and on a full disk, and its repository through real apt."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.commands import COMMAND
from tests.support.mirror import serving, toolkit
from tests.support.repository import publish
from tests.support.sandbox import Sandbox

HOME = "/home/scholar"
STACK = ("cuda==12.4", "--gpu", "T4", "--driver", "550")


@pytest.fixture
def home_mirror(monkeypatch):
    yield from serving(monkeypatch, f"{HOME}/.cache")


class User:
    """In no group, with no sudo."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        sandbox.sh("rm -rf /usr/local/cuda*; ldconfig")  # this machine's toolkit may be too new for the stated driver
        ways = {parent for path in (sys.base_prefix, __file__) for parent in Path(path).resolve().parents}
        sandbox.sh(f"mkdir {HOME}; chown 4321:4321 {HOME}; chmod o+x {' '.join(map(str, ways))}")

    def run(self, *command):
        variables = {"HOME": HOME, "XDG_STATE_HOME": f"{HOME}/state", "PATH": "/usr/sbin:/usr/bin:/bin"}
        become = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups", "env", "-C", HOME]
        return self.sandbox.run(*become, *command, variables=variables)

    def install(self):
        return self.run(*COMMAND, "install", *STACK, "--yes")

    def small_disk(self, folder, size):
        self.sandbox.sh(f"mkdir -p {HOME}/{folder}; mount -t tmpfs -o size={size},uid=4321 none {HOME}/{folder}")

    def names(self, folder):
        return self.sandbox.sh(f"ls -A {HOME}/{folder}").split()


@pytest.fixture
def user(sandbox, home_mirror):
    return User(sandbox)


def test_a_user_with_no_root_installs_a_toolkit_whose_library_loads_and_undoes_that(user):
    installed = user.install()
    assert installed.status == 0 and "no root needed" in installed.words, installed.words
    load = f"import ctypes; print(ctypes.CDLL('{HOME}/.local/cuda-12.4/lib64/libcudart.so').call_libcudart())"
    assert user.run(sys.executable, "-c", load).out == "1\n"
    assert "installed already" in user.install().words
    assert user.run(*COMMAND, "undo", "--yes").status == 0
    assert ".local" not in user.names("")


def test_a_disk_that_fills_while_unpacking_is_left_empty(user, home_mirror):
    home_mirror.release("cuda", "12.4.1", {**toolkit(), "libnpp": {"lib/libnppc_static.a": bytes(8 << 20)}})
    user.small_disk(".local", "2m")
    failed = user.install()
    assert failed.status == 1 and "no room left" in failed.words, failed.words
    assert user.names(".local") == []
    user.sandbox.sh(f"mount -o remount,size=16m {HOME}/.local")
    assert user.install().status == 0 and user.names(".local") == ["cuda-12.4"]


@pytest.mark.parametrize("folder", [".local", ".cache"])
def test_a_disk_that_is_plainly_too_small_is_found_before_any_download(user, home_mirror, folder):
    user.small_disk(folder, "64k")
    failed = user.install()
    assert failed.status == 1 and "are free" in failed.words, failed.words
    assert home_mirror.starts_of(".tar.xz") == [] and user.names(folder) == []


def test_a_cache_that_fills_while_downloading_is_resumed(user, home_mirror):
    class Filling(list):
        def append(self, request):
            if "libcublas" in request[0] and not home_mirror.starts_of("libcublas"):
                (user.sandbox / f"{HOME}/.cache/other").write_bytes(bytes(850_000))
            super().append(request)

    user.small_disk(".cache", "1m")
    home_mirror.requests = Filling()
    failed = user.install()
    assert failed.status == 1 and "no room left" in failed.words, failed.words
    assert ".local" not in user.names("")
    (user.sandbox / f"{HOME}/.cache/other").unlink()
    assert user.install().status == 0 and home_mirror.starts_of("libcublas")[-1] > 0


def test_a_run_that_is_killed_while_unpacking_shows_no_toolkit_and_is_carried_on(user, home_mirror):
    home_mirror.release("cuda", "12.4.1", {**toolkit(), "libnpp": {f"include/{n}.h": b"" for n in range(3000)}})
    watching = "until [ -e .local/.cuda-12.4.partial/bin/nvcc ]; do kill -0 $! || exit; sleep 0.01; done; kill -9 $!"
    assert user.run("sh", "-c", f'"$@" & {watching}; wait', "sh", *COMMAND, "install", *STACK, "--yes").status == 0
    assert user.names(".local") == [".cuda-12.4.partial"]
    assert user.install().status == 0 and user.names(".local") == ["cuda-12.4"]
    undone = user.run(*COMMAND, "undo", "--yes")
    assert undone.status == 0 and ".local" not in user.names(""), undone.words


def test_root_does_not_download_into_a_users_cache(user):
    where = "from cudafix.execution.managers.nvidia.downloads import cache_folder; print(cache_folder())"
    assert user.sandbox.run(sys.executable, "-c", where).out == "/var/cache/cudafix/archives\n"


@pytest.fixture
def mirrored_debian(tmp_path, lab_part, home_mirror):
    """Debian 12 whose apt has no source but what a test adds."""
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    publish(home_mirror, tmp_path / "repository")
    with Sandbox(tmp_path / "debian", lab_part("bookworm")) as sandbox:
        # The keyring package names NVIDIA. Should cudafix fail to rewrite that, apt still gets no further than here.
        (sandbox / "/etc/apt/apt.conf.d/proxy").write_text(f'Acquire::https::Proxy "{home_mirror.url}";\n')
        sandbox.sh(": >/etc/apt/sources.list")
        yield sandbox


def on(system, *words):
    return system.beside(*COMMAND, *words, "--root", system.root)


def state(system):
    return system.sh("dpkg-query -W; find /etc/apt /usr/share/keyrings /usr/local ! -type d | sort")


def test_apt_gains_the_repository_with_its_key_and_pin_and_undo_takes_both_away(mirrored_debian, home_mirror):
    before = state(mirrored_debian)
    installed = on(mirrored_debian, "install", *STACK, "--yes")
    assert installed.status == 0, installed.words
    assert f"600 {home_mirror.url}/compute/cuda/repos/debian12/x86_64" in mirrored_debian.sh(
        "apt-cache policy cuda-toolkit-12-4"
    )
    assert "/usr/local/cuda-12.4/bin/nvcc" in state(mirrored_debian)
    assert "installed already" in on(mirrored_debian, "install", *STACK, "--yes").words
    undone = on(mirrored_debian, "undo", "--yes")
    assert undone.status == 0 and state(mirrored_debian) == before, undone.words


def test_apt_takes_nothing_from_a_repository_that_the_key_did_not_sign(mirrored_debian, home_mirror):
    before, path = state(mirrored_debian), home_mirror.path_of("InRelease")
    home_mirror.files[path] = home_mirror.files[path].replace(b"Origin: NVIDIA", b"Origin: OTHERS")
    failed = on(mirrored_debian, "install", *STACK, "--yes")
    assert failed.status == 1 and "cuda-12.4" not in state(mirrored_debian), failed.words
    assert on(mirrored_debian, "undo", "--yes").status == 0 and state(mirrored_debian) == before


def test_a_proxys_page_is_not_taken_for_the_keyring(mirrored_debian, home_mirror):
    before = state(mirrored_debian)
    home_mirror.files[home_mirror.path_of("cuda-keyring")] = b"<html>Sign in</html>"
    failed = on(mirrored_debian, "install", *STACK, "--yes")
    assert failed.status == 1 and "is not the cuda-keyring package" in failed.words and state(mirrored_debian) == before


def test_the_script_adds_the_repository_once(mirrored_debian):
    script = on(mirrored_debian, "plan", *STACK, "--format", "sh").out
    states = []
    for _ in range(2):
        done = mirrored_debian.beside("sh", "-c", script)
        assert done.status == 0, done.words
        states.append(mirrored_debian.listing("/etc/apt", "/usr/local"))
    assert states[0] == states[1] and "/usr/local/cuda-12.4/bin/nvcc" in state(mirrored_debian)
