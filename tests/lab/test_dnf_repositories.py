"""Real dnf, against a signed loopback repository with the layout, names and relations of NVIDIA's."""

import shutil
import subprocess

import pytest

from cudafix.actions.nvidia import NVIDIA, HoldBranch
from cudafix.actions.packages import SystemPackages
from cudafix.actions.plan import Step
from cudafix.exports.script import shell_script
from tests.support.lab_systems import KERNEL, MODULES, STREAM, bare_metal, build_rpm

R570, R580, R610 = "570.86.15", "580.65.06", "610.57.04"
T4, GTX_1080_TI = "1eb8", "1b06"
REPAIR = ("repair", "--yes", "--only", "driver.missing")


def gpg(folder, *words):
    command = ["gpg", "--homedir", folder, "--batch", "--passphrase", "", *words]
    return subprocess.run(command, check=True, capture_output=True).stdout


@pytest.fixture(scope="module")
def rpms(tmp_path_factory):
    """A folder of signed packages, with their key."""
    if not all(map(shutil.which, ("dnf", "rpmbuild", "rpmsign", "createrepo_c"))):
        pytest.skip("needs dnf, rpm and createrepo-c")
    folder, keys = tmp_path_factory.mktemp("rpms"), tmp_path_factory.mktemp("gpg")
    for version in (R570, R580, R610):
        build_rpm(folder, "nvidia-driver-cuda-libs", version, libraries=("libcuda", "libnvidia-ml"))
        build_rpm(folder, "nvidia-open", version, f"Requires: nvidia-driver-cuda-libs = {version}", module=True)
    build_rpm(folder, "cuda-drivers", R580, f"Requires: nvidia-driver-cuda-libs = {R580}", module=True)
    build_rpm(folder, "cuda-drivers", R610, f"Requires: nvidia-driver-cuda-libs = {R610}", module=True)
    build_rpm(folder, "nvidia-fabric-manager", R570)
    for version in (R580, "580.105.08"):
        build_rpm(folder, "nvidia-fabricmanager", version, "Obsoletes: nvidia-fabric-manager < 580")
    for version in (R570, R610):  # RPM Fusion has a package of this name too
        build_rpm(folder, "nvidia-modprobe", version)
    build_rpm(folder, "xorg-x11-drv-nvidia-cuda-libs", R570, libraries=("libcuda", "libnvidia-ml"))
    build_rpm(folder, "akmod-nvidia", R570, module=True)
    for name in ("cuda-toolkit-12-8", "cuda-toolkit-13-0", "epel-release", "python3-dnf-plugin-versionlock"):
        build_rpm(folder, name, "1")
    build_rpm(folder, "kernel-devel", "6.1.0", f"Provides: kernel-devel-{KERNEL}")
    built = folder / "RPMS/x86_64"
    gpg(keys, "--quick-generate-key", "tests", "rsa2048", "sign")
    macros = [
        "--define",
        "_gpg_name tests",
        "--define",
        f"_gpg_path {keys}",
        "--define",
        f"__gpg {shutil.which('gpg')}",
    ]
    subprocess.run(["rpmsign", *macros, "--addsign", *built.glob("*.rpm")], check=True, capture_output=True)
    (built / "key.pub").write_bytes(gpg(keys, "--export", "--armor"))
    subprocess.run(["gpgconf", "--homedir", keys, "--kill", "gpg-agent"], check=True)
    return built


