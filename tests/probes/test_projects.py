"""Which environment is judged in a uv, Poetry or pixi project."""

import base64
import hashlib
import os
import sys
import venv

import pytest

from cudafix.host.machine import Host
from cudafix.probes.environments import probe_other_environments
from cudafix.probes.python import probe_python
from tests.support.commands import require_root


def judged(machine, folder, asked="", **variables):
    host = Host(str(machine.root), {"HOME": "/home/me", **variables})
    host.working_folder = folder
    python = probe_python(host, asked).value
    return python and (python.prefix, python.project and python.project.tool)


def locked(machine, tool, text="", name="pyproject.toml"):
    machine.write(f"/srv/demo/{name}", text)
    machine.write(f"/srv/demo/{tool}.lock", "")
    machine.folder("/srv/demo/src")


def test_a_uv_project_comes_after_what_the_user_chose(machine):
    locked(machine, "uv")
    machine.venv(prefix="/srv/demo/.venv")
    machine.venv(prefix="/srv/other")
    assert judged(machine, "/srv/demo/src") == judged(machine, "/", "/srv/demo/.venv") == ("/srv/demo/.venv", "uv")
    assert judged(machine, "/srv/demo", VIRTUAL_ENV="/srv/other") == ("/srv/other", None)
    assert judged(machine, "/srv/demo", "/srv/other") == ("/srv/other", None)
    assert judged(machine, "/srv/demo/src", UV_PROJECT_ENVIRONMENT="../other") == ("/srv/other", "uv")


@pytest.mark.parametrize(("text", "found"), [("[tool.uv.workspace]\nmembers = ['src']", True), ("", False)])
def test_an_inner_project_belongs_only_to_a_workspace(machine, text, found):
    locked(machine, "uv", text)
    machine.venv(prefix="/srv/demo/.venv")
    machine.write("/srv/demo/src/pyproject.toml", "")
    assert bool(judged(machine, "/srv/demo/src")) == found


def test_poetrys_cache_is_searched_by_the_projects_folder(machine):
    locked(machine, "poetry")
    cache = "/home/me/.cache/pypoetry/virtualenvs"
    name = "demo-" + base64.urlsafe_b64encode(hashlib.sha256(b"/srv/demo").digest()).decode()[:8]
    for prefix in (f"{name}-py3.9", f"{name}-py3.10", "demo-AAAAAAAA-py3.12"):
        machine.venv(prefix=f"{cache}/{prefix}")
    assert judged(machine, "/srv/demo") == (f"{cache}/{name}-py3.10", "poetry")
    machine.write(f"{cache}/envs.toml", f'[{name}]\nminor = "3.9"\n')
    assert judged(machine, "/srv/demo") == (f"{cache}/{name}-py3.9", "poetry")
    machine.venv(prefix="/srv/demo/.venv")
    assert judged(machine, "/srv/demo") == ("/srv/demo/.venv", "poetry")
    machine.write("/srv/demo/poetry.toml", "virtualenvs.in-project = false")
    assert judged(machine, "/srv/demo") == (f"{cache}/{name}-py3.9", "poetry")


def test_pixis_environments_are_not_plain_conda(machine):
    locked(machine, "pixi", name="pixi.toml")
    for prefix in ("/srv/demo/.pixi/envs/cuda", "/srv/demo/.pixi/envs/default", "/srv/detached", "/srv/conda"):
        machine.conda(prefix=prefix)
    machine.write("/srv/detached/conda-meta/pixi", '{"manifest_path": "/srv/demo/pixi.toml"}')
    assert judged(machine, "/srv/demo") == ("/srv/demo/.pixi/envs/default", "pixi")
    assert judged(machine, "/", CONDA_PREFIX="/srv/detached") == ("/srv/detached", "pixi")
    assert judged(machine, "/srv/demo", CONDA_PREFIX="/srv/conda") == ("/srv/conda", None)


def test_a_strangers_project_above_is_passed_over(machine):
    require_root()
    locked(machine, "uv")
    machine.venv(prefix="/srv/demo/.venv")
    os.chown(machine / "/srv/demo/uv.lock", 4321, 4321)
    assert not judged(machine, "/srv/demo/src")
    assert judged(machine, "/srv/demo/src", SUDO_UID="4321")


def test_a_project_comes_before_condas_base(machine):
    locked(machine, "uv")
    machine.conda(prefix="/srv/conda")
    base = {"CONDA_PREFIX": "/srv/conda", "CONDA_DEFAULT_ENV": "base"}
    assert judged(machine, "/srv/demo", **base) == ("/srv/conda", None)
    machine.venv(prefix="/srv/demo/.venv")
    assert judged(machine, "/srv/demo", **base) == ("/srv/demo/.venv", "uv")
    assert judged(machine, "/srv/demo", **base | {"CONDA_DEFAULT_ENV": "mine"}) == ("/srv/conda", None)


def test_cudafixs_own_environment_is_neither_judged_nor_offered(tmp_path, monkeypatch):
    own = tmp_path / "venvs/cudafix"
    venv.create(own, symlinks=True)
    host = Host("/", {"HOME": str(tmp_path), "PATH": f"{own}/bin"})
    host.working_folder = str(tmp_path)

    def is_named():
        python = probe_python(host, "").value
        others = [other.python for other in probe_other_environments(host, None)]
        return bool(python and python.prefix == str(own)), f"{own}/bin/python" in others

    assert is_named() == (True, True)
    monkeypatch.setattr(sys, "prefix", str(own))
    assert is_named() == (False, False)
