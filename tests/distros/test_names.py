"""Package names at the branches where the matrix says that they change."""

import pytest

import compat_matrix
from cudafix.distros.base import WantedDriver
from cudafix.planning.described import described_target
from tests.support.commands import cudafix


def distro(name):
    return described_target(compat_matrix.load(), os=name).distro


@pytest.mark.parametrize(
    ("branch", "package", "pinning"),
    [
        (440, "cuda-drivers", ""),
        (570, "cuda-drivers-570", ""),
        (580, "cuda-drivers-580", "nvidia-driver-pinning-580"),
        (590, "cuda-drivers", "nvidia-driver-pinning-590"),
    ],
)
def test_nvidias_apt_packages(branch, package, pinning):
    ubuntu, wanted = distro("ubuntu24.04"), WantedDriver(branch=branch, is_open=False)
    hold = ubuntu.branch_hold(wanted)
    assert ubuntu.nvidia_driver_packages(wanted).names == (package,)
    assert (hold.package if hold else "") == pinning


@pytest.mark.parametrize(
    ("system", "version", "package"),
    [
        ("ubuntu24.04", "570.86.15", "nvidia-fabricmanager-570=570.86.15-*"),
        ("ubuntu24.04", "580.95.05", "nvidia-fabricmanager=580.95.05-*"),
        ("ubuntu24.04", "590.48.01", "nvidia-fabricmanager=590.48.01-*"),
        ("debian12", "570.86.15", "nvidia-fabricmanager=570.86.15-*"),
        ("rocky9", "570.86.15", "nvidia-fabric-manager-570.86.15"),
        ("rocky9", "580.65.06", "nvidia-fabricmanager-580.65.06"),
        ("sles15", "580.65.06", "nvidia-fabricmanager=580.65.06"),
        ("arch", "580.65.06", ""),
    ],
)
def test_fabric_manager(system, version, package):
    assert distro(system).fabric_package(version, ()) == package


@pytest.mark.parametrize(
    ("system", "package"), [("alma9", "epel-release"), ("oracle9.4", "oracle-epel-release-el9"), ("rhel9", "")]
)
def test_the_package_that_adds_epel(system, package):
    assert distro(system).dkms_repository_package() == package


def test_a_branch_from_an_overlay_is_packaged_like_the_ones_before_it(tmp_path):
    overlay = tmp_path / "drivers.csv"
    overlay.write_text("branch,cuda,sm_min,modules,kind\n630,13.5,75,closed open,long-term\n")
    words = ("plan", "cuda", "--os", "ubuntu24.04", "--gpu", "H100", "--driver", "none", "--matrix", overlay, "--json")
    packages = [command[-1] for step in cudafix(*words).json["steps"] for command in step["commands"]]
    assert packages[-3:-1] == ["nvidia-driver-pinning-630", "nvidia-open"]
