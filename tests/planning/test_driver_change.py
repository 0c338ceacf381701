"""`install driver`: a move to a named branch, or from a runfile to packages."""

import pytest

from tests.support.commands import cudafix
from tests.support.machines.gpus import A100, GTX_1080_TI, T4
from tests.support.machines.linux import KERNEL

OLD = "535.183.01"
CLOUD = "6.1.0-40-cloud-amd64"


@pytest.fixture
def on_535(booted_machine):
    return booted_machine.gpus(T4).install_driver(OLD).load_driver(OLD)


def debian(machine):
    machine.write("/etc/os-release", 'ID=debian\nVERSION_ID="12"\n')
    machine.remove(f"/boot/vmlinuz-{KERNEL}")
    machine.write("/proc/sys/kernel/osrelease", f"{CLOUD}\n")
    machine.kernel(CLOUD)
    machine.deb("linux-image-cloud-amd64", "6.1")
    return machine


def plan(machine, *words):
    return machine.run("plan", *words, "--json").json


@pytest.mark.parametrize(
    "words", ["driver==580", "driver=580", "driver 580", "nvidia-driver-580", "driver==R580", "driver>=570,<590"]
)
def test_a_branch_is_named_as_people_write_it(on_535, words):
    assert on_535.commands(*words.split()) == ["apt-get install --yes nvidia-driver-580-open"]


@pytest.mark.parametrize(("spec", "hint"), [("driver==580.95.05", "driver==580,"), ("driver==new", "driver==580 ")])
def test_what_is_no_branch_is_refused(on_535, spec, hint):
    result = on_535.run("plan", spec)
    assert result.status == 2 and hint in result.words


@pytest.mark.parametrize("spec", ["driver", "driver==535", "driver>=470"])
def test_a_driver_that_will_do_stays(on_535, spec):
    assert on_535.steps(spec) == []


@pytest.mark.parametrize(("spec", "cause"), [("driver==590", "GTX 1080 Ti"), ("driver==581", "no branch")])
def test_a_branch_that_cannot_work_is_refused_for_one_that_can(booted_machine, spec, cause):
    [conflict] = plan(booted_machine.gpus(GTX_1080_TI).install_driver(OLD), spec)["conflicts"]
    assert cause in conflict and "driver==580" in conflict


def test_a_container_cannot_change_its_driver(on_535):
    on_535.write("/.dockerenv", "")
    assert "host's" in plan(on_535, "driver==580")["conflicts"][0]


def test_a_running_job_holds_the_change(on_535):
    on_535.job(4021, "python3")
    assert all(step["manual"] for step in on_535.steps("driver==580"))


def test_only_the_reboot_is_left_afterwards(booted_machine):
    booted_machine.gpus(T4).install_driver("580.95.05").load_driver(OLD)
    assert [step["title"] for step in booted_machine.steps("driver==580")] == ["Reboot"]


def test_the_rest_of_a_request_is_chosen_for_the_new_driver(on_535):
    made = plan(on_535, "driver==580", "cuda")
    assert made["stack"]["driver"] == "580" and made["stack"]["cuda"].startswith("13.")
    assert "stays" not in str(made["notes"]) and made["steps"][-1]["title"] == "Reboot"


def test_going_down_warns_of_the_framework_that_it_strands(on_535):
    on_535.venv()
    on_535.torch()
    assert "will lose the GPU" in str(plan(on_535, "driver==470")["notes"])


def test_a_described_machine():
    made = cudafix("plan", "driver==580", "--gpu", "A100", "--os", "rhel9", "--json").json
    assert "nvidia-driver:580-open" in str(made["steps"])


def test_a_runfile_goes_after_its_files_are_kept_and_just_before_the_packages(booted_machine):
    booted_machine.gpus(T4).load_driver(OLD).driver_libraries(OLD)
    booted_machine.module(OLD)
    booted_machine.write("/usr/bin/nvidia-uninstall", "")
    *_, tar, _, uninstall, install = booted_machine.commands("driver==535")
    assert tar.startswith("tar --create") and f"/lib/modules/{KERNEL}/updates/dkms/nvidia-uvm.ko" in tar
    assert uninstall.startswith("/usr/bin/nvidia-uninstall --silent") and install.endswith("nvidia-driver-535")
    booted_machine.deb("nvidia-utils-535", f"{OLD}-1")
    assert "cudafix repair" in plan(booted_machine, "driver==535")["conflicts"][0]


def test_the_distributions_driver_goes_just_before_nvidias_comes(on_535):
    on_535.deb("nvidia-prime", "0.8.17")
    *_, removal, install = on_535.commands("driver==595")
    assert removal == "apt-get remove --yes nvidia-driver-535 nvidia-dkms-535 libnvidia-compute-535"
    assert install.endswith("nvidia-open")


def test_debians_former_branch_goes_only_after_the_new_one_is_in(booted_machine):
    machine = debian(booted_machine).gpus(T4).load_driver("470.256.02")
    machine.driver_libraries("470.256.02")
    old = ["nvidia-tesla-470-kernel-dkms", "libnvidia-tesla-470-cuda1"]
    for name in old:
        machine.deb(name, "470.256.02-1")
    headers, install, removal = machine.commands("driver==535")
    assert headers.endswith(f"linux-headers-{CLOUD} linux-headers-cloud-amd64")
    assert "--no-install-recommends nvidia-kernel-dkms" in install
    assert "nvidia-driver" not in install and "headers" not in install
    assert removal.split()[3:] == old


