"""Debian's real driver: its libraries, its nvidia-smi, and the module that DKMS built."""

import os
import shutil
import subprocess

import pytest

from cudafix.host.machine import Host
from cudafix.probes.hardware.module_files import read_module
from tests.support.commands import COMMAND
from tests.support.lab import built
from tests.support.sandbox import Sandbox

CURRENT = "usr/lib/x86_64-linux-gnu/nvidia/current"
DEVICE = "/sys/bus/pci/devices/0000:01:00.0"


class Debian(Sandbox):
    """A throwaway copy of one of the lab's systems, judged from outside with --root."""

    def mounted(self, *words):
        return self.beside(*COMMAND, *words, "--root", self.root)

    def findings(self):
        return [each for each in self.mounted("check", "--json").json["findings"] if each["severity"] != "info"]

    def faults(self):
        return [finding["id"] for finding in self.findings()]


def system(tmp_path, name):
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    return Debian(tmp_path / "sandbox", built(name))


@pytest.fixture
def driver_debian(tmp_path):
    """Booted into its own kernel with a T4, the module not yet loaded."""
    with system(tmp_path, "dkms") as box:
        box.kernel = box.sh("ls /lib/modules").strip()
        box.version = box.sh("ls /var/lib/dkms/nvidia-current").split()[0]
        box.which = f"-m nvidia-current -v {box.version} -k {box.kernel}"
        box.sh(f"echo {box.kernel} >/sys/release; mount --bind /sys/release /proc/sys/kernel/osrelease")
        box.add_gpu()
        yield box


def load(box, version):
    box.sh(f"mkdir -p /sys/module/nvidia; cd /sys/module/nvidia; echo {version} >version; echo live >initstate")


@pytest.mark.parametrize("branch", [470, 535, 550])
def test_the_cause_is_named_where_the_real_nvidia_smi_only_fails(sandbox, branch):
    files = built(f"driver-{branch}") / "files"
    [version] = [path.name.removeprefix("libcuda.so.") for path in (files / CURRENT).glob("libcuda.so.*.*")]
    variables = {"LD_LIBRARY_PATH": str(files / CURRENT)}
    sandbox.add_gpu()
    # Plain files, so that nothing here can reach a real card.
    sandbox.sh("rm -f /.dockerenv /run/.containerenv; cd /dev; touch nvidiactl nvidia0 nvidia-uvm; chmod 666 nvidia*")
    sandbox.sh("mount -t tmpfs none /proc/driver; mount -t tmpfs none /proc/1; mkdir /proc/driver/nvidia")

    def judge(loaded):
        load(sandbox, loaded)
        sandbox.sh(f"echo 'NVRM version: NVIDIA UNIX x86_64 Kernel Module  {loaded}  Thu' >/proc/driver/nvidia/version")
        return sandbox.cudafix(
            "check", "--json", "--only", "driver.*", "--ignore", "driver.too-old", variables=variables
        ).json

    [finding] = judge("525.147.05")["findings"]
    assert finding["id"] == "driver.version-mismatch" and version in finding["evidence"][0]
    smi = sandbox.run(files / "usr/lib/nvidia/current/nvidia-smi", variables=variables)
    assert "NVIDIA-SMI has failed" in smi.words
    report = judge(version)
    assert report["findings"] == []
    assert "driver.nvml" not in [skip["id"] for skip in report["skipped"]]  # the real library's answer was understood


@pytest.mark.skipif(not shutil.which("modinfo"), reason="needs kmod")
@pytest.mark.parametrize("pack", ["true", "xz -1", "zstd -q --rm", "gzip"])
def test_modules_are_read_as_modinfo_reads_them(driver_debian, tmp_path, pack):
    folder = f"/lib/modules/{driver_debian.kernel}"
    driver_debian.sh(
        f"cp {folder}/updates/dkms/*-modeset.ko {folder}/updates/dkms/*-drm.ko {folder}/kernel/fs/fuse/fuse.ko /srv; "
        "cd /srv; cp *-drm.ko own.ko"
    )
    make_key = "openssl req -new -x509 -nodes -subj '/CN=Lab key' -outform DER -out key.der -keyout key.pem"
    driver_debian.beside("sh", "-c", f"cd {driver_debian.root}/srv; {make_key}")
    driver_debian.sh("cd /srv; /usr/lib/linux-kbuild-*/scripts/sign-file sha256 key.pem key.der own.ko")
    signers = set()
    for source in (driver_debian / "/srv").glob("*.ko"):
        (copy := tmp_path / source.name).write_bytes(source.read_bytes())
        told = {
            field: subprocess.check_output(["modinfo", "-F", field, copy], text=True).strip()
            for field in ("version", "license", "signer")
        }
        subprocess.run([*pack.split(), copy], check=True)
        [packed] = tmp_path.glob(f"{source.name}*")
        found = read_module(Host(), str(packed))
        assert {
            "version": found.fields.get("version", ""),
            "license": found.fields["license"],
            "signer": found.signer,
        } == told
        signers.add(found.signer)
    assert {"", "Lab key"} < signers


