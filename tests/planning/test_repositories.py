"""What the plans ask of NVIDIA's repository, and how they keep it off a driver from elsewhere."""

import pytest

from cudafix.model.driver_packages import is_core, spellings
from cudafix.planning.driver_guard import APT_GUARD
from cudafix.planning.sources import sections_of
from tests.support.commands import cudafix
from tests.support.machines.gpus import A100, GTX_1080_TI, T4

R535, R580 = "535.183.01", "580.95.05"
B200 = "2901"


def as_system(machine, name, release):
    machine.write("/etc/os-release", f'ID={name}\nVERSION_ID="{release}"\n')
    return machine


def with_nvswitch(machine):
    machine.pci_device("10de", "1af1", "068000")
    return machine


@pytest.mark.parametrize(
    ("system", "hold"),
    [(("debian", 13), "pinning-595"), (("ubuntu", "26.04"), "pinning-595"), (("fedora", 44), "*nvidia*61")],
)
def test_a_repository_is_asked_for_no_branch_before_its_first(booted_machine, system, hold):
    as_system(booted_machine, *system).gpus("2b85").deb("cuda-keyring", "1.1-1")
    commands = booted_machine.commands()
    assert any(hold in command for command in commands) and "580" not in str(commands)


def test_pascal_on_fedora_is_sent_to_rpm_fusion(booted_machine):
    as_system(booted_machine, "fedora", 44).gpus(GTX_1080_TI)
    assert booted_machine.commands() == [] and "akmod-nvidia-580xx" in str(booted_machine.steps())


def test_pascal_on_debian_13_takes_debians_driver_though_nvidias_repository_is_there(booted_machine):
    as_system(booted_machine, "debian", 13).gpus(GTX_1080_TI).deb("cuda-keyring", "1.1-1")
    assert "nvidia-driver libcuda1" in booted_machine.commands()[-1]


@pytest.mark.parametrize(
    ("system", "is_packaged"), [("ubuntu20.04", False), ("debian13", False), ("fedora44", False), ("ubuntu24.04", True)]
)
def test_cudnn_comes_as_an_archive_where_the_repository_lacks_it(system, is_packaged):
    shown = cudafix("plan", "cuda", "cudnn", "--os", system, "--gpu", "H100", "--driver", "615.71.09").out
    assert ("libcudnn9" in shown, "/cudnn/redist/" in shown) == (is_packaged, not is_packaged)


def test_what_must_match_the_driver_is_in_its_transaction(booted_machine):
    with_nvswitch(booted_machine.gpus(A100, A100).install_driver(R535).load_driver(R535))
    for name in ("nvidia-fabricmanager-535", "libnvidia-nscq-535", "cuda-compat-12-8", "cuda-compat-13-1"):
        booted_machine.deb(name, f"{R535}-1")
    [action] = driver_actions(booted_machine, "cuda==13.0")
    assert {"nvidia-fabricmanager-580", "libnvidia-nscq-580", "cuda-compat-12-8-"} < set(action.names)
    assert any("580-server" in name for name in action.names)
    assert {"nvidia-fabricmanager-535", "cuda-compat-12-8"} < set(action.may_remove)
    assert "cuda-compat-13-1" not in str(action)


def driver_actions(machine, *specs):
    return [step.action for step in machine.plan(specs=specs).steps if getattr(step.action, "driver", "")]


def test_debian_has_no_fabric_manager_so_a_new_server_takes_nvidias_driver(booted_machine):
    with_nvswitch(as_system(booted_machine, "debian", 12).gpus(A100, A100))
    [action] = driver_actions(booted_machine)
    assert action.from_nvidia and action.names[-1] == "nvidia-fabricmanager"


def test_a_new_blackwell_server_gets_nvlsm_and_its_repository(booted_machine):
    booted_machine.gpus(*[B200] * 8).write("/sys/class/infiniband/mlx5_0/device/vpd", "SMDL=SW_MNG")
    commands = booted_machine.commands()
    assert "cuda-keyring" in str(commands) and APT_GUARD in str(commands)
    assert commands[-1].endswith("nvidia-fabricmanager-580 nvlsm infiniband-diags")


