import pytest

from tests.support.machines.gpus import GT_525M, GTX_1080_TI, H100, RTX_3090, RTX_5090, V100
from tests.support.machines.linux_parts import FROM_VOLTA, cupy, equip, nvrtc_wheel, onnxruntime, tensorflow_on_wheels

ARCH = "gpu.arch-unsupported"


@pytest.mark.parametrize("gpus", [[GTX_1080_TI], [RTX_3090, GTX_1080_TI]])
def test_a_wheel_that_dropped_one_gpu_is_replaced_by_the_same_version(machine, gpus):
    equip(machine, *gpus).torch("2.8.0", "12.8.90", "9.10.2.21", FROM_VOLTA)
    assert machine.faults() == [(ARCH, "error")]
    assert any("torch==2.8.0+cu126" in command for command in machine.commands())


def test_a_gpu_that_may_be_hidden_raises_no_alarm(machine):
    equip(machine, RTX_3090, GTX_1080_TI).torch("2.8.0", "12.8.90", "9.10.2.21", FROM_VOLTA)
    machine.variables["CUDA_VISIBLE_DEVICES"] = "0"
    assert ARCH not in dict(machine.faults())
    machine.variables["CUDA_VISIBLE_DEVICES"] = "0,1"
    assert (ARCH, "error") in machine.faults()


@pytest.mark.parametrize(("driver", "severity"), [("570.133.07", "warning"), ("535.183.01", "error")])
def test_ptx_alone_is_a_warning_unless_the_driver_cannot_compile_it(machine, driver, severity):
    equip(machine, H100, driver=driver).torch(architectures="sm_80 compute_80")
    assert machine.faults() == [(ARCH, severity)]
    assert ("A driver for CUDA 12.6 would run" in machine.said()) == (severity == "error")


@pytest.mark.parametrize(("gpu", "faults"), [("sm_120", []), ("sm_121", [(ARCH, "error")])])
def test_onnx_runtimes_code_for_one_chip_serves_no_other(machine, gpu, faults):
    equip(machine, RTX_5090, driver="580.95.05").nvidia_wheels("12.9.79", "9.10.2.21")
    onnxruntime(machine, targets="sm_80 sm_90a sm_120a")
    assert [fault for fault in machine.faults("--gpu", gpu) if fault[0] == ARCH] == faults


def test_code_for_a_lower_minor_runs(machine):
    equip(machine, RTX_3090).torch(architectures="sm_80")
    assert machine.faults() == []


def test_several_reasons_to_replace_a_framework_give_one_replacement(machine):
    equip(machine, GTX_1080_TI, driver="535.183.01").torch("2.9.1", "13.0.96", "9.13.0.50", "sm_75 sm_80")
    machine.wheel("torchvision", "0.20.1+cu124", {}, ["torch (==2.5.1)"])
    (finding,) = machine.findings()
    assert finding["id"] == ARCH and "driver is too old" in finding["evidence"][-1]
    (install,) = (step for step in machine.steps() if "install" in step["commands"][0])
    assert {"torch==2.9.1+cu126", "torchvision==0.24.1+cu126"} <= set(install["commands"][0])
    assert install["fixes"] == [ARCH]


def test_no_libraries_are_supplied_to_a_build_that_has_to_go(machine):
    equip(machine, RTX_3090, python="3.7").tensorflow("1.15.5", "10.0", "7", "35, 60, 70")
    assert machine.faults() == [(ARCH, "error")]
    assert not any("cudatoolkit=10" in command for command in machine.commands())


def test_where_no_build_fits_a_person_is_told_what_to_try(machine):
    equip(machine, RTX_5090, python="3.8").torch("2.4.1", "12.1.105", "9.1.0.70")
    (step,) = machine.steps("--only", ARCH)
    assert step["manual"] and "cudafix plan torch" in step["title"]


def test_a_cudnn_that_dropped_the_gpu_is_pinned_back(machine):
    tensorflow_on_wheels(equip(machine, V100), cudnn="9.29.0.40")
    assert machine.faults() == [(ARCH, "error")]
    assert [command.split()[-1] for command in machine.commands()] == ["nvidia-cudnn-cu12==9.10.2.21"]


def test_cupy_is_judged_by_its_cuda_release(machine):
    equip(machine, GTX_1080_TI, driver="580.65.06").nvidia_wheels("13.0.96", "9.13.0.50")
    nvrtc_wheel(machine, "13.0.88")
    cupy(machine, major=13)
    assert machine.faults() == [(ARCH, "error")]
    assert any("cupy-cuda12x==14.2.0" in command for command in machine.commands())


def test_onnxruntime_is_judged_by_the_kernels_in_its_provider_and_not_reinstalled_as_it_is(machine):
    equip(machine, GTX_1080_TI).nvidia_wheels()
    onnxruntime(machine, targets="sm_75 sm_80 compute_90")
    assert machine.faults() == [(ARCH, "error")]
    assert machine.commands() == []


def test_a_gpu_of_unknown_capability_is_a_skipped_check(machine):
    equip(machine, "3fff").torch()
    report = machine.run("check", "--json", "--only", ARCH).json
    assert report["findings"] == [] and [skip["id"] for skip in report["skipped"]] == [ARCH]


def test_an_old_display_card_that_the_driver_has_left_behind_is_not_judged(machine):
    equip(machine, H100, GT_525M).torch()
    assert machine.faults("--only", ARCH) == []


def test_a_fermi_card_is_not_sent_to_look_for_a_build(torch_machine):
    [finding] = torch_machine.findings("--gpu", "GT 525M", "--driver", "390.157", "--only", "gpu.arch-unsupported")
    assert finding["advice"].startswith("No build of PyTorch")
