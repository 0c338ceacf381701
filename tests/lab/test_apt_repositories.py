"""Real apt in a Debian 12 root, against a loopback repository with the layout, names and relations of NVIDIA's."""

import os
from contextlib import ExitStack

import pytest

from tests.support.compiling import shared_object
from tests.support.lab_systems import MODULES, bare_metal
from tests.support.machines.kernel_modules import module_file
from tests.support.repository import deb, publish
from tests.support.sandbox import Sandbox

LIB = "/usr/lib/x86_64-linux-gnu"
APT = "DEBIAN_FRONTEND=noninteractive apt-get -qq"
RTX_5090, GTX_1080_TI, H100 = "2b85", "1b06", "2330"
R570, R580, R590 = "570.211.01", "580.95.05", "590.48.01"
REPAIR = ("repair", "--yes", "--only", "driver.missing")


def parts(version, revision="1"):
    """Debian and NVIDIA give these the same names."""
    libraries = {f"{LIB}/libcuda.so.{version}": shared_object("libcuda.so.1", note=version).read_bytes()}
    full = f"{version}-{revision}"
    licence = "NVIDIA" if version.startswith("535") else "Dual MIT/GPL"  # the closed module, or the open one
    return [
        ("libcuda1", full, libraries),
        ("nvidia-kernel-dkms", full, {f"{MODULES}/nvidia.ko": module_file(version, licence)}),
        ("nvidia-driver", full, {}, f"Depends: libcuda1 (= {full}), nvidia-kernel-dkms (= {full})"),
    ]


def branch(version, *, suffix=True, pinning=True, fabric=""):
    """NVIDIA's metapackage accepts the parts of any later branch."""
    number = version[:3]
    name = f"nvidia-open-{number}" if suffix else "nvidia-open"
    packages = [*parts(version), (name, f"{version}-1", {}, f"Depends: nvidia-driver (>= {version})")]
    if pinning:
        pin = f"Package: nvidia-* libcuda1\nPin: version {number}*\nPin-Priority: 1000\n"
        files = {"/etc/apt/preferences.d/nvidia-driver-pin": pin}
        packages.append((f"nvidia-driver-pinning-{number}", f"{number}-1", files))
    if fabric:
        packages.append(("nvidia-fabricmanager", f"{fabric}-1", {}, f"Provides: nvidia-fabricmanager-{number}"))
    return packages


@pytest.fixture
def debian(tmp_path, lab_part, mirror):
    """Makes a machine whose apt has no source but the one that cudafix adds."""
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")

    def make(gpu, packages, installed=()):
        publish(mirror, tmp_path / "repository", packages)
        sandbox = stack.enter_context(Sandbox(tmp_path / "debian", lab_part("bookworm")))
        # The keyring package names NVIDIA. Should cudafix fail to rewrite that, apt still gets no further than here.
        (sandbox / "/etc/apt/apt.conf.d/proxy").write_text(f'Acquire::https::Proxy "{mirror.url}";\n')
        sandbox.sh(": >/etc/apt/sources.list; mkdir /tmp/debs")
        system = bare_metal(sandbox, gpu)
        system.sh(f"echo nvidia.ko: >{MODULES}/modules.dep")
        for package in installed:
            (sandbox / f"/tmp/debs/{package[0]}.deb").write_bytes(deb(tmp_path / "installed", *package)[1])
        if installed:
            system.sh("dpkg --install /tmp/debs/*.deb; ldconfig")
        return system

    with ExitStack() as stack:
        yield make


def state(system):
    return system.debs(), system.sandbox.listing("/etc/apt", "/usr/share/keyrings", "/var/lib/apt/lists")


def versions(system, *names):
    installed = {row.split()[1]: row.split()[2] for row in system.debs() if row.startswith("ii")}
    return [installed.get(name, "").partition("-")[0] for name in names]