@pytest.fixture
def rocky(sandbox, rpms, mirror, tmp_path):
    """Makes a Rocky Linux without NVIDIA's repository, whose copy on the mirror has these branches."""

    def make(release, gpu, branches, installed=()):
        served, location = tmp_path / "served", f"/compute/cuda/repos/rhel{release}/x86_64"
        lacking = [f"*-{version[:3]}.*" for version in (R570, R580, R610) if version not in branches]
        shutil.copytree(rpms, served, ignore=shutil.ignore_patterns("xorg-*", "akmod-*", *lacking))
        if release == 9:
            (served / "modules.yaml").write_text("".join(STREAM.format(version) for version in branches))
        subprocess.run(["createrepo_c", "--quiet", served], check=True)
        (served / f"cuda-rhel{release}.repo").write_text(
            f"[cuda-rhel{release}-x86_64]\nname=cuda\nbaseurl={NVIDIA}{location}\nenabled=1\n"
            f"gpgcheck=1\ngpgkey={NVIDIA}{location}/key.pub\n"
        )
        for file in served.rglob("*.*"):
            mirror.files[f"{location}/{file.relative_to(served)}"] = file.read_bytes()
        sandbox.sh(f"""
            printf 'ID=rocky\nVERSION_ID={release}.1\n' >/etc/os-release; rm /var/lib/dpkg/status
            echo /usr/lib64 >/etc/ld.so.conf.d/lib64.conf
            mkdir -p /etc/rpm /etc/yum.repos.d /etc/dnf/vars /tmp/rpms; echo {release} >/etc/dnf/vars/releasever
            printf '[main]\nproxy={mirror.url}\n' >/etc/dnf/dnf.conf  # so that dnf reaches no other server
            echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros; rpm --initdb
        """)
        system = bare_metal(sandbox, gpu)
        system.sh(f"echo extra/nvidia.ko: >{MODULES}/modules.dep")
        for name in installed:
            shutil.copy(rpms / f"{name}-{R570}-1.x86_64.rpm", sandbox / "/tmp/rpms")
        if installed:
            system.sh("rpm --install /tmp/rpms/*.rpm")
            system.boot("nvidia", R570)
        return system

    return make


def packages(system):
    return [name.removesuffix("-1.x86_64") for name in system.rpms() if not name.startswith("gpg-pubkey")]


def state(system):
    return system.rpms(), system.sandbox.listing("/etc/yum.repos.d", "/etc/dnf")


@pytest.mark.parametrize(("release", "gpu", "name"), [(9, T4, "nvidia-open"), (10, GTX_1080_TI, "cuda-drivers")])
def test_a_branch_that_the_repository_lacks_stops_the_run_before_any_change(rocky, release, gpu, name):
    system = rocky(release, gpu, [R610])
    before = state(system)
    stopped = system.cudafix(*REPAIR)
    assert stopped.status == 1 and f"dnf has no {name} of driver 580" in stopped.words and R610 in stopped.words
    assert ("supports every GPU" in stopped.words) == (gpu == GTX_1080_TI)
    assert state(system) == before


def test_a_full_upgrade_after_installing_cuda_leaves_rpm_fusions_driver_alone(rocky):
    driver = ["akmod-nvidia", "nvidia-modprobe", "xorg-x11-drv-nvidia-cuda-libs"]
    system = rocky(9, T4, [R580, R610], driver)
    before = packages(system)
    system.cudafix("install", "cuda==12.8", "--yes")
    system.sh("dnf -qy upgrade; dnf -qy distro-sync")
    assert packages(system) == sorted([*before, "cuda-toolkit-12-8-1"])
    unguarded = system.sandbox.run("dnf", "--assumeno", "--disableexcludes=all", "upgrade")
    assert f"nvidia-modprobe x86_64 {R610}" in unguarded.words

    assert system.cudafix("undo", "--yes").status == 0
    assert packages(system) == before and system.sh("ls /etc/yum.repos.d") == ""


def test_fabric_manager_changes_its_name_and_version_with_the_driver(rocky):
    system = rocky(9, T4, [R570, R580, R610], ["nvidia-open", "nvidia-driver-cuda-libs", "nvidia-fabric-manager"])
    assert system.cudafix("install", "cuda==13.0", "--yes").status == 3
    assert [name for name in packages(system) if "nvidia" in name] == [
        f"{name}-{R580}" for name in ("nvidia-driver-cuda-libs", "nvidia-fabricmanager", "nvidia-open")
    ]


def add_repository(system, mirror, release=10):
    address = f"{mirror.url}/compute/cuda/repos/rhel{release}/x86_64"
    system.sh(f"printf '[cuda]\nname=cuda\nbaseurl={address}\ngpgcheck=0\n' >/etc/yum.repos.d/cuda.repo")


