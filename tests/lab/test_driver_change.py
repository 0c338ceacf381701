"""Changes of driver in a real Debian 12, with Debian's packages and the real apt, dpkg, DKMS and update-alternatives.

NVIDIA's source is not compiled. DKMS's override in /etc/dkms swaps its make command for tests/support/quick-make,
which writes modules that hold only their version, or has gcc fail. The GPU and the loaded module are files in /sys.
"""

import os

import pytest

from tests.support.commands import COMMAND
from tests.support.lab import built
from tests.support.sandbox import Sandbox

LIBCUDA = "/usr/lib/x86_64-linux-gnu/libcuda.so.1"
# Like the real one, it goes by the installer's log.
UNINSTALLER = r"""#!/bin/sh
sed -n 's/^[01]: //p' /var/lib/nvidia/log | xargs rm
rm -r /var/lib/nvidia
"""


class Debian(Sandbox):
    """Running driver 470 on a T4."""

    def mounted(self, *words):
        return self.beside(*COMMAND, *words, "--root", self.root)

    def findings(self):
        return [each for each in self.mounted("check", "--json").json["findings"] if each["severity"] != "info"]

    def load(self, version):
        self.sh(f"mkdir -p /sys/module/nvidia; cd /sys/module/nvidia; echo {version} >version; echo live >initstate")

    def libcuda_version(self):
        return self.sh(f"readlink -e {LIBCUDA}").strip().rpartition(".so.")[2]

    def driver_state(self):
        packages = self.sh("dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\n' | grep -v '^.[nc]'")
        return packages, self.sh("dkms status"), self.libcuda_version()