def test_debians_own_settings_block_nothing(driver_debian):
    [finding] = driver_debian.findings()
    assert finding["id"] == "driver.not-loaded" and "says" not in str(finding["evidence"])
    load(driver_debian, driver_debian.version)
    assert driver_debian.faults() == []


def test_the_closed_module_is_told_by_its_small_companion(driver_debian):
    driver_debian.add_gpu("2342")  # Grace Hopper
    assert driver_debian.faults() == ["driver.open-module-required"]


def test_a_module_is_installed_by_dkms_and_taken_out_again(driver_debian):
    driver_debian.sh(f"dkms uninstall {driver_debian.which}")
    assert driver_debian.faults() == ["driver.module-not-built"]
    assert "failed" not in driver_debian.mounted("repair", "--yes").words
    assert "installed" in driver_debian.sh("dkms status") and driver_debian.faults() == ["driver.not-loaded"]
    driver_debian.sh(f"dkms install {driver_debian.which}")  # as when the headers' own hook has built it a step earlier
    assert driver_debian.mounted("undo", "--yes").status == 0
    assert driver_debian.sh("dkms status").strip().endswith("built") and driver_debian.faults() == [
        "driver.module-not-built"
    ]


def test_a_build_that_really_failed_is_quoted(driver_debian):
    driver_debian.sh(f"dkms uninstall {driver_debian.which}; dkms unbuild {driver_debian.which}")
    driver_debian.sh(
        r"cd /usr/src/nvidia-current-*; echo 'int a = b;' >nv.c; printf 'modules:\n\tgcc-12 -c nv.c\n' >Makefile"
    )
    assert driver_debian.run("sh", "-c", f"dkms build {driver_debian.which}").status != 0
    [finding] = driver_debian.findings()
    assert "nv.c:1:9: error:" in str(finding["evidence"])


def test_the_blacklist_reaches_the_real_initramfs_and_leaves_it_on_undo(driver_debian):
    driver_debian.sh(f"rm /etc/modprobe.d/*nouveau*; ln -s ../../drivers/nouveau {DEVICE}/driver")
    contents = f"lsinitramfs /boot/initrd.img-{driver_debian.kernel}"
    assert driver_debian.mounted("repair", "--yes").status == 3
    assert "cudafix-blacklist-nouveau.conf" in driver_debian.sh(contents)
    assert "blacklist nouveau" in driver_debian.sh(f"modprobe -S {driver_debian.kernel} --showconfig")
    assert [step["title"] for step in driver_debian.mounted("plan", "--json").json["steps"]] == ["Reboot"]
    assert driver_debian.mounted("undo", "--yes").status == 0
    assert "cudafix" not in driver_debian.sh(contents)


def test_debian_without_libcuda1(driver_debian):
    load(driver_debian, driver_debian.version)
    driver_debian.sh("dpkg --purge --force-depends libcuda1")
    assert driver_debian.faults() == ["library.missing"]
    assert driver_debian.mounted("plan", "--json").json["steps"][0]["commands"][0][-1] == "libcuda1"


def test_apt_honours_the_pin_and_can_install_the_planned_driver(tmp_path):
    with system(tmp_path, "bookworm") as box:
        box.add_gpu("102d")  # a K80, whose last branch is 470
        pin, install, _ = box.mounted("plan", "--json").json["steps"]
        for command in pin["commands"]:
            assert box.beside(*command).status == 0
        assert "Candidate: (none)" in box.sh("apt-cache policy libcuda1")
        assert "Inst libnvidia-tesla-470-cuda1" in box.beside(*install["commands"][0], "--simulate").out


def test_apt_works_again_once_the_second_entry_is_disabled(tmp_path):
    """apt-cache reads the sources and contacts none."""
    entry = "https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/ /"
    keyring = "/usr/share/keyrings/cuda-archive-keyring.gpg"
    with system(tmp_path, "bookworm") as box:
        box.sh(f"touch {keyring}; cd /etc/apt/sources.list.d; echo 'deb {entry}' >c.list")
        box.sh(f"echo 'deb [signed-by={keyring}] {entry}' >/etc/apt/sources.list.d/b.list")
        assert "Conflicting values" in box.run("apt-cache", "policy", "bash").err
        assert box.mounted("repair", "--yes").status == 0
        assert box.run("apt-cache", "policy", "bash").status == 0
