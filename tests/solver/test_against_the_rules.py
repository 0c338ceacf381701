"""A solved stack, laid out as stand-in files on a machine, gets no finding from the real probes and rules.

CUDAFIX_EXAMPLES=200 tries that many machines.
"""

import os

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import compat_matrix
from compat_matrix.versions import major
from tests.support.machines import LinuxMachine
from tests.support.machines import linux_parts as parts

MATRIX = compat_matrix.load()
EXAMPLES = int(os.environ.get("CUDAFIX_EXAMPLES", "10"))
GPUS = ["Tesla K80", "GTX 980", "GTX 1080 Ti", "V100", "T4", "A100", "RTX 3090", "RTX 4090", "H100 PCIe", "RTX 5090"]
DRIVERS = ["470.256.02", "535.183.01", "570.133.07", "580.65.06", "610.43.02"]
SPECS = ["torch", "torch<2.8", "torch==2.1", "tensorflow", "tensorflow==2.16", "tensorflow<2.14", "tensorflow==2.10"]
SPECS += [
    "jax",
    "jax==0.4.35",
    "onnxruntime",
    "onnxruntime==1.19",
    "cupy",
    "cupy==13",
    "torch torchvision",
    "torch cupy",
]


def assert_no_finding(machine, plan):
    """But for the driver's warning about a card that the plan says it leaves out."""
    leaves_one_out = any(" is left out" in note for note in plan["notes"])
    assert [f for f in machine.faults() if not (leaves_one_out and f == ("driver.gpu-unsupported", "warning"))] == []


def lay_out_others(machine, stack):
    """JAX, ONNX Runtime and CuPy, on NVIDIA's wheels."""
    cuda, cudnn = stack["cuda"], stack.get("cudnn", "9.1.0.70")
    folders = [] if "torch" in stack else machine.nvidia_wheels(f"{cuda}.1", cudnn)[0]
    needs_path = False
    if version := stack.get("jax"):
        (row,) = (row for row in MATRIX.jax_builds(version) if major(row.cuda_min) == major(cuda))
        parts.jax(machine, version, major(cuda), row.cudnn_min)
        parts.nvcc_wheel(machine, major(cuda))
    if version := stack.get("onnxruntime"):
        row = MATRIX.onnxruntime_build(version)
        targets = " ".join(f"sm_{sm}" for sm in MATRIX.cuda_release(row.cuda).sms)
        parts.onnxruntime(machine, version, major(cuda), major(cudnn), targets, preloads=row.extras)
        needs_path = not row.extras
    if version := stack.get("cupy"):
        parts.nvrtc_wheel(machine, f"{cuda}.1")
        parts.cupy(machine, version, major(cuda))
        needs_path = major(version) < 14
    if needs_path:  # as the plan's last step sets it
        folders += ["nvidia/cuda_nvrtc/lib", "nvidia/cublas/lib"]
        machine.variables["LD_LIBRARY_PATH"] = ":".join(f"{machine.site}/{folder}" for folder in folders)


def lay_out(machine, stack):
    cuda, cudnn = stack["cuda"], stack.get("cudnn")
    if "torch" in stack:
        (row,) = (row for row in MATRIX.torch_builds(stack["torch"]) if row.cuda == cuda)
        machine.torch(stack["torch"].partition("+")[0], f"{cuda}.1", cudnn, " ".join(f"sm_{sm}" for sm in row.sms))
    if "torchvision" in stack:
        machine.wheel("torchvision", f"{stack['torchvision'].removeprefix('>=')}+{row.variant}", {})
    if "tensorflow" not in stack:
        lay_out_others(machine, stack)
        return
    row = MATRIX.tensorflow_build(stack["tensorflow"])
    folders, _ = machine.nvidia_wheels(f"{cuda}.1", cudnn)
    compiler = {"nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc": "BC", "nvidia/cuda_nvcc/bin/ptxas": ""}
    machine.wheel(f"nvidia-cuda-nvcc-cu{major(cuda)}", f"{cuda}.1", compiler)
    runpath = ":".join(f"$ORIGIN/../{folder}" for folder in folders) if row.extra else ""
    if not row.extra:  # as the plan's last step sets them
        machine.variables["LD_LIBRARY_PATH"] = ":".join(f"{machine.site}/{folder}" for folder in folders)
        machine.variables["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={machine.site}/nvidia/cuda_nvcc"
    machine.tensorflow(stack["tensorflow"], row.cuda, str(major(row.cudnn)), ", ".join(map(str, row.sms)), runpath)


@settings(max_examples=EXAMPLES)
@given(st.sampled_from(SPECS), st.lists(st.sampled_from(GPUS), min_size=1, max_size=2), st.sampled_from(DRIVERS))
def test_a_solved_stack_passes_the_rules(tmp_path_factory, spec, gpus, driver):
    machine = LinuxMachine(tmp_path_factory.mktemp("root"))
    for name in gpus:
        machine.gpu(MATRIX.gpus_named(name)[0].pci_id)
    machine.driver(driver)
    machine.venv("3.10")
    plan = machine.run("plan", *spec.split(), "--json").json
    stack = plan["stack"]
    assume(stack.get("driver") == driver and stack["python"] == "3.10" and major(stack["cuda"]) >= 11)
    lay_out(machine, stack)
    assert_no_finding(machine, plan)
    assert machine.run("plan", *spec.split(), "--json").json["stack"] == stack


@pytest.mark.slow
@settings(max_examples=EXAMPLES // 3 + 1)
@given(st.lists(st.sampled_from(GPUS), min_size=1, max_size=2), st.sampled_from(["10.0.130", "11.8.89", "12.8.90"]))
def test_a_planned_caffe_passes_the_rules(tmp_path_factory, gpus, toolkit):
    machine = LinuxMachine(tmp_path_factory.mktemp("root"))
    for name in gpus:
        machine.gpu(MATRIX.gpus_named(name)[0].pci_id)
    machine.driver("570.133.07")
    machine.toolkit(toolkit)
    parts.caffe(machine, "CUDA_ARCH := -arch=sm_20\n", file="Makefile.config.example")
    plan = machine.run("plan", "caffe", "--json").json
    assume(plan["stack"].get("driver") == "570.133.07" and toolkit.startswith(plan["stack"]["cuda"]))
    (write,) = (step for step in plan["steps"] if step["title"].startswith("Configure Caffe"))
    machine.write("/opt/caffe/Makefile.config", write["commands"][-1][-2])
    if cudnn := plan["stack"].get("cudnn"):
        parts.cudnn_header(machine, cudnn)
    assert_no_finding(machine, plan)
