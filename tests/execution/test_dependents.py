"""The requirements of installed packages bound every change, with the real pip and uv."""

import json

import pytest

from cudafix.execution.dependencies.installed import read_installed
from cudafix.execution.runner import CommandRunner
from cudafix.model.requirements import Bound
from tests.support.environments import execute, simulate, with_both

pytestmark = pytest.mark.slow


def run(*steps):
    """Simulate, and then execute what was not held back, as the commands do."""
    checked = simulate(*steps)
    return checked.failure or execute(*checked.plan.automatic).failure


def bounds(environment):
    with CommandRunner("/") as runner:
        return set(read_installed(runner, f"{environment.prefix}/bin/python", str(environment.prefix)).bounds())


def add_conda_record(environment, name, version, *depends, holds=""):
    files = [f"lib/python3/site-packages/{holds}-{version}.dist-info/METADATA"] if holds else []
    record = {"name": name, "version": version, "depends": depends, "files": files}
    (environment.prefix / "conda-meta").mkdir(exist_ok=True)
    (environment.prefix / f"conda-meta/{name}-{version}-0.json").write_text(json.dumps(record))


@with_both
def test_an_install_that_needs_what_a_neighbour_rules_out_changes_nothing(environment, index):
    environment.unpack(index.wheel("arrays", "2.1"), index.wheel("science", "1.0", "arrays>=2"))
    index.wheel("arrays", "1.26")
    index.wheel("torchlet", "1.0", "arrays<2")
    assert "science 1.0 requires arrays>=2" in run(environment.step("install", "torchlet"))
    assert "science 1.0 requires arrays>=2" in execute(environment.step("install", "torchlet")).failure
    assert environment.packages == ["arrays-2.1", "science-1.0"]


@with_both
def test_the_resolver_finds_the_version_of_an_indirect_package_that_suits_both(environment, index):
    environment.unpack(index.wheel("arrays", "1.0"), index.wheel("science", "1.0", "arrays<3"))
    index.wheel("arrays", "2.0")
    index.wheel("arrays", "3.0")
    index.wheel("torchlet", "1.0", "arrays>=2")
    assert run(environment.step("install", "torchlet")) == ""
    assert environment.packages == ["arrays-2.0", "science-1.0", "torchlet-1.0"]


@with_both
def test_the_pins_of_what_is_replaced_indirectly_no_longer_bind(environment, index):
    for version in ("1.0", "2.0"):
        wheels = [
            index.wheel("torchlet", version, f"toolkit[blas]=={version}"),
            index.wheel("toolkit", version, f'blas=={version}; extra == "blas"\nProvides-Extra: blas'),
            index.wheel("blas", version),
        ]
        if version == "1.0":
            environment.unpack(*wheels)
    assert run(environment.step("install", "torchlet==2.0")) == ""
    assert environment.packages == ["blas-2.0", "toolkit-2.0", "torchlet-2.0"]


def test_requirements_that_are_unmet_already_or_do_not_apply_block_nothing(environment, index):
    requires = ("arrays>=9", "absent", 'arrays<2; python_version < "3"', 'arrays<2; extra == "old"')
    environment.unpack(index.wheel("arrays", "1.0"), index.wheel("science", "1.0", *requires))
    index.wheel("arrays", "2.0")
    assert run(environment.step("install", "arrays==2.0")) == ""
    assert "arrays-2.0" in environment.packages


@with_both
def test_another_build_of_the_pinned_version_is_allowed(environment, index):
    environment.unpack(index.wheel("torchlet", "2.4.1+cpu"), index.wheel("science", "1.0", "torchlet==2.4.1"))
    index.wheel("torchlet", "2.4.1+cu121")
    assert run(environment.step("install", "torchlet==2.4.1+cu121")) == ""
    assert "torchlet-2.4.1+cu121" in environment.packages


@with_both
def test_the_gpu_build_stands_in_for_the_package_that_a_neighbour_requires(environment, index):
    environment.unpack(index.wheel("onnxruntime", "1.20"), index.wheel("speech", "1.0", "onnxruntime<1.22"))
    index.wheel("onnxruntime-gpu", "1.21")
    index.wheel("onnxruntime-gpu", "1.22")
    assert run(environment.step("remove", "onnxruntime"), environment.step("install", "onnxruntime-gpu")) == ""
    assert environment.packages == ["onnxruntime_gpu-1.21", "speech-1.0"]