def test_blackwells_fabric_manager_is_repaired_with_nvlsm_and_its_module(booted_machine):
    booted_machine.gpus(*[B200] * 8).install_driver(R580, licence="Dual MIT/GPL")
    booted_machine.load_driver(R580, kind="Open Kernel Module for x86_64")
    booted_machine.write("/sys/class/infiniband/mlx5_0/device/vpd", "SMDL=SW_MNG")
    booted_machine.deb("nvidia-open-580", f"{R580}-1")
    commands = booted_machine.commands()
    assert f"apt-get install --yes nvidia-fabricmanager={R580}-* nvlsm infiniband-diags" in commands
    assert commands[-2:] == ["modprobe ib_umad", "systemctl enable --now nvidia-fabricmanager"]


def test_a_fabric_manager_that_an_upgrade_left_behind_is_found_before_the_reboot(booted_machine):
    with_nvswitch(booted_machine.gpus(A100, A100).install_driver(R580).load_driver(R535))
    booted_machine.deb("nvidia-fabricmanager-535", f"{R535}-1")
    assert "driver.fabric-manager" in booted_machine.fault_ids()
    [action] = driver_actions(booted_machine)
    assert action.names == (f"nvidia-fabricmanager-580={R580}-*",) and "nvidia-fabricmanager-535" in action.may_remove
    assert "systemctl enable" not in str(booted_machine.commands())


def test_the_guard_comes_before_the_repository_and_only_beside_a_driver(booted_machine):
    booted_machine.gpus(T4).install_driver(R580).load_driver(R580)
    guard, repository, _toolkit = booted_machine.steps("cuda==13.0")
    assert APT_GUARD in str(guard) and "cuda-keyring" in str(repository)
    assert APT_GUARD not in str(booted_machine.wsl().steps("cuda==13.0"))


def test_the_guard_is_lifted_once_the_driver_is_to_come_from_nvidia(booted_machine):
    as_system(booted_machine, "debian", 12).gpus(T4).install_driver(R535).load_driver(R535)
    guard = booted_machine.plan(specs=("cuda==12.4",)).steps[0].action
    booted_machine.write(guard.path, guard.text)
    edits = [step.action for step in booted_machine.plan(specs=("cuda==13.0",)).steps if step.action.replaces()]
    assert [(edit.path, "Pin" in edit.text) for edit in edits] == [(APT_GUARD, False)]


def test_an_image_based_fedora_is_given_no_dnf_command(booted_machine):
    as_system(booted_machine, "fedora", 44).gpus(T4).write("/run/ostree-booted", "")
    assert booted_machine.commands() == [] and "rpm-ostree" in str(booted_machine.steps())
    booted_machine.install_driver("615.71.09", licence="Dual MIT/GPL").load_driver("615.71.09")
    assert booted_machine.actions(specs=("cuda==13.4",))[0] == "UnpackArchives"


def test_the_names_that_a_package_has_had():
    assert spellings("nvidia-open-580", 580) == ["nvidia-open-580", "nvidia-open"]
    assert spellings("nvidia-driver-580-open", 580) == ["nvidia-driver-580-open"]
    for name in (f"nvidia-fabricmanager={R580}-*", f"nvidia-fabricmanager-{R580}"):
        names = spellings(name, 580)
        assert names[0] == "nvidia-fabricmanager" and {"nvidia-fabricmanager-580", "nvidia-fabric-manager"} < set(names)


def test_tools_that_serve_several_branches_do_not_tell_the_drivers_version():
    assert all(map(is_core, ("libcuda1:i386", "nvidia-tesla-470-driver", "kmod-nvidia-open-dkms", "nvidia-open")))
    assert not any(map(is_core, ("nvidia-settings", "nvidia-modprobe", "nvidia-driver-pinning-580")))


def test_the_repository_waits_with_a_driver_that_a_job_holds_back(booted_machine):
    as_system(booted_machine, "debian", 12).gpus(T4).install_driver(R535).load_driver(R535)
    booted_machine.job(4021, "python3")
    steps = booted_machine.steps("driver==580")
    assert "cuda-keyring" in str(steps[0]) and all(step["manual"] for step in steps)
    assert not booted_machine.steps("driver==580", "--allow-disruption")[0]["manual"]


@pytest.mark.parametrize(
    ("system", "guard"), [("ubuntu22.04", APT_GUARD), ("rocky9", "excludepkgs"), ("sles15", "--priority 100")]
)
def test_a_described_machines_driver_is_guarded_too(system, guard):
    words = ("plan", "cuda==12.4", "--os", system, "--gpu", "T4", "--driver", "550.54.15", "--format")
    assert guard in cudafix(*words, "sh").out


