"""Real apt on Debian's driver packages in a debootstrap root, and real dnf on a local repository."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.support.commands import COMMAND
from tests.support.compiling import shared_object
from tests.support.lab_systems import KERNEL, MODULES, STREAM, bare_metal, build_rpm
from tests.support.machines.kernel_modules import module_file
from tests.support.sandbox import Sandbox

LIBCUDA = "/usr/lib/x86_64-linux-gnu/nvidia/current/libcuda.so.535*"
APT = "DEBIAN_FRONTEND=noninteractive apt-get -qq"
OF_PACKAGES = ("--only", "driver.missing", "--only", "li*", "--only", "driver.*mismatch")


@pytest.fixture
def debian(tmp_path, lab_part):
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    with Sandbox(tmp_path / "debian", lab_part("bookworm")) as sandbox:
        # Compiling the module takes a quarter of an hour; test_drivers.py judges one that DKMS built.
        sandbox.sh("mkdir -p /etc/dkms; touch /etc/dkms/no-autoinstall")
        sandbox.sh("echo 'APT::Install-Recommends false;' >/etc/apt/apt.conf.d/lean")
        yield bare_metal(sandbox)


def test_apt_installs_debians_driver_and_undoes_that(debian):
    before = debian.debs()
    version = debian.sh("apt-cache show nvidia-driver | sed -n 's/^Version: \\(.*\\)-.*/\\1/p'").split()[0]
    (debian.sandbox / "/tmp/built.ko").write_bytes(module_file(version))
    (debian.sandbox / "/etc/apt/apt.conf.d/in-place-of-dkms").write_text(
        f'DPkg::Post-Invoke {{"cd {MODULES}; cp /tmp/built.ko nvidia-current.ko; '
        'echo nvidia-current.ko: >modules.dep";};'
    )
    debian.boot("nouveau")
    installed = debian.cudafix("repair", "--yes")
    assert installed.status == 3
    assert "to download" in installed.words
    assert {"nvidia-driver", "libcuda1", "nvidia-kernel-dkms"} <= {row.split()[1] for row in debian.debs()}
    assert debian.cudafix("repair", "--yes").status == 3
    assert "NVIDIA-SMI has failed" in debian.sandbox.run("nvidia-smi").out

    debian.boot("nvidia", version)
    assert debian.cudafix("repair", "--yes").status == 0
    assert [run["status"] for run in debian.cudafix("history", "--json").json["runs"]] == ["done"]

    assert debian.cudafix("undo", "--yes").status == 0
    assert debian.debs() == before


@pytest.fixture
def damaged_apt(debian):
    debian.sh(f"{APT} install libcuda1 >/dev/null; rm {LIBCUDA}")
    return debian


def test_apt_waits_for_the_lock_for_a_while(damaged_apt):
    hold = "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, fcntl.LOCK_EX); print(flush=True); input()"
    lock = damaged_apt.sandbox / "/var/lib/dpkg/lock-frontend"
    with subprocess.Popen([sys.executable, "-c", hold, lock], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        refused = damaged_apt.cudafix("repair", "--yes", "--only", "li*", CUDAFIX_LOCK_SECONDS="1")
        holder.communicate(b"\n")
    assert refused.status == 1
    assert "still holds dpkg's lock" in refused.words
    assert damaged_apt.cudafix("repair", "--yes", "--only", "li*").status == 0
    assert damaged_apt.sh(f"ls {LIBCUDA}")


def test_dpkg_finishes_when_cudafix_is_killed(damaged_apt):
    damaged_apt.sh("""echo 'DPkg::Pre-Invoke {"touch /tmp/begun; sleep 3";}; DPkg::Post-Invoke {"touch /tmp/ended";};' \
        >/etc/apt/apt.conf.d/slow""")
    sandbox = damaged_apt.sandbox
    command = [*sandbox.entering, *COMMAND, "repair", "--yes", "--only", "li*", "--root", sandbox.root]
    with subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL) as run:
        wait_for(sandbox / "/tmp/begun")
        os.killpg(run.pid, signal.SIGKILL)
    wait_for(sandbox / "/tmp/ended")
    assert damaged_apt.sh(f"ls {LIBCUDA}")
    assert damaged_apt.sh("dpkg --audit") == ""


def wait_for(path):
    deadline = time.monotonic() + 300
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Packages with the names and relations of NVIDIA's."""
    if not all(map(shutil.which, ("dnf", "rpmbuild", "createrepo_c"))):
        pytest.skip("needs dnf, rpm and createrepo-c")
    folder = tmp_path_factory.mktemp("repository")
    for version in ("570.86.15", "580.65.06"):
        build_rpm(folder, "nvidia-driver-cuda-libs", version, libraries=("libcuda", "libnvidia-ml"))
        build_rpm(folder, "nvidia-open", version, f"Requires: nvidia-driver-cuda-libs = {version}", module=True)
    build_rpm(folder, "simulator", "1.0", "Requires: nvidia-driver-cuda-libs")
    build_rpm(folder, "epel-release", "9")
    build_rpm(folder, "kernel-devel", "6.1.0", f"Provides: kernel-devel-{KERNEL}")
    (folder / "RPMS/modules.yaml").write_text(STREAM.format("570.86.15") + STREAM.format("580.65.06"))
    subprocess.run(["createrepo_c", "--quiet", folder / "RPMS"], check=True)
    return folder / "RPMS"