@pytest.mark.parametrize(
    ("paths", "packages"),
    [
        (["/usr/sbin/sshd"], "nvidia-headless-580-open nvidia-utils-580"),
        (["/usr/sbin/sshd", "/usr/share/wayland-sessions/ubuntu.desktop"], "nvidia-driver-580-open"),
        ([], "nvidia-driver-580-open"),
    ],
)
def test_only_an_evident_server_gets_the_headless_packages(booted_machine, paths, packages):
    for path in paths:
        booted_machine.write(path, "")
    assert booted_machine.gpus(T4).commands("driver")[-1] == f"apt-get install --yes {packages}"


def test_a_server_keeps_the_parts_that_it_has(on_535):
    on_535.write("/usr/sbin/sshd", "")
    assert on_535.commands("driver==580")[-1].endswith("nvidia-driver-580-open")
    status = on_535 / "/var/lib/dpkg/status"
    status.write_text(status.read_text().replace("nvidia-driver-535", "libnvidia-encode-535"))
    assert on_535.commands("driver==580")[-1].endswith("headless-580-open nvidia-utils-580 libnvidia-encode-580")


def test_a_fresh_server_with_nvswitches_gets_the_line_that_fabric_manager_follows(booted_machine):
    booted_machine.gpus(A100, A100).pci_device("10de", "1af1", "068000")
    names = booted_machine.commands()[-1].split()[3:]
    assert names == ["nvidia-headless-580-server-open", "nvidia-utils-580-server", "nvidia-fabricmanager-580"]


@pytest.mark.parametrize("has_keyring", [False, True])
def test_under_secure_boot_a_toolkit_comes_with_ubuntus_signed_modules(booted_machine, has_keyring):
    booted_machine.gpus(T4).secure_boot()
    booted_machine.deb("linux-image-virtual", "6.8.0")
    if has_keyring:
        booted_machine.deb("cuda-keyring", "1.1-1")
    commands = "\n".join(booted_machine.commands("cuda"))
    assert "linux-modules-nvidia-580-open-generic " in commands and "mokutil" not in commands
    assert commands.index("cudafix-keep-driver") < commands.index("linux-modules" if has_keyring else "cuda-keyring")


@pytest.mark.parametrize("specs", [(), ("driver",), ("cuda==12.4",)])
def test_under_secure_boot_a_module_that_dkms_builds_ends_in_enrolling_its_key(booted_machine, specs):
    debian(booted_machine).gpus(T4).secure_boot()
    *before, last = booted_machine.steps(*specs)
    assert last["commands"][0][-3:] == ["mokutil", "--import", "/var/lib/dkms/mok.pub"]
    assert not any(step["manual"] for step in before)


def test_headers_that_are_there_are_made_to_follow_the_next_kernel(on_535):
    on_535.deb("linux-image-generic", "6.8.0")
    assert on_535.commands("driver==580")[0].endswith("--yes linux-headers-generic")
    on_535.deb("linux-headers-generic", "6.8.0")
    assert len(on_535.commands("driver==580")) == 1


@pytest.mark.parametrize(("version", "package"), [("6.1.150", "kernel"), ("6.12.55", "kernel6.12")])
def test_amazon_linux_names_a_kernels_packages_by_its_series(booted_machine, version, package):
    release = f"{version}-74.119.amzn2023.x86_64"
    booted_machine.remove("/var/lib/dpkg/status")
    booted_machine.remove(f"/boot/vmlinuz-{KERNEL}")
    booted_machine.write("/etc/os-release", 'ID=amzn\nID_LIKE=fedora\nVERSION_ID="2023"\n')
    booted_machine.write("/proc/sys/kernel/osrelease", f"{release}\n")
    booted_machine.write("/usr/bin/cloud-init", "")
    booted_machine.gpus(T4).kernel(release)
    *_, headers, extra, driver = booted_machine.commands()
    assert headers.endswith(f" {package}-devel-{release}") and extra.endswith(f" {package}-modules-extra-{release}")
    assert driver.endswith("nvidia-driver-cuda kmod-nvidia-open-dkms")


def test_arch_gets_the_headers_of_each_kernel_that_it_has(booted_machine):
    booted_machine.remove("/var/lib/dpkg/status")
    booted_machine.write("/etc/os-release", "ID=arch\n")
    booted_machine.gpus(T4).kernel("6.12.50-1-lts")
    booted_machine.write(f"/lib/modules/{KERNEL}/pkgbase", "linux-zen\n")
    booted_machine.write("/lib/modules/6.12.50-1-lts/pkgbase", "linux-lts\n")
    names = booted_machine.steps()[0]["commands"][0]
    assert [name for name in names if name.endswith("-headers")] == ["linux-zen-headers", "linux-lts-headers"]


def test_a_vgpu_guest_keeps_its_providers_driver(on_535):
    on_535.write("/proc/cpuinfo", "flags\t\t: fpu hypervisor\n")
    on_535.write("/usr/bin/nvidia-gridd", "")
    assert "GRID" in plan(on_535, "driver==580")["conflicts"][0]


def test_on_windows_the_change_is_left_to_nvidias_installer(gpu_windows):
    [step] = gpu_windows.steps("driver==595")
    assert step["manual"] and "R595" in step["reason"]
    assert gpu_windows.steps("driver") == []


def test_a_server_that_had_a_runfile_keeps_its_libraries_and_gains_no_xorg(booted_machine):
    booted_machine.gpus(T4).load_driver(OLD).driver_libraries(OLD)
    for path in ("/usr/bin/nvidia-uninstall", "/usr/sbin/sshd"):
        booted_machine.write(path, "")
    names = set(booted_machine.commands("driver==580")[-1].split())
    assert {"nvidia-headless-580-open", "libnvidia-encode-580", "libnvidia-gl-580"} <= names
    assert "nvidia-driver-580-open" not in names
