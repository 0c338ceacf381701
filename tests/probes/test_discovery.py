import json
import os
import subprocess

import pytest

from cudafix.host.machine import Host
from cudafix.probes import searching
from cudafix.probes.discovery import discover

PASSWD = "root:x:0:0::/root:/bin/sh\nann:x:61001:61001::/users/ann:/bin/sh\nbin:x:2:2::/bin:/bin/false\n"
KERNEL = "/users/ann/.local/share/jupyter/kernels/gpu/kernel.json"


@pytest.fixture(autouse=True)
def _users(machine):
    machine.write("/etc/passwd", PASSWD)


def discovered(machine, **options):
    return discover(Host(str(machine.root), options.pop("variables", {})), **options)


def users_by_prefix(discovery):
    return {each.python.prefix: each.user for each in discovery.environments if each.python.kind != "system"}


def kernel(machine, program, **more):
    machine.write(KERNEL, json.dumps({"argv": [program, "-m", "ipykernel"], "language": "python", **more}))


def test_every_tools_environments_are_found_with_their_users(machine):
    venvs = [
        ".virtualenvs/a",
        ".pyenv/versions/3.10.1/envs/a",
        ".cache/pypoetry/virtualenvs/a-12345678-py3.10",
        ".local/share/pipx/venvs/a",
        ".local/share/uv/tools/a",
        "work/team/project/.venv",
    ]
    condas = ["miniforge3", "miniforge3/envs/a", ".conda/envs/a", "project/.pixi/envs/default", ".pixi/envs/a"]
    for name in venvs:
        machine.venv(prefix=f"/users/ann/{name}")
    for name in condas:
        machine.conda(prefix=f"/users/ann/{name}")
    for prefix in ("/data/listed", "/scratch/ann/envs/a", "/opt/conda"):
        machine.conda(prefix=prefix)
    machine.venv(prefix="/home/from-ldap/venv")
    machine.write("/users/ann/.conda/environments.txt", "\ufeff/data/listed\r\n/deleted\r\n/users/ann/miniforge3\r\n")
    machine.write("/users/ann/.condarc", "envs_dirs:\n  - /scratch/${USER}/envs\n")
    discovery = discovered(machine)
    assert users_by_prefix(discovery) == {
        **{f"/users/ann/{name}": "ann" for name in venvs + condas},
        "/data/listed": "ann",
        "/scratch/ann/envs/a": "ann",
        "/opt/conda": "",
        "/home/from-ldap/venv": "from-ldap",
    }
    assert discovery.unread == []


def test_a_plain_user_searches_only_their_own_home(machine):
    machine.venv(prefix="/users/ann/venv")
    machine.venv(prefix="/home/bob/venv")
    discovery = discovered(machine, everyone=False, variables={"HOME": "/users/ann"})
    assert users_by_prefix(discovery) == {"/users/ann/venv": "ann"}


def test_an_environment_is_listed_once_however_it_is_reached(machine):
    machine.venv(prefix="/users/ann/venv")
    machine.link("/users/ann/work/.venv", "../venv")
    machine.link("/users/ann/loop", ".")
    kernel(machine, "/users/ann/work/.venv/bin/python")
    (found,) = [each for each in discovered(machine).environments if each.python.kind == "venv"]
    assert (found.python.prefix, found.kernels) == ("/users/ann/venv", [KERNEL])


def test_a_kernels_variables_make_another_case(machine):
    machine.venv(prefix="/users/ann/venv")
    kernel(machine, "/users/ann/venv/bin/python", env={"LD_LIBRARY_PATH": "${HOME}/lib"})
    found = [each for each in discovered(machine).environments if each.python.kind == "venv"]
    assert [each.kernel_variables for each in found] == [{}, {"LD_LIBRARY_PATH": "${HOME}/lib"}]


def test_packages_in_a_users_site_count(machine):
    machine.venv()
    site = "/users/ann/.local/lib/python3.10/site-packages"
    machine.folder(site)
    found = {each.user: each.python for each in discovered(machine).environments if each.python.kind == "system"}
    assert (found["ann"].site_folders, found[""].site_folders) == ((site,), ())


def test_what_cannot_be_told_is_listed_and_nothing_is_run(machine, monkeypatch):
    machine.venv("3.8", "/users/ann/orphan")
    machine.remove("/usr/bin/python3.8")
    machine.write("/users/ann/shims/python", "#!/bin/sh\n")
    kernel(machine, "/users/ann/shims/python")
    machine.write(KERNEL.replace("gpu", "damaged"), "{")
    machine.write(KERNEL.replace("gpu", "r"), '{"argv": ["R"], "language": "R"}')
    monkeypatch.setattr(subprocess, "Popen", None)
    unread = dict(discovered(machine).unread)
    assert set(unread) == {"/users/ann/orphan", "/users/ann/shims/python", KERNEL.replace("gpu", "damaged")}
    assert "/usr/bin/python3.8" in unread["/users/ann/orphan"]


@pytest.mark.parametrize("closed", ["", "/venv", "/venv/bin", "/venv/lib", "/venv/lib/python3.10/site-packages"])
def test_a_closed_folder_is_listed(machine, closed):
    machine.venv(prefix="/users/ann/venv")
    (machine / f"/users/ann{closed}").chmod(0)
    if os.access(machine / f"/users/ann{closed}", os.R_OK):
        pytest.skip("root reads everything")
    discovery = discovered(machine)
    (machine / f"/users/ann{closed}").chmod(0o755)
    assert not users_by_prefix(discovery)
    assert [each.reason for each in discovery.unread] == ["permission denied"]


def test_a_list_in_utf_16_is_named(machine):
    machine.write("/users/ann/.conda/environments.txt", "")
    (machine / "/users/ann/.conda/environments.txt").write_text("/data/listed\n", encoding="utf-16")
    (unread,) = discovered(machine).unread
    assert "UTF-16" in unread.reason


def test_a_search_that_is_cut_short_says_so(machine, monkeypatch):
    monkeypatch.setattr(searching, "MOST_FOLDERS", 10)
    for number in range(30):
        machine.folder(f"/users/ann/data/{number}")
    machine.venv(prefix="/users/ann/venv")
    discovery = discovered(machine)
    assert list(users_by_prefix(discovery)) == ["/users/ann/venv"]
    assert [each.path for each in discovery.unread] == ["/users/ann"]