def add_nvswitch(system):
    device = "/sys/bus/pci/devices/0000:05:00.0"
    system.sh(f"mkdir {device}; cd {device}; echo 0x10de >vendor; echo 0x22a3 >device; echo 0x068000 >class")


def test_a_branch_that_the_repository_lacks_stops_the_run_before_any_change(debian):
    system = debian(RTX_5090, branch(R590, suffix=False))
    before = state(system)
    stopped = system.cudafix(*REPAIR)
    assert stopped.status == 1
    assert f"has no nvidia-open-580 of driver 580. The nearest that it has: {R590}" in stopped.words
    assert state(system) == before
    assert system.cudafix("history", "--json").json["runs"] == []


@pytest.mark.parametrize("suffix", [True, False])
def test_the_branch_is_installed_under_the_name_that_it_has_and_an_upgrade_keeps_it(debian, suffix):
    system = debian(RTX_5090, [*branch(R580, suffix=suffix), *branch(R590, suffix=False)])
    before = system.debs()
    assert system.cudafix(*REPAIR).status == 0
    system.sh(f"{APT} full-upgrade")
    assert versions(system, "nvidia-open-580" if suffix else "nvidia-open", "libcuda1") == [R580, R580]
    assert system.cudafix("undo", "--yes").status == 0
    assert system.debs() == before


def test_a_metapackage_that_would_bring_a_later_branch_installs_no_driver(debian):
    pins_nothing = ("nvidia-driver-pinning-580", "580-1", {})
    system = debian(RTX_5090, [*branch(R580, pinning=False), pins_nothing, *branch(R590, suffix=False)])
    stopped = system.cudafix(*REPAIR)
    assert stopped.status == 1 and f"at {R590}, and the plan is for driver 580" in stopped.words
    assert versions(system, "libcuda1", "nvidia-open-580") == ["", ""]


def test_a_full_upgrade_after_installing_cuda_leaves_debians_driver_alone(debian):
    tools = [("nvidia-container-toolkit", "1.18.0-1", {})]
    system = debian(GTX_1080_TI, [*branch(R590, suffix=False), *tools], parts("535.261.03", "1deb12"))
    system.boot("nvidia", "535.261.03")
    before = system.debs(), system.sh("find /etc/apt | sort")
    assert system.cudafix("install", "cuda==12.4", "--yes").status == 0
    system.sh(f"{APT} full-upgrade")
    assert versions(system, "cuda-toolkit-12-4", "nvidia-driver", "libcuda1") == ["12.4.1", "535.261.03", "535.261.03"]
    assert "Inst nvidia-container-toolkit" in system.sh("apt-get --simulate install nvidia-container-toolkit")
    unguarded = system.sh("apt-get --simulate -o Dir::Etc::PreferencesParts=/nowhere full-upgrade")
    assert f"Inst libcuda1 [535.261.03-1deb12] ({R590}" in unguarded

    assert system.cudafix("undo", "--yes").status == 0
    assert (system.debs(), system.sh("find /etc/apt | sort")) == before


def hgx_on_570(debian, fabric):
    present = [*branch(R570, pinning=False, fabric=R570), ("cuda-compat-13-0", "580.65.06-1", {})]
    later = [("nvidia-fabricmanager", "580.105.08-1", {}), ("cuda-toolkit-13-0", "13.0.2-1", {})]
    system = debian(H100, [*present, *branch(R580, fabric=fabric), *later], present)
    add_nvswitch(system)
    system.boot("nvidia", R570)
    return system


def test_fabric_manager_and_the_compat_package_change_in_the_drivers_transaction(debian):
    system = hgx_on_570(debian, fabric=R580)
    assert system.cudafix("install", "cuda==13.0", "--yes").status == 3
    assert versions(system, "libcuda1", "nvidia-fabricmanager", "cuda-compat-13-0") == [R580, R580, ""]
    [transaction] = [text for text in system.sh("cat /var/log/apt/history.log").split("\n\n") if "libcuda1" in text]
    assert "nvidia-fabricmanager" in transaction and "Remove: cuda-compat-13-0" in transaction

    assert system.cudafix("undo", "--yes").status == 0
    assert versions(system, "libcuda1", "nvidia-fabricmanager", "cuda-compat-13-0") == [R570, R570, "580.65.06"]


