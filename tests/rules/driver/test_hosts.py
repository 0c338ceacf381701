"""Real kinds of GPU host: a container's own cards, gVisor, notebooks, EKS, HGX B200, MIG and vGPU."""

import pytest

import compat_matrix
from cudafix.host import procfs
from cudafix.host.machine import Host
from cudafix.model.facts import known
from cudafix.model.hardware import Gpu, Nvml
from cudafix.model.snapshot import Snapshot
from cudafix.probes.hardware import driver as driver_probe
from cudafix.probes.hardware import probe_hardware
from cudafix.probes.hardware.kernel_log import kernel_symptoms
from cudafix.probes.nvml import ask_nvml
from cudafix.rules.engine import diagnose
from cudafix.verify.runner import framework_seconds
from cudafix.watch.machine import MachineMeter
from tests.support.machines import judged
from tests.support.machines.gpus import A100, GTX_1080_TI, RTX_4090, RTX_5090, T4, V100
from tests.support.machines.linux import DRIVER
from tests.support.machines.linux_parts import FROM_VOLTA

B200 = "2901"
GVISOR = "Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n"


def container_of(machine, *cards, given):
    """Return a container that has the device nodes of the cards whose places on the bus are `given`."""
    machine.gpus(*cards).load_driver().driver_libraries()
    machine.write("/.dockerenv", "")
    for place, slot in enumerate(machine.gpu_slots):
        minor = len(cards) - 1 - place  # not the order of the bus
        machine.write(f"/proc/driver/nvidia/gpus/{slot}/information", f"Model: \t x\nDevice Minor: \t {minor}\n")
        if place not in given:
            machine.remove(f"/dev/nvidia{minor}")
    return machine


def probed_with(machine, monkeypatch, nvml, **variables):
    """Return the hardware of a machine whose NVML gives this answer."""
    monkeypatch.setattr(driver_probe, "_nvml_answer", lambda *_: known(nvml, "NVML"))
    snapshot = Snapshot()
    probe_hardware(Host(str(machine.root), variables), compat_matrix.load(), snapshot, (), "")
    return snapshot


@pytest.mark.parametrize(("given", "faults"), [([1], []), ([0], ["gpu.arch-unsupported"])])
def test_a_container_is_judged_for_the_cards_that_it_was_given(booted_machine, given, faults):
    container_of(booted_machine, GTX_1080_TI, RTX_4090, given=given).venv()
    booted_machine.torch(architectures=FROM_VOLTA)
    assert booted_machine.fault_ids() == faults


def test_a_pod_with_one_of_eight_like_cards_has_one(booted_machine):
    container_of(booted_machine, *[RTX_4090] * 8, given=[5]).remove("/proc/driver/nvidia/gpus")
    assert len(booted_machine.context().snapshot.gpus.value) == 1


def test_nvml_narrows_a_container_that_has_every_node(booted_machine, monkeypatch):
    container_of(booted_machine, V100, T4, given=[0, 1])
    card = Gpu(name="Tesla T4", pci_id=T4, slot=booted_machine.gpu_slots[1], sm=75)
    snapshot = probed_with(booted_machine, monkeypatch, Nvml(driver=DRIVER, gpus=[card]))
    assert [gpu.sm for gpu in snapshot.gpus.value] == [75]


@pytest.mark.parametrize(("bus", "faults"), [("01", []), ("02", ["gpu.fell-off-bus"])])
def test_the_troubles_of_the_hosts_other_cards_are_not_a_containers(booted_machine, bus, faults):
    container_of(booted_machine, T4, T4, given=[1])
    booted_machine.log(f"NVRM: Xid (PCI:0000:{bus}:00): 79, pid=1, GPU has fallen off the bus.")
    assert booted_machine.fault_ids() == faults


@pytest.fixture
def gvisor(booted_machine):
    booted_machine.write("/proc/version", GVISOR)
    booted_machine.remove("/sys/bus", "/boot", "/usr/lib/modules")
    return booted_machine


def test_gvisor_is_a_container_without_any_other_mark(gvisor):
    gvisor.with_torch()
    assert gvisor.faults() == [("container.gpu-not-passed", "error")]
    assert "--nvproxy" in gvisor.said() and gvisor.commands() == []
    assert "a container under gVisor" in gvisor.run("check").words


