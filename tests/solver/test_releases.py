"""Choosing a release from the matrix's table of GPU packages."""

import pytest

import compat_matrix
from compat_matrix.lookup import look_up
from cudafix.model.requirements import Bound
from cudafix.solver.builds import builds_of
from cudafix.solver.releases import Surroundings, installable, objections, replacement
from cudafix.solver.search import runs_on
from cudafix.solver.target import Target, resolve_gpu

MATRIX = compat_matrix.load()


def surroundings(gpu="sm_80", driver="580.95.05", python="3.11", **others):
    target = Target(gpus=(resolve_gpu(MATRIX, gpu),), driver=driver)
    return Surroundings(target=target, python=python, **others)


def chosen(project, installed, **around):
    release = replacement(project, installed, surroundings(**around), MATRIX)
    return release.version if release else None


# The right answers are those of the compatibility table in torchcodec's README.
@pytest.mark.parametrize(
    ("torch", "cuda", "version"),
    [("2.6.0", "12.4", "0.2.1"), ("2.7.1", "12.6", "0.5"), ("2.9.1", "12.8", "0.9.1"), ("2.10.0", "12.8", "0.10.0")],
)
def test_a_package_that_pins_no_torch_is_known_by_its_symbols(torch, cuda, version):
    assert chosen("torchcodec", "0.7.0", torch=torch, cudas=(cuda,)) == version


def test_the_stable_abi_serves_later_torches_but_not_another_cuda():
    assert chosen("torchcodec", "0.7.0", torch="2.14.1", cudas=("13.0",)) == "0.17.0"
    assert chosen("torchcodec", "0.7.0", torch="2.14.1+cu126", cudas=("12.6",)) == "0.13.0"


def test_a_package_with_a_binary_for_each_cuda_needs_the_very_release():
    held = (Bound("trainer", "1.0", "bitsandbytes", "<0.51"),)
    assert chosen("bitsandbytes", "0.45.5", torch="2.14.1", cudas=("13.0",), bounds=held) == "0.50.2"
    assert chosen("bitsandbytes", "0.45.5", torch="2.8.0+cu129", cudas=("12.9",)) == "0.49.2"


def test_cudnns_major_decides_for_ctranslate2():
    held = (Bound("app", "1.0", "ctranslate2", "<4.6"),)
    assert chosen("ctranslate2", "4.4.0", cudas=("12.6",), cudnn="9.5.1", bounds=held) == "4.5.0"
    assert chosen("ctranslate2", "4.5.0", cudas=("12.6",), cudnn="8.9.7", bounds=held) == "4.4.0"


def test_only_what_installs_on_this_python_is_offered():
    versions = [release.version for release in installable("torchcodec", surroundings(python="3.10"), MATRIX)]
    assert "0.17.0" in versions and "1.0.0" not in versions


def test_a_release_whose_kernels_were_not_read_does_not_mend_a_lack_of_kernels():
    around = {"torch": "2.9.1", "cudas": ("12.8",), "gpu": "sm_61"}
    assert chosen("vllm", "0.15.0", **around, must_know=("architectures",)) is None


def test_the_driver_and_the_gpu_are_each_an_objection():
    release = MATRIX.package_release("vllm", "0.36.0", "linux-x86_64")
    found = list(objections(release, surroundings(gpu="sm_70", driver="535.183.01"), MATRIX))
    assert found == ["it needs driver 580", "it has no kernels for the sm_70"]


def test_onnx_runtime_is_planned_by_the_kernels_in_its_wheels():
    target = Target(gpus=(resolve_gpu(MATRIX, "sm_100"),), driver="580.95.05")
    builds = {build.version: build for build in builds_of("onnxruntime", target, MATRIX)}
    assert not runs_on(builds["1.32.0"], 100, MATRIX)
    assert runs_on(builds["1.28.0"], 100, MATRIX) and not builds["1.28.0"].doubts


@pytest.mark.parametrize(("name", "versions"), [("xformers==0.0.30", {"0.0.30"}), ("vllm 0.1.7", {"0.1.7"})])
def test_a_package_can_be_looked_up(name, versions):
    assert {row.version for row in look_up(MATRIX, name).rows} == versions