@pytest.fixture
def debian(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    with Debian(tmp_path / "sandbox", built("bookworm-470")) as box:
        box.kernel = box.sh("ls /lib/modules").strip()
        box.sh(f"echo {box.kernel} >/sys/release; mount --bind /sys/release /proc/sys/kernel/osrelease")
        box.sh("sed -i 's/^update_initramfs=.*/update_initramfs=no/' /etc/initramfs-tools/update-initramfs.conf")
        box.add_gpu()
        box.load(box.libcuda_version())
        yield box


def test_from_470_to_535_and_back(debian):
    before = debian.driver_state()
    assert debian.findings() == []
    assert debian.mounted("install", "driver==535", "--dry-run").status == 0 and debian.driver_state() == before
    result = debian.mounted("install", "driver==535", "--yes")
    assert result.status == 3 and "Reboot" in result.out, result.words
    packages, dkms, version = debian.driver_state()
    assert (
        version.startswith("535.") and dkms.strip() == f"nvidia-current/{version}, {debian.kernel}, x86_64: installed"
    )
    assert not any(word in packages for word in ("tesla-470", "xserver", "linux-headers-amd64"))
    debian.load(version)
    assert debian.findings() == []
    assert debian.mounted("install", "driver==535", "--yes").status == 0
    undone = debian.mounted("undo", "--yes")
    assert undone.status == 0 and debian.driver_state() == before, undone.words


def test_a_failed_build_is_quoted_and_the_former_driver_is_the_way_back(debian):
    before = debian.driver_state()
    debian.sh("touch /etc/dkms/fails-535")
    result = debian.mounted("install", "driver==535", "--yes")
    assert result.status == 1 and "failed to build" in result.words and "VM_NO_SUCH_FLAG" in result.words
    assert before[1].strip() in debian.sh("dkms status")
    [finding] = debian.findings()
    assert finding["id"] == "driver.module-not-built"
    assert "make.log" in finding["evidence"][0] and "VM_NO_SUCH_FLAG" in finding["evidence"][1]
    undone = debian.mounted("undo", "--yes")
    assert undone.status == 0 and debian.driver_state() == before, undone.words
    assert debian.findings() == []


def test_a_change_carries_on_once_the_build_works_and_can_go_down_again(debian):
    debian.sh("touch /etc/dkms/fails-535")
    assert debian.mounted("install", "driver==535", "--yes").status == 1
    debian.sh("rm /etc/dkms/fails-535")
    result = debian.mounted("install", "driver==535", "--yes")
    assert result.status == 3 and "470" not in debian.sh("dkms status"), result.words
    debian.load(debian.libcuda_version())
    result = debian.mounted("install", "driver==470", "--yes")
    assert result.status == 3 and "535" not in debian.sh("dkms status"), result.words
    assert debian.libcuda_version().startswith("470.")


def test_undo_brings_back_a_driver_that_the_repository_has_dropped(debian):
    debian.sh(r"sed -i -E 's/470\.[0-9.]+-[0-9]+~deb12u[0-9]+/&~old/g' /var/lib/dpkg/status")
    before, damage = debian.driver_state(), debian.run("dpkg", "--verify", "libnvidia-tesla-470-cuda1").out
    result = debian.mounted("install", "driver==535", "--yes")
    assert result.status == 3, result.words
    undone = debian.mounted("undo", "--yes")
    assert undone.status == 0 and debian.driver_state() == before, undone.words
    assert "~old" in before[0] and debian.run("dpkg", "--verify", "libnvidia-tesla-470-cuda1").out == damage


def test_from_a_runfile_to_packages_and_back(debian):
    """The runfile is a stand-in: Debian's 470 files, outside dpkg, with the installer's log and an uninstaller."""
    version, folder = debian.libcuda_version(), os.path.dirname(LIBCUDA)
    library, module = f"{folder}/libcuda.so.{version}", f"/lib/modules/{debian.kernel}/kernel/drivers/video/nvidia.ko"
    uvm = module.replace("nvidia.ko", "nvidia-uvm.ko")
    debian.sh(
        f"cp -L {LIBCUDA} /srv/library; cp /lib/modules/*/updates/dkms/*-470.ko /srv/module; "
        "DEBIAN_FRONTEND=noninteractive apt-get -qq purge '*nvidia*'; "
        f"install -D /srv/module {module}; cp {module} {uvm}; mv /srv/library {library}; "
        f"depmod {debian.kernel}; ldconfig; "
        f"mkdir /var/lib/nvidia; printf '%s\\n' {version} 'NVIDIA driver' '1: {library}' 1 '1: {module}' 2 "
        f"'1: {uvm}' 2 "
        f"'0: {LIBCUDA}' libcuda.so.{version} '1: /usr/bin/nvidia-uninstall' 3 >/var/lib/nvidia/log"
    )
    (debian / "/usr/bin/nvidia-uninstall").write_text(UNINSTALLER)
    debian.sh("chmod +x /usr/bin/nvidia-uninstall")
    checksums = f"md5sum {LIBCUDA} {module} /var/lib/nvidia/log /usr/bin/nvidia-uninstall"
    before, findings = debian.sh(checksums), debian.findings()
    result = debian.mounted("install", "driver==535", "--yes")
    assert result.status == 3 and debian.libcuda_version().startswith("535."), result.words
    assert "xserver" not in debian.driver_state()[0]
    undone = debian.mounted("undo", "--yes")
    assert undone.status == 0 and debian.sh(checksums) == before, undone.words
    assert debian.findings() == findings  # the stand-in has no nvidia-modprobe, and so no /dev/nvidia-uvm


def test_a_deleted_libcuda_link_is_restored_through_alternatives(debian):
    target, settings = debian.sh(f"readlink {LIBCUDA}"), debian.listing("/etc/ld.so.conf.d")
    debian.sh(f"rm {LIBCUDA}; ldconfig")
    assert [(finding["id"], finding["subject"]) for finding in debian.findings()] == [("link.missing", LIBCUDA)]
    result = debian.mounted("repair", "--yes")
    assert result.status == 0 and "--auto nvidia" in result.words, result.words
    assert debian.sh(f"readlink {LIBCUDA}") == target and debian.listing("/etc/ld.so.conf.d") == settings
    assert debian.findings() == []
