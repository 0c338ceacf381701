"""Build steps with the real pip and uv. The packages have a build backend of their own, which compiles with gcc."""

import json
import re
import subprocess

import pytest
from msgspec.structs import replace

from cudafix.actions.build_settings import BuildSettings
from cudafix.actions.building import BuildPackage, BuiltFor
from tests.support.environments import execute, fingerprint, simulate, undo, with_both

PYPROJECT = '[build-system]\nrequires = ["torch"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import os, subprocess, sys, tempfile, zipfile
import torch  # which only the environment itself has

def build_wheel(folder, config_settings=None, metadata_directory=None):
    source = f'const char *made = "torch {torch.version}, {os.environ["TORCH_CUDA_ARCH_LIST"]}"; {os.environ["MORE"]}'
    binary = os.path.join(tempfile.mkdtemp(), "kernels.so")
    subprocess.run(["gcc", "-shared", "-o", binary, "-x", "c", "-"], input=source, text=True, check=True)
    requires = ["torch", "einops", 'plots; extra == "plots"', 'absent; python_version < "3"']
    files = {
        "METADATA": "Metadata-Version: 2.1\\nName: kernels\\nVersion: 1.0\\n"
        + "".join(f"Requires-Dist: {line}\\n" for line in requires),
        "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-any\\n",
    }
    files = {f"kernels-1.0.dist-info/{name}": text for name, text in files.items()}
    listed = "".join(f"{name},,\\n" for name in [*files, "kernels.so", "kernels-1.0.dist-info/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, "kernels-1.0-py3-none-any.whl"), "w") as wheel:
        wheel.write(binary, "kernels.so")
        for name, text in {**files, "kernels-1.0.dist-info/RECORD": listed}.items():
            wheel.writestr(name, text)
    return "kernels-1.0-py3-none-any.whl"

build_editable = build_wheel
"""


@pytest.fixture(autouse=True)
def with_torch(environment, index):
    environment.unpack(index.wheel("torch", "2.7.1"))
    for name, version in (("torch", "2.8.0"), ("einops", "0.8"), ("plots", "1.0")):
        index.wheel(name, version)
    index.source("kernels", "1.0", BACKEND)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/pyproject.toml").write_text(PYPROJECT)
    (tmp_path / "project/backend.py").write_text(BACKEND)
    return tmp_path / "project"


def build_step(environment, requirement="kernels", architectures="8.6", more="", **fields):
    step = environment.step("install", str(requirement))
    settings = BuildSettings(variables=(("TORCH_CUDA_ARCH_LIST", architectures), ("MORE", more)))
    fields = fields or {"name": "kernels"}
    action = BuildPackage(install=step.action, settings=settings, built_for=BuiltFor(torch="2.7.1"), **fields)
    return replace(step, action=action)


def made_for(environment, text):
    return text.encode() in (environment.site / "kernels.so").read_bytes()


@with_both
def test_a_named_package_is_built_with_what_it_requires_and_undone(environment):
    before = fingerprint(environment.prefix)
    step = build_step(environment)
    assert simulate(step).failure == "" and fingerprint(environment.prefix) == before
    assert execute(step).failure == ""
    assert environment.packages == ["einops-0.8", "kernels-1.0", "torch-2.7.1"]
    assert made_for(environment, "torch 2.7.1, 8.6")
    assert not (environment.site / "kernels-1.0.dist-info/direct_url.json").exists()
    assert undo().problems == [] and fingerprint(environment.prefix) == before


@with_both
def test_no_wheel_from_a_cache_or_the_index_is_taken(environment, index, monkeypatch, tmp_path):
    monkeypatch.delenv("PIP_NO_CACHE_DIR")
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "cache"))
    assert execute(build_step(environment)).failure == ""
    index.wheel("kernels", "1.0")
    before = fingerprint(environment.prefix)
    assert (
        execute(environment.step("install", "torch==2.8.0"), build_step(environment, architectures="9.0")).failure == ""
    )
    assert made_for(environment, "torch 2.8.0, 9.0")
    assert undo().problems == [] and fingerprint(environment.prefix) == before


@with_both
def test_a_failed_build_quotes_the_compiler_and_rolls_the_earlier_steps_back(environment):
    before = fingerprint(environment.prefix)
    failure = execute(
        environment.step("install", "torch==2.8.0"), build_step(environment, more="int a = lost;")
    ).failure
    assert re.search("error: .lost. undeclared", failure.splitlines()[1]) and "The whole log is" in failure
    assert fingerprint(environment.prefix) == before


@with_both
@pytest.mark.parametrize("editable", [False, True])
def test_a_folder_is_recorded_as_the_source(environment, folder, editable):
    fields = {"address": folder.as_uri(), "folder": str(folder), "extras": ("plots",), "editable": editable}
    assert execute(build_step(environment, folder, backend="backend", backend_path=(".",), **fields)).failure == ""
    assert environment.packages == ["einops-0.8", "kernels-1.0", "plots-1.0", "torch-2.7.1"]
    recorded = json.loads((environment.site / "kernels-1.0.dist-info/direct_url.json").read_text())
    assert recorded == {"url": folder.as_uri(), "dir_info": {"editable": editable}}
    subprocess.run([environment.prefix / "bin/python", "-m", "pip", "uninstall", "-qy", "kernels"], check=True)
    assert list(environment.site.glob("kernels*")) == []


@with_both
def test_a_repository_is_built(environment, folder):
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"], ["tag", "v1"]):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=folder, check=True)
    address = f"git+{folder.as_uri()}@v1"
    assert execute(build_step(environment, address, address=address)).failure == ""
    frozen = subprocess.check_output([environment.prefix / "bin/python", "-m", "pip", "freeze"], text=True)
    assert f"kernels @ {address}" in frozen.splitlines()


@with_both
def test_a_wheel_at_an_address_is_installed_with_what_it_requires(environment, index):
    wheel = index.wheel("ready", "1.0+cu12", "einops", "torch", also={"ready-1.0+cu12.data/data/share/ready": "yes"})
    address = f"{index.address}/ready/{wheel.name}"
    before = fingerprint(environment.prefix)
    assert execute(build_step(environment, f"ready @ {address}", address=address, is_isolated=True)).failure == ""
    assert environment.packages == ["einops-0.8", "ready-1.0+cu12", "torch-2.7.1"]
    assert (environment.prefix / "share/ready").read_text() == "yes"
    assert undo().problems == [] and fingerprint(environment.prefix) == before


@with_both
def test_the_exported_commands_build_the_same(environment):
    for command in build_step(environment).action.commands("/"):
        subprocess.run(command, check=True)
    assert made_for(environment, "torch 2.7.1, 8.6")
