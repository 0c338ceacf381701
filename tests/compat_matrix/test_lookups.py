import subprocess
import sys

import pytest

import compat_matrix
from compat_matrix import coverage
from compat_matrix.invariants import violations
from compat_matrix.rows import PciDevice, Wheel

MATRIX = compat_matrix.load()


def test_the_shipped_tables_agree_with_each_other():
    assert list(violations(MATRIX)) == []


def test_loading_reads_no_table_and_imports_nothing_heavy():
    program = """
import sys
opened = []
sys.addaudithook(lambda event, arguments: event == "open" and opened.append(str(arguments[0])))
import compat_matrix
compat_matrix.load()
print([path for path in opened if path.endswith(".csv")], sorted({"packaging", "cudafix"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[] []"


@pytest.mark.parametrize(
    ("driver", "cuda"),
    [
        ("535.183.01", "12.2"),
        ("375.66", "8.0"),
        ("551.61", "12.4"),
        ("616.20", "13.4"),
        ("705.10.02", None),
        ("", None),
    ],
)
def test_cuda_of_driver(driver, cuda):
    assert MATRIX.cuda_of_driver(driver) == cuda


@pytest.mark.parametrize(
    ("cuda", "os", "floor", "paired"),
    [
        ("12.6", "linux", "525.60.13", "560.28.03"),
        ("12.6.77", "windows", "527.41", "560.76"),
        ("8.0", "linux", "367.48", "367.48"),
        ("11.0", "linux", "450.36.06", "450.36.06"),
        ("13.1", "windows", "580", "590"),
        ("13.40", "linux", "580", None),
        ("14.0", "linux", None, None),
    ],
)
def test_driver_floor_and_pairing(cuda, os, floor, paired):
    assert (MATRIX.driver_floor(cuda, os), MATRIX.driver_paired(cuda, os)) == (floor, paired)


def test_sonames_do_not_follow_cudas_major():
    assert MATRIX.sonames("11.2")["cudart"] == "libcudart.so.11.0"
    assert MATRIX.sonames("12.4")["cufft"] == "libcufft.so.11"
    assert "nvJitLink" not in MATRIX.sonames("11.8")
    assert MATRIX.sonames("14.0") == {}
    assert MATRIX.releases_with("libcublas.so.10") == ["10.1", "10.2"]
    assert MATRIX.releases_with("libnote.so.") == MATRIX.releases_with("libz.so.1") == []


@pytest.mark.parametrize(
    ("architectures", "sm", "expected"),
    [
        (["sm_80", "sm_86"], 89, "binary"),
        (["sm_86"], 80, "none"),
        (["sm_70", "compute_70"], 86, "ptx"),
        (["sm_90"], 120, "none"),
        (["compute_90"], 86, "none"),
        (["sm_120"], 121, "binary"),
        (["sm_100a", "compute_100a"], 103, "none"),
        (["sm_100f"], 103, "binary"),
        (["sm_87"], 89, "none"),
        (["gfx90a", 60], 61, "binary"),
    ],
)
def test_coverage(architectures, sm, expected):
    assert coverage(architectures, sm) == expected


@pytest.mark.parametrize(
    ("cudnn", "sm", "expected"),
    [
        ("9.10.2", 70, True),
        ("9.11.0", 70, False),
        ("9.1.0", 70, True),
        ("8.1.1", 89, True),
        ("7.6.5", 80, False),
        ("6.0", 21, False),
        ("10.2", 70, None),
    ],
)
def test_cudnn_support(cudnn, sm, expected):
    assert MATRIX.cudnn_supports(cudnn, sm) is expected


def test_compiler_limits_cover_their_patch_releases():
    assert MATRIX.accepts_compiler("12.1", "gcc", "12.3.0") is True
    assert MATRIX.accepts_compiler("12.1", "gcc", "13.2.0") is False
    assert MATRIX.accepts_compiler("12.3", "msvc", "1940") is False
    assert MATRIX.accepts_compiler("7.5", "clang", "3.8") is None


def test_caffe_stops_at_cudnn_7():
    assert [MATRIX.caffe_accepts_cudnn(version) for version in ("7.6.5.32", "8.1.1")] == [True, False]
    assert MATRIX.caffe_accepts_cudnn("8.1.1", "nvcaffe") is None


@pytest.mark.parametrize(
    ("torch", "companion", "version"),
    [
        ("2.7.1+cu126", "torchvision", "0.22.1"),
        ("2.7.0", "torchvision", "0.22.0"),
        ("2.0.0", "torchaudio", "2.0.1"),
        ("1.7.0", "torchaudio", "0.7"),
        ("2.14.1", "torchaudio", ">=2.11"),
        ("2.31.0", "torchvision", None),
    ],
)
def test_companions(torch, companion, version):
    assert MATRIX.companion_version(torch, companion) == version


@pytest.mark.parametrize(
    ("name", "sms"),
    [
        ("rtx3090", {86}),
        ("1080ti", {61}),
        ("2080", {75}),
        ("NVIDIA A100-SXM4-80GB", {80}),
        ("GP102 [GeForce GTX 1080 Ti]", {61}),
        ("10DE:1B06", {61}),
        ("sm_86", {86}),
        ("12.0", {120}),
        ("Jetson Orin", {87}),
        ("RTX 3090 24GB", {86}),
        ("GTX 750 Ti", {50}),
        ("GT 1030", {61}),
        ("Tesla K40", {35}),
        ("GeForce GTX 1070 with Max-Q Design", {61}),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", {80}),
        ("RTX 6000", {75, 89, 120}),
        ("GT 730", {21, 30, 35}),
        ("Radeon RX 580", set()),
        ("NVIDIA", set()),
    ],
)
def test_gpu_names(name, sms):
    assert {gpu.sm for gpu in MATRIX.gpus_named(name)} == sms


def test_every_listed_name_finds_its_own_capability():
    for device in MATRIX.rows(PciDevice)[::7]:
        model = MATRIX.gpu_by_pci_id(device.pci_id)
        assert model.sm in {gpu.sm for gpu in MATRIX.gpus_named(model.name)}, model


def test_reading_part_of_a_table_finds_what_reading_all_of_it_does():
    whole = compat_matrix.Matrix()
    projects = {wheel.project for wheel in whole.rows(Wheel)}
    devices = whole.rows(PciDevice)[::100]
    for project in projects:
        assert compat_matrix.Matrix().wheels(project) == whole.wheels(project)
    for device in devices:
        assert compat_matrix.Matrix().gpu_by_pci_id(device.pci_id) == whole.gpu_by_pci_id(device.pci_id)
        assert compat_matrix.Matrix().gpus_named(device.name) == whole.gpus_named(device.name)