def test_the_drivers_version_comes_from_nvml_where_proc_lacks_it(gvisor, monkeypatch):
    assert gvisor.context().snapshot.driver.loaded.is_unknown
    snapshot = probed_with(gvisor, monkeypatch, Nvml(driver=DRIVER, gpus=[Gpu(name="Tesla T4", sm=75)]))
    assert snapshot.driver.loaded == known(DRIVER, "NVML")


def test_windows_version_is_no_loaded_module_on_wsl(booted_machine, monkeypatch):
    assert probed_with(booted_machine.wsl(), monkeypatch, Nvml(driver="560.94")).driver.loaded.is_absent


def test_nvml_gets_longer_for_each_card(monkeypatch):
    waits = []
    monkeypatch.setattr(driver_probe, "ask_nvml", lambda host, skipped, seconds: waits.append(seconds))
    monkeypatch.setattr(Host, "exists", lambda *_: True)
    for gpus in (0, 1, 8):
        driver_probe._nvml_answer(Host(), [], gpus)
    assert waits == [4, 4, 25]


def test_colab_over_ssh_has_lost_only_the_variable(booted_machine):
    booted_machine.gpus(T4).load_driver().with_torch().write("/.dockerenv", "")
    booted_machine.driver_libraries(folder="/usr/lib64-nvidia")
    [finding] = booted_machine.findings()
    assert (finding["id"], finding["subject"]) == ("library.not-on-path", "/usr/lib64-nvidia")
    booted_machine.variables["LD_LIBRARY_PATH"] = "/usr/lib64-nvidia"
    assert booted_machine.faults() == []


@pytest.mark.parametrize(
    ("names", "advice"),
    [(["COLAB_RELEASE_TAG"], "Change runtime type"), (["COLAB_RELEASE_TAG", "KAGGLE_KERNEL_RUN_TYPE"], "accelerator")],
)
def test_a_notebook_without_a_gpu_is_sent_to_its_menu(booted_machine, names, advice):
    booted_machine.with_torch().write("/.dockerenv", "")
    booted_machine.variables.update(dict.fromkeys(names, "x"))
    assert booted_machine.fault_ids() == ["gpu.absent"] and advice in booted_machine.said()