def test_the_driver_stays_where_fabric_manager_cannot_follow_it(debian):
    system = hgx_on_570(debian, fabric="")
    before = state(system)
    stopped = system.cudafix("install", "cuda==13.0", "--yes")
    assert stopped.status == 1 and f"has no nvidia-fabricmanager of driver {R580}" in stopped.words
    assert state(system) == before


def test_from_debians_driver_to_nvidias_and_back_with_no_repository_for_debians(debian):
    system = debian(H100, [*branch(R580), *branch(R590, suffix=False)], parts("535.261.03", "1deb12"))
    system.boot("nvidia", "535.261.03")
    before = system.debs()
    changed = system.cudafix("install", "driver==580", "--yes")
    assert changed.status == 3 and versions(system, "libcuda1", "nvidia-open-580") == [R580, R580], changed.words
    undone = system.cudafix("undo", "--yes")
    assert undone.status == 0 and system.debs() == before, undone.words


def test_packages_that_leave_no_module_are_not_called_a_driver(debian):
    packages = [(name, version, {}, *more) for name, version, _, *more in branch(R580)]
    stopped = debian(RTX_5090, packages).cudafix("install", "driver==580", "--yes")
    assert stopped.status == 1 and "no kernel has a module of driver 580" in stopped.words


@pytest.mark.parametrize("is_pinned", [True, False])
def test_an_exported_script_installs_only_the_planned_branch(debian, is_pinned):
    pins_nothing = [] if is_pinned else [("nvidia-driver-pinning-580", "580-1", {})]
    system = debian(RTX_5090, [*branch(R580, pinning=is_pinned), *pins_nothing, *branch(R590, suffix=False)])
    script = system.cudafix("plan", "driver==580", "--format", "sh").out
    done = system.sandbox.beside("sh", "-c", script)
    if is_pinned:
        assert done.status == 0 and versions(system, "libcuda1") == [R580], done.words
    else:
        assert done.status == 1 and f"libcuda1 {R590}" in done.err and versions(system, "libcuda1") == [""], done.words


def test_an_exported_script_removes_debians_driver_only_once_nvidias_is_downloaded(debian, mirror):
    system = debian(H100, branch(R580), parts("535.261.03", "1deb12"))
    system.boot("nvidia", "535.261.03")
    script = system.cudafix("plan", "driver==580", "--format", "sh").out
    [address] = [address for address in mirror.files if "libcuda1" in address]
    package = mirror.files.pop(address)
    stopped = system.sandbox.beside("sh", "-c", script)
    assert "Failed to fetch" in stopped.err and versions(system, "libcuda1") == ["535.261.03"], stopped.words

    mirror.files[address] = package
    done = system.sandbox.beside("sh", "-c", script)
    assert done.status == 0 and versions(system, "libcuda1") == [R580], done.words


def test_a_repository_that_was_there_already_is_kept_off_debians_driver(debian):
    system = debian(GTX_1080_TI, branch(R590, suffix=False), parts("535.261.03", "1deb12"))
    system.boot("nvidia", "535.261.03")
    assert system.cudafix("install", "cuda==12.4", "--yes").status == 0
    system.sh(f"{APT} purge cuda-toolkit-12-4; rm /etc/apt/preferences.d/cudafix-keep-driver")
    assert "Inst libcuda1" in system.sh("apt-get --simulate full-upgrade")
    assert system.cudafix("install", "cuda==12.4", "--yes").status == 0
    assert "Inst libcuda1" not in system.sh("apt-get --simulate full-upgrade")