def test_an_image_has_no_driver_to_guard():
    words = ("plan", "cuda==12.4", "--os", "ubuntu22.04", "--gpu", "T4", "--driver", "550.54.15")
    image = cudafix(*words, "--format", "dockerfile").out
    assert "FROM" in image and APT_GUARD not in image


@pytest.mark.parametrize(
    ("revision", "beside", "is_guarded"),
    [
        ("0ubuntu0.24.04.1", "", True),
        ("0ubuntu1", "linux-modules-nvidia-580-generic", True),
        ("1", "nvidia-alternative", True),
        ("0ubuntu1", "", False),
        ("1", "", False),
        ("0ubuntu0.24.04.1", "cuda-drivers-580", False),
        ("0ubuntu0.24.04.1", "cuda-drivers-fabricmanager-580", True),
    ],
)
def test_a_repository_that_is_there_is_kept_off_another_sources_driver(booted_machine, revision, beside, is_guarded):
    machine = booted_machine.gpus(T4).load_driver(R580)
    machine.driver_libraries(R580)
    machine.module(R580)
    machine.deb("cuda-keyring", "1.1-1")
    for name in filter(None, ("nvidia-driver-580", beside)):
        machine.deb(name, f"{R580}-{revision}")
    *guards, toolkit = machine.plan(specs=("cuda==13.0",)).steps
    assert toolkit.action.names == ("cuda-toolkit-13-0",)
    assert [step.action.path for step in guards] == [APT_GUARD] * is_guarded
    for step in guards:
        machine.write(APT_GUARD, step.action.text)
    assert list(machine.plan(specs=("cuda==13.0",)).steps) == [toolkit]


@pytest.mark.parametrize(
    ("label", "listed", "is_guarded"),
    [
        ("NVIDIA CUDA", f"{R580}-0ubuntu1", False),
        ("NVIDIA CUDA", "580.1.01-0ubuntu1", True),
        ("Ubuntu", f"{R580}-0ubuntu1", True),
        ("NVIDIA CUDA", "", False),  # the list is compressed, so nothing is known
    ],
)
def test_apts_lists_tell_whose_a_driver_is_where_its_version_does_not(booted_machine, label, listed, is_guarded):
    machine = booted_machine.gpus(T4).load_driver(R580)
    machine.driver_libraries(R580)
    machine.module(R580)
    machine.deb("cuda-keyring", "1.1-1")
    machine.deb("nvidia-driver-580", f"{R580}-0ubuntu1")
    machine.write("/var/lib/apt/lists/mirror.example_repo_InRelease", f"Origin: any\nLabel: {label}\n")
    if listed:
        stanza = f"Package: nvidia-driver-580\nFilename: ./nvidia-driver-580_{listed}_amd64.deb\n"
        machine.write("/var/lib/apt/lists/mirror.example_repo_Packages", stanza)
    *guards, _ = machine.plan(specs=("cuda==13.0",)).steps
    assert [step.action.path for step in guards] == [APT_GUARD] * is_guarded


@pytest.mark.parametrize("own", ["", "excludepkgs=nsight*\n"])
def test_dnfs_present_entry_is_guarded_once_and_keeps_its_own_exclusions(booted_machine, own):
    machine = as_system(booted_machine, "rocky", 9).gpus(T4).load_driver(R580)
    machine.driver_libraries(R580)
    machine.module(R580)
    machine.write("/usr/bin/nvidia-uninstall", "")
    (machine / "/usr/bin/nvidia-uninstall").chmod(0o755)
    path, other = "/etc/yum.repos.d/site.repo", "[other]\nexcludepkgs=kernel*\n"
    machine.write(path, f"[cuda-rhel9-x86_64]\nname=cuda\n{own}{other}")
    guard, module, toolkit = machine.plan(specs=("cuda==13.0",)).steps
    nvidias, _ = sections_of(guard.action.text)
    excluded = nvidias["excludepkgs"].split(",")
    assert "nvidia-driver*" in excluded and ("nsight*" in excluded) == bool(own) and guard.action.text.endswith(other)
    assert module.action.stream == "none"
    machine.write(path, guard.action.text)
    assert list(machine.plan(specs=("cuda==13.0",)).steps) == [toolkit]
    lifted = [step.action for step in machine.plan(specs=("driver==580",)).steps if "Let the" in step.title]
    assert [edit.text for edit in lifted] == [f"[cuda-rhel9-x86_64]\nname=cuda\n{own}{other}"]