def test_a_driver_that_is_mounted_after_the_cache_was_written(booted_machine):
    booted_machine.gpus(T4).load_driver().write("/run/secrets/kubernetes.io/x", "")
    booted_machine.write("/etc/ld.so.conf.d/nvidia.conf", "/usr/local/nvidia/lib64\n")
    booted_machine.ldconfig()
    booted_machine.driver_libraries(folder="/usr/local/nvidia/lib64")
    assert booted_machine.faults() == [("library.cache-stale", "error")]
    booted_machine.variables["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
    assert booted_machine.run("check", "--strict").status == 0


def test_the_uninstaller_in_an_eks_image_is_no_second_driver(loaded_t4):
    loaded_t4.write("/usr/bin/nvidia-uninstall", "")
    assert loaded_t4.fault_ids() == ["driver.mixed-install"]
    loaded_t4.write("/etc/eks/nvidia-kmod-load.sh", "")
    assert loaded_t4.faults() == []


@pytest.mark.parametrize(
    ("cards", "product_data", "faults"),
    [
        (2, "SMDL=SW_MNG", ["driver.fabric-manager"]),
        (8, "", ["driver.fabric-manager"]),  # as a user, who may not read it
        (8, "ConnectX-7", []),
        (1, "", []),
    ],
)
def test_switches_that_are_not_on_the_bus(booted_machine, cards, product_data, faults):
    booted_machine.gpus(*[B200] * cards).install_driver("580.95.05", licence="Dual MIT/GPL")
    booted_machine.load_driver("580.95.05", kind="Open Kernel Module for x86_64")
    booted_machine.write("/sys/class/infiniband/mlx5_0/device/vpd", product_data)
    assert booted_machine.fault_ids() == faults
    assert ("nvlsm" in booted_machine.said()) == bool(faults)


def test_a_guest_with_a_whole_board_may_leave_the_switches_to_its_host(booted_machine):
    booted_machine.gpus(*[B200] * 8).write("/sys/class/dmi/id/sys_vendor", "QEMU\n")
    snapshot = booted_machine.context().snapshot
    assert not snapshot.driver.devices.needs_nvlsm
    assert "driver.fabric-manager" in [skip.id for skip in snapshot.skipped]


def test_a_card_that_the_driver_has_not_taken(booted_machine):
    booted_machine.gpus(V100, V100).install_driver().load_driver()
    slot = booted_machine.gpu_slots[1]
    booted_machine.remove(f"/sys/bus/pci/devices/{slot}/driver")
    [finding] = booted_machine.findings()
    assert (finding["id"], finding["subject"]) == ("gpu.not-driven", slot)
    assert booted_machine.commands() == []
    booted_machine.log(f"NVRM: GPU {slot}: RmInitAdapter failed! (0x22:0x56:1941)")
    assert booted_machine.fault_ids() == ["driver.init-failed"]


@pytest.mark.parametrize(("variables", "faults"), [({}, [("gpu.not-driven", "warning")]), ({"PBS_JOBID": "1"}, [])])
def test_a_bound_card_that_nvml_leaves_out(booted_machine, variables, faults):
    booted_machine.gpus(V100, V100).install_driver().load_driver().variables.update(variables)
    context = booted_machine.context()
    context.snapshot.driver.nvml = known(Nvml(driver=DRIVER, gpus=context.snapshot.gpus.value[:1]), "NVML")
    assert judged(context) == faults


@pytest.mark.parametrize(
    ("cards", "faults"),
    [
        ([{"mig": 1, "instances": 0}], [("gpu.mig-unconfigured", "error")]),
        ([{"mig": 1, "instances": 0}, {"mig": 1, "instances": 2}], [("gpu.mig-unconfigured", "warning")]),
        ([{"mig": 1}, {"mig": 0, "instances": 0}], []),  # the first refuses to list them
        ([{"virtualisation": 2, "licensed": 0}], [("gpu.unlicensed", "warning")]),
        ([{"virtualisation": 2, "licensed": 1}, {"virtualisation": 1, "licensed": 0}], []),
    ],
)
def test_what_only_nvml_tells(booted_machine, nvml, cards, faults):
    nvml.set(*cards)
    context = booted_machine.gpus(*[A100] * len(cards)).install_driver().load_driver().context()
    context.snapshot.driver.nvml = ask_nvml(Host(), [], 60)
    assert judged(context) == faults


def test_mig_is_skipped_without_nvml(booted_machine):
    context = booted_machine.gpus(A100).install_driver().load_driver().context()
    assert "gpu.mig-unconfigured" in [skip.id for skip in diagnose(context).skipped]


def test_a_reload_of_uvm_ends_the_doubt_after_a_suspend():
    log = "PM: suspend exit\n"
    assert [symptom.kind for symptom in kernel_symptoms(log, "dmesg")] == ["resumed"]
    log += "nvidia_uvm: module uses symbols nvUvmInterfaceDisableAccessCntr from proprietary module nvidia\n"
    assert kernel_symptoms(log, "dmesg") == []


def test_explain_here_agrees_with_dockers_complaint(loaded_t4):
    loaded_t4.write("/usr/bin/dockerd", "")
    said = loaded_t4.run("explain", "--here", 'could not select device driver "" with capabilities: [[gpu]]').words
    assert "This machine agrees" in said and "does not show" not in said


@pytest.mark.parametrize(("card", "seconds"), [(T4, 300), (RTX_5090, 1800)])
def test_verify_waits_for_a_build_that_has_only_ptx(machine, card, seconds):
    machine.gpus(card).venv()
    machine.torch(architectures="sm_75 sm_90 compute_90")
    context = machine.context()
    assert framework_seconds(context, context.snapshot.workloads[0]) == seconds


def test_watch_names_no_busiest_core_under_gvisor(monkeypatch):
    assert MachineMeter().read(1).busiest_core is not None or procfs.is_gvisor(procfs.read("/proc/version"))
    monkeypatch.setattr(procfs, "read", lambda path: GVISOR)
    assert MachineMeter().read(1).busiest_core is None


@pytest.mark.parametrize(("job", "generations"), [({"SLURM_JOB_GPUS": "1"}, [75]), ({}, [70, 75])])
def test_a_slurm_job_is_judged_for_the_cards_that_it_was_given(booted_machine, monkeypatch, job, generations):
    booted_machine.gpus(V100, T4).load_driver().driver_libraries()
    card = Gpu(name="Tesla T4", pci_id=T4, slot=booted_machine.gpu_slots[1], sm=75)
    snapshot = probed_with(booted_machine, monkeypatch, Nvml(driver=DRIVER, gpus=[card]), SLURM_JOB_ID="7", **job)
    assert [gpu.sm for gpu in snapshot.gpus.value] == generations
