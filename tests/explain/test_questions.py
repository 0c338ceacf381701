"""Texts whose authors ask something, and one from a card that is long out of support."""

import pytest

from tests.support.commands import cudafix
from tests.support.pastes import first, raised, read


def device(index):
    return (
        f', name: "/device:GPU:{index}"\ndevice_type: "GPU"\nphysical_device_desc: "device: {index}, '
        f'name: Tesla V100-PCIE-16GB, pci bus id: 0000:0{index}:00.0, compute capability: 7.0"\n'
    )


def table(load):
    return (
        "| NVIDIA-SMI 470.82.01  Driver Version: 470.82.01  CUDA Version: 11.4 |\n"
        "|   0  Tesla T4   Off | 00000000:00:04.0 Off |   0 |\n"
        f"| 28%   52C    P2    45W / 70W |  1789MiB / 15109MiB |     {load}%      Default |\n"
    )


CPU_AND_XLA = '[name: "/device:CPU:0"\n, name: "/device:XLA_GPU:0"\nphysical_device_desc: "device: XLA_GPU device"\n'
CAFFE = (
    "F0101 common.cpp:152] Check failed: error == cudaSuccess (38 vs. 0)  no CUDA-capable device is detected\n"
    "F0101 common.cpp:152] Check failed: error == cudaSuccess (35 vs. 0)  CUDA driver version is insufficient for "
    "CUDA runtime version\n"
)


def test_tensorflow_uses_two_v100s():
    result = cudafix("explain", "--json", CPU_AND_XLA + device(0) + device(1))
    (answer,) = result.json["findings"]
    assert (result.status, answer["id"]) == (0, "message.gpu-in-use") and answer["summary"].startswith("Yes")
    assert "GPU:0 (Tesla V100-PCIE-16GB) and GPU:1 (Tesla V100-PCIE-16GB)" in answer["evidence"][0]
    assert [gpu["sm"] for gpu in result.json["gpus"]] == [70, 70]


@pytest.mark.parametrize(
    "text",
    [
        CPU_AND_XLA,
        device(0) + "Traceback (most recent call last):\nKeyError: 'label'\n",
        device(0) + "no kernel image is available for execution on the device\n",
    ],
)
def test_no_yes_without_a_gpu_or_beside_a_failure(text):
    assert "message.gpu-in-use" not in [finding.id for finding in read(text)[1].findings]


@pytest.mark.parametrize(
    "text",
    [
        table(35),
        "Keras training is very slow, and GPU usage is only 35%.",
        "My model takes forever, GPU utilization is only about 30-35% on a GTX 1080 Ti.",
        "I only ever see 35% GPU usage.",
        "One epoch takes ages.\n" + table(99),
        "How do I get graphs of this?\n" + table(0),
        "Can I plot the utilization over time?\n" + table(99),
    ],
)
def test_low_load_and_a_wish_for_graphs_lead_to_watch(text):
    result = cudafix("explain", text)
    assert result.status == 0 and "message.gpu-load" in result.out
    assert result.out.splitlines()[-1].split()[:2] == ["cudafix", "watch"]
    assert ("35%" in result.words) == ("35%" in text)


def test_a_busy_or_idle_gpu_is_not_called_starved():
    for load in (0, 98):
        finding = first(table(load))
        assert finding.id == "message.unrecognised" and "cudafix watch" in finding.evidence[-1]


def test_a_failed_allocation_on_the_host_is_told_from_one_on_the_gpu():
    assert "cudafix watch" in first("  what():  std::bad_alloc\nAborted (core dumped)\n").evidence[-1]
    assert raised("  what():  std::bad_alloc: out_of_memory: CUDA error") == ["gpu.out-of-memory"]


@pytest.mark.parametrize("ending", ["Killed\r\n", "./train.sh: line 4:  2817 Killed      caffe train"])
def test_a_killed_job_leads_to_the_hosts_memory(ending):
    finding = first(f"I0412 solver.cpp:337] Iteration 0, Testing net (#0)\n{ending}")
    assert "host's memory" in finding.summary and "cudafix watch" in finding.evidence[-1]
    assert first("Killed the old job, and started it again.").id == "message.unrecognised"


@pytest.mark.parametrize("words", [(CAFFE, "--gpu", "GT 525M"), (f"My laptop has a GeForce GT525M.\n{CAFFE}",)])
def test_caffe_on_a_gt_525m(words):
    result = cudafix("explain", "--json", *words)
    (finding,) = result.json["findings"]
    assert finding["id"] == "caffe.gpu-build-without-gpu" and result.json["gpus"][0]["sm"] == 21
    assert all(part in finding["advice"] for part in ("CPU_ONLY", "390", "CUDA 8.0", "no cuDNN"))


def test_a_servers_own_display_does_not_outweigh_its_card():
    bus = "VGA compatible controller: ASPEED Technology, Inc.\n3D controller: NVIDIA Corporation TU104GL [Tesla T4]\n"
    assert first(bus + CAFFE).id.startswith("driver.")


def test_a_newer_card_keeps_the_cpu_build_as_a_way_out():
    finding = first(f"It is a Tesla K80.\n{CAFFE}")
    assert "470" in finding.advice and "no cuDNN" not in finding.advice
    assert "caffe.gpu-build-without-gpu" in [other.id for other in finding.alternatives]


@pytest.mark.parametrize("text", [f"Fine on a GTX 1080, but not on a GT 525M.\n{CAFFE}", "It works on my GTX 1080."])
def test_a_card_that_may_be_another_machines_is_not_taken(text):
    assert read(text)[0].snapshot.gpus.is_unknown