@with_both
def test_a_needed_package_may_be_removed_only_if_it_comes_back(environment, index):
    environment.unpack(index.wheel("blas", "1.0"), index.wheel("science", "1.0", "blas<2"))
    index.wheel("blas", "2.0")
    index.wheel("helper", "1.0")
    index.wheel("torchlet", "1.0", "blas")
    removal = environment.step("remove", "blas")
    assert "science 1.0 requires blas<2" in run(removal)
    assert "science 1.0 requires blas<2" in run(removal, environment.step("install", "helper"))
    assert environment.packages == ["blas-1.0", "science-1.0"]
    assert run(removal, environment.step("install", "torchlet")) == ""
    assert environment.packages == ["blas-1.0", "science-1.0", "torchlet-1.0"]


@with_both
def test_a_conflict_in_the_second_step_stops_the_first(environment, index):
    environment.unpack(index.wheel("arrays", "2.1"), index.wheel("science", "1.0", "arrays>=2"))
    index.wheel("arrays", "1.26")
    index.wheel("torchlet", "1.0")
    index.wheel("helper", "1.0", "arrays<2")
    assert "science 1.0" in run(environment.step("install", "torchlet"), environment.step("install", "helper"))
    assert environment.packages == ["arrays-2.1", "science-1.0"]


@with_both
def test_a_package_that_a_later_step_replaces_does_not_bind_and_its_successor_does(environment, index):
    environment.unpack(index.wheel("torchlet", "1.0"), index.wheel("vision", "1.0", "torchlet==1.0"))
    index.wheel("torchlet", "2.0", "arrays>=2")
    index.wheel("vision", "2.0", "torchlet==2.0")
    index.wheel("arrays", "1.0")
    index.wheel("arrays", "2.0")
    first = environment.step("install", "torchlet==2.0")
    assert run(first, environment.step("install", "vision==2.0", "arrays<2")) != ""
    assert environment.packages == ["torchlet-1.0", "vision-1.0"]
    assert run(first, environment.step("install", "vision==2.0")) == ""
    assert environment.packages == ["arrays-2.0", "torchlet-2.0", "vision-2.0"]


def test_eggs_and_editable_installs_count(environment, index, tmp_path):
    environment.unpack(index.wheel("arrays", "2.1"))
    for folder, name in ((environment.site / "old-1.0-py3.egg-info", "old"), (tmp_path / "src/mine.egg-info", "mine")):
        folder.mkdir(parents=True)
        (folder / "PKG-INFO").write_text(f"Metadata-Version: 1.1\nName: {name}\nVersion: 1.0\n")
        (folder / "requires.txt").write_text('arrays>=2\n\n[:python_version < "3"]\narrays<9\n\n[dev]\narrays<8\n')
    (environment.site / "easy-install.pth").write_text(f"{tmp_path}/src\n")
    assert bounds(environment) == {Bound("old", "1.0", "arrays", ">=2"), Bound("mine", "1.0", "arrays", ">=2")}


@pytest.mark.parametrize(
    ("depends", "versions"),
    [
        ("pytorch >=2.1,<2.5.0a0", ">=2.1,<2.5.0"),
        ("pytorch 2.4.* cuda*", "==2.4.*"),
        ("pytorch=2.4", "==2.4.*"),
        ("pytorch==2.4.1=cpu_0", "==2.4.1"),
        ("pytorch 2.3.*|2.4.*", "==2.4.*"),
        ("pytorch >=2,!=2.2.0", ">=2,!=2.2.0"),
        ("pytorch * cuda*", ""),
    ],
)
def test_condas_depends_become_requirements(environment, index, depends, versions):
    environment.unpack(index.wheel("torch", "2.4.1"))
    add_conda_record(environment, "pytorch", "2.4.1", holds="torch")
    add_conda_record(environment, "tool", "1.0", depends, "__glibc >=2.17")
    assert bounds(environment) == {Bound("tool (conda)", "1.0", "torch", versions)}


def test_pip_does_not_break_a_conda_package(environment, index):
    environment.unpack(index.wheel("arrays", "1.26"), index.wheel("science", "1.0"))
    add_conda_record(environment, "arrays", "1.26", holds="arrays")
    add_conda_record(environment, "science", "1.0", "arrays >=1.21,<2.0a0", holds="science")
    index.wheel("arrays", "2.0")
    assert "science 1.0 requires arrays>=1.21,<2.0" in run(environment.step("install", "arrays>=2"))
