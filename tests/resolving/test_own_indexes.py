"""Indexes that only a project's file names, with the real uv and pip."""

import pytest

from tests.resolving.test_plans import ON_535, ON_580, resolved, torch, versions
from tests.support.commands import cudafix
from tests.support.environments import with_both
from tests.support.machines.linux_parts import program
from tests.support.package_index import Index

PYPROJECT = """\
[project]
name = "demo"
dependencies = ["torch==2.4.1", "{name}"]
[tool.uv.sources]
{name} = {{index = "ours"}}
[[tool.uv.index]]
name = "ours"
url = "{address}"
explicit = true
"""


@pytest.fixture
def private(index, tmp_path, monkeypatch):
    """Each index has a later release of what should come from the other, and a namesake of the right one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDAFIX_TORCH_MIRROR", f"{index.address}/whl")
    ours = Index(tmp_path / "private")
    torch(index, "2.4.1", cuda="12.1")
    ours.wheel("inhouse", "1.0", "helper", also={"genuine.py": ""})
    ours.wheel("helper", "9.0")
    index.wheel("helper", "1.0")
    for version in ("1.0", "9.0"):
        index.wheel("inhouse", version)
    address = ours.address.replace("//", "//me:S3cretS3cret@")
    (tmp_path / "pyproject.toml").write_text(PYPROJECT.format(name="inhouse", address=address))
    yield ours
    ours.close()


def test_a_tied_package_is_resolved_on_its_index_and_no_other_is(private):
    plan = resolved("-r", "pyproject.toml")
    assert versions(plan) == {"torch": "2.4.1", "inhouse": "1.0", "helper": "1.0"}
    assert "S3cret" not in str(plan)


@with_both
def test_it_is_installed_from_there(private, environment, installer):
    words = ("-r", "pyproject.toml", "--python", environment.prefix, *ON_535, "--only", "framework.*", "--yes")
    result = cudafix("install", *words)
    assert result.status == 0, result.words
    assert {"inhouse-1.0", "helper-1.0"} <= set(environment.packages)
    assert (environment.site / "genuine.py").exists()
    assert "S3cret" not in result.words


@pytest.mark.parametrize("name", ["inhouse", "flash-attn"])
def test_an_unresolved_plan_names_the_index_in_that_packages_step_alone(tmp_path, name):
    path = tmp_path / "pyproject.toml"
    path.write_text(PYPROJECT.format(name=name, address="https://a.invalid/simple"))
    steps = cudafix("plan", "-r", path, "--os", "ubuntu24.04", *ON_580, "--json").json["steps"]
    (own,) = [step for step in steps if "a.invalid" in str(step["commands"])]
    assert name in own["title"] and "--index-url https://a.invalid/simple" in str(own["commands"])
    assert "torch==" not in str(own["commands"])


def test_an_environment_yml_cannot_hold_the_tie(private):
    result = cudafix("plan", "-r", "pyproject.toml", "--os", "ubuntu24.04", *ON_580, "--format", "conda")
    assert result.status == 2 and "index of its own" in result.words


@pytest.mark.parametrize("is_explicit", [True, False])
def test_install_in_a_project_resolves_on_its_indexes(private, gpu_machine, is_explicit):
    private.wheel("ours-only", "1.0", "torch")
    text = PYPROJECT.format(name="ours-only", address=private.address)
    if not is_explicit:
        text = text.replace(', "ours-only"', "").replace("explicit = true", "")
    gpu_machine.venv(prefix="/srv/demo/.venv")
    gpu_machine.torch()
    gpu_machine.place("/usr/bin/uv", program())
    gpu_machine.write("/srv/demo/uv.lock", "")
    gpu_machine.write("/srv/demo/pyproject.toml", text)
    plan = gpu_machine.run("plan", "ours-only", "--resolve", "--json").json
    assert not plan["conflicts"]
    (step,) = plan["steps"]
    assert not step["manual"] and "sync" in step["commands"][-1]