@pytest.fixture
def version_lock(sandbox):
    """dnf's real plugin."""
    sandbox.sh("apt-get install -qy --no-install-recommends dnf-plugins-core >/dev/null; mkdir -p /etc/dnf/plugins")
    settings = "[main]\nenabled=1\nlocklist=/etc/dnf/plugins/versionlock.list\n"
    (sandbox / "/etc/dnf/plugins/versionlock.conf").write_text(settings)
    (sandbox / "/etc/dnf/plugins/versionlock.list").write_text("")


def test_the_version_lock_holds_the_metapackage_too(version_lock, rocky, mirror):
    system = rocky(10, GTX_1080_TI, [R580, R610])
    add_repository(system, mirror)
    for command in [*HoldBranch(580).commands("/"), SystemPackages("install", ("cuda-drivers",), "dnf").command()]:
        done = system.sandbox.run(*command)
        assert done.status == 0, done.words
    system.sh("dnf -qy upgrade")
    assert packages(system) == [f"cuda-drivers-{R580}", f"nvidia-driver-cuda-libs-{R580}"]


def test_the_printed_commands_fill_a_folder_for_an_offline_install(rocky, mirror):
    system = rocky(10, T4, [R580])
    add_repository(system, mirror)
    for command in SystemPackages("install", ("nvidia-open",), "dnf").download_commands("/media/usb"):
        done = system.sandbox.run(*command)
        assert done.status == 0, done.words
    assert system.sh("ls /media/usb").split() == [
        f"nvidia-driver-cuda-libs-{R580}-1.x86_64.rpm",
        f"nvidia-open-{R580}-1.x86_64.rpm",
        "repodata",
    ]
    assert packages(system) == []


@pytest.mark.parametrize("branches", [[R610], [R580, R610]])
def test_an_exported_script_installs_only_the_planned_branch(version_lock, rocky, branches):
    system = rocky(10, GTX_1080_TI, branches)
    script = system.cudafix("plan", "driver==580", "--format", "sh").out
    done = system.sandbox.beside("sh", "-c", script)
    drivers = [name for name in packages(system) if name.startswith("cuda-drivers")]
    if R580 in branches:
        assert (done.status, drivers) == (0, [f"cuda-drivers-{R580}"]), done.words
    else:
        assert (done.status, drivers) == (1, []) and "do not offer cuda-drivers of driver 580" in done.err, done.words


def test_a_repository_that_was_there_already_is_kept_off_rpm_fusions_driver(rocky, mirror):
    system = rocky(9, T4, [R580, R610], ["akmod-nvidia", "nvidia-modprobe", "xorg-x11-drv-nvidia-cuda-libs"])
    add_repository(system, mirror, release=9)
    system.sh("echo 'excludepkgs = nsight*' >>/etc/yum.repos.d/cuda.repo")
    assert "nvidia-modprobe" in system.sandbox.run("dnf", "--assumeno", "upgrade").words
    system.cudafix("install", "cuda==12.8", "--yes")
    assert system.sh("grep -c 'nvidia-modprobe.*nsight' /etc/yum.repos.d/cuda.repo").strip() == "1"
    system.sh("dnf -qy upgrade")
    assert f"nvidia-modprobe-{R570}" in packages(system)


def test_an_exported_script_downloads_the_new_driver_before_it_removes_the_former(rocky, mirror):
    former = ("akmod-nvidia", "xorg-x11-drv-nvidia-cuda-libs")
    system = rocky(10, T4, [R580], former)
    add_repository(system, mirror)
    actions = [
        SystemPackages("remove", former, "dnf"),
        SystemPackages("install", ("nvidia-open",), "dnf", driver="580"),
    ]
    steps = [Step(title="Step", reason="", action=action, privilege="root") for action in actions]
    done = system.sandbox.beside("sh", "-c", shell_script(steps, str(system.sandbox.root)))
    assert done.status == 0 and packages(system) == [f"nvidia-driver-cuda-libs-{R580}", f"nvidia-open-{R580}"], (
        done.words
    )
    assert "Already downloaded" in done.out.partition("Removed:")[2], done.out