@pytest.fixture
def rocky(sandbox, repository):
    sandbox.sh(f"""
        printf 'ID=rocky\nID_LIKE="rhel fedora"\nVERSION_ID=9.4\n' >/etc/os-release; rm /var/lib/dpkg/status
        echo /usr/lib64 >/etc/ld.so.conf.d/lib64.conf
        mkdir -p /etc/rpm /etc/yum.repos.d /etc/dnf/vars; echo 9 >/etc/dnf/vars/releasever
        echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros; rpm --initdb
        printf '[cuda-rhel9-x86_64]\nname=cuda\nbaseurl=file://{repository}\ngpgcheck=0\n' \
            >/etc/yum.repos.d/cuda-rhel9.repo
    """)
    system = bare_metal(sandbox)
    system.sh(f"echo extra/nvidia.ko: >{MODULES}/modules.dep")
    return system


def test_dnf_installs_a_driver_and_undoes_that(rocky):
    installed = rocky.cudafix("repair", "--yes", *OF_PACKAGES)
    assert "failed" not in installed.err
    assert {"nvidia-driver-cuda-libs-580.65.06-1.x86_64", "nvidia-open-580.65.06-1.x86_64"} < set(rocky.rpms())
    assert "stream=580-open" in rocky.sh("cat /etc/dnf/modules.d/*")

    assert rocky.cudafix("undo", "--yes").status == 0
    assert rocky.rpms() == []
    assert "580" not in rocky.sh("cat /etc/dnf/modules.d/* 2>/dev/null || true")


def test_dnf_upgrades_a_driver_that_is_too_old_and_undo_brings_it_back(rocky):
    rocky.sh("dnf -qy module enable nvidia-driver:570-open; dnf -qy install nvidia-open simulator")
    rocky.boot("nvidia", "570.86.15")
    before = rocky.rpms()
    program = shared_object("libapp.so", ["libcudart.so.13"], rpath="$ORIGIN")
    rocky.sh(
        f"mkdir /opt/app; cp {program} /opt/app/libapp.so; "
        f"cp {shared_object('libcudart.so.13')} /opt/app/libcudart.so.13"
    )

    words = ("repair", "--yes", "--app", "/opt/app/libapp.so", "--allow-disruption", "--json")
    assert rocky.cudafix(*words).status == 3
    assert rocky.cudafix(*words).json["done"] == []
    assert {"nvidia-open-580.65.06-1.x86_64", "simulator-1.0-1.x86_64"} < set(rocky.rpms())

    assert rocky.cudafix("undo", "--yes").status == 0
    assert rocky.rpms() == before
