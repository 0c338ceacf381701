"""The command on a stand-in driver, with frameworks that are stand-ins too."""

import subprocess
import sys

import pytest

from cudafix.verify.arithmetic import CONVOLUTION, shared_problem
from cudafix.verify.busy import showing_only
from cudafix.verify.frameworks import judge, run_framework
from tests.support.commands import cudafix
from tests.support.stand_in_cuda import install_stand_in

# Enough of PyTorch for the probe and the child. It gives the CPU's answers, and goes wrong as TORCH_FAULT says.
TORCH = """
import ctypes, os, sys, types
fault = os.environ.get("TORCH_FAULT", "")
if fault != "no driver":
    ctypes.CDLL("libcuda.so.1")
if fault == "abort":
    os.abort()
if fault == "abort at exit":
    import atexit; atexit.register(os.abort)
def negated(values): return list(map(negated, values)) if isinstance(values, list) else -values
class tensor:
    def __init__(self, values, dtype=None, device="cpu"):
        self.values, self.device, self.is_cuda = values, device, device != "cpu"
    def to(self, device): return tensor(self.values, device="cpu" if fault == "cpu" else device)
    def cpu(self): return self
    def __neg__(self):
        if fault == "no kernels":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return tensor(negated(self.values), device=self.device)
    def tolist(self): return self.values
def mm(a, b):
    error = {"wrong": 1, "nan": float("nan"), "rounded": 0.05}.get(fault, 0)
    return tensor([[sum(map(int.__mul__, r, c)) + error for c in zip(*b.values)] for r in a.values], device=a.device)
def conv2d(a, b):
    return tensor(negated(ANSWER), device=a.device)
shown = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
float32, nn = None, None
cuda = types.SimpleNamespace(init=int, device_count=lambda: len(shown), get_device_name=lambda i: "card " + shown[i])
sys.modules["torch.nn"] = sys.modules["torch.nn.functional"] = sys.modules[__name__]
"""


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    install_stand_in(folder / "driver")
    for name in ("empty", "torch", "torch-cpu", "mixed"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / name], check=True)
    for name, cuda in (("torch", "'12.1'"), ("torch-cpu", None), ("mixed", "'12.1'")):
        (site,) = (folder / name).glob("lib/*/site-packages")
        for path, text in {
            "torch/__init__.py": f"ANSWER = {shared_problem().answers[CONVOLUTION]}{TORCH}",
            "torch/version.py": f"__version__ = '2.5.1'\ncuda = {cuda}\n",
            "torch-2.5.1.dist-info/METADATA": "Name: torch\nVersion: 2.5.1\n",
        }.items():
            (site / path).parent.mkdir(exist_ok=True)
            (site / path).write_text(text)
    for package in ("onnxruntime", "onnxruntime-1.20.0.dist-info"):  # in the last of them
        (site / package).mkdir()
    (site / "onnxruntime/__init__.py").touch()
    (site / "onnxruntime-1.20.0.dist-info/METADATA").write_text("Name: onnxruntime\nVersion: 1.20.0\n")
    return folder


@pytest.fixture
def verify(parts):
    def run(*words, python="empty", **variables):
        settings = [
            f"--env={name}={value}" for name, value in {"LD_LIBRARY_PATH": parts / "driver", **variables}.items()
        ]
        return cudafix("verify", "--python", parts / python, *settings, *words)

    return run


def stages(result):
    return [f"{stage['rung']} {stage['status']}" for stage in result.json["rungs"]]


def faults(result):
    return [finding["id"] for finding in result.json["findings"]]


def test_every_stage_passes_and_the_mapped_driver_is_the_models(verify, parts):
    result = verify("--json", python="torch", TORCH_FAULT="rounded")
    assert stages(result) == ["driver passed", "copy passed", "kernel passed", "framework passed"]
    assert (result.status, result.json["passed"], faults(result)) == (0, True, [])
    assert result.json["rungs"][0]["libraries"] == [
        {"path": str(parts / "driver/libcuda.so.1"), "model": "agrees", "expected": None}
    ]
    (device,) = result.json["devices"]
    assert (device["major"], device["minor"], device["memory_mib"], device["l2_cache_bytes"]) == (7, 5, 16384, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "stage", "finding", "words"),
    [
        ("flipped bit", "copy", "verify.wrong-result", "wrong in 1 of 8,388,608 values"),
        ("one wrong sum", "kernel", "verify.wrong-result", "value 77,777"),
        ("cuCtxSetCurrent crash", "copy", "verify.failed", "crashed (Aborted) during cuCtxSetCurrent"),
        ("cuDevicePrimaryCtxRetain 46", "copy", "verify.failed", "Xid"),
    ],
)
def test_verify_stops_at_the_stage_that_fails(verify, fault, stage, finding, words):
    result = verify("--json", python="torch", STAND_IN_FAULT=fault)
    assert (result.status, stages(result)[-1], faults(result)) == (1, f"{stage} failed", [finding])
    assert words in result.out and "framework" in result.json["not_tried"]


def test_a_hang_is_cut_short(verify):
    result = verify("--timeout", "0.3", "--ignore", "*", STAND_IN_FAULT="cuInit hang")
    assert result.status == 1 and "verify.timeout" in result.out and "Not verified" in result.out


@pytest.mark.parametrize(("code", "mode", "words"), [(2, 0, "full"), (46, 3, "exclusive"), (101, 2, "prohibits")])
def test_a_busy_gpu_is_neither_a_fault_nor_a_proof(verify, code, mode, words):
    result = verify("--json", STAND_IN_FAULT=f"cuDevicePrimaryCtxRetain {code}", STAND_IN_MODE=mode)
    (finding,) = result.json["findings"]
    assert (result.status, result.json["passed"], finding["severity"]) == (3, False, "warning")
    assert words in finding["summary"]


def test_a_framework_gets_only_the_gpus_that_are_free(verify):
    result = verify(python="torch", STAND_IN_GPUS=2, STAND_IN_FAULT="first card is full", TORCH_FAULT="abort at exit")
    assert result.status == 0 and "on card 1 agree with the CPU" in result.words
    assert "1 of the 2 GPUs computes, through the driver and PyTorch." in result.words
    assert showing_only([0, 2], {"CUDA_VISIBLE_DEVICES": "GPU-a, 5,3"}) == {"CUDA_VISIBLE_DEVICES": "GPU-a,3"}


def test_a_framework_that_passes_over_a_gpu_is_not_said_to_be_proven_there(verify):
    result = verify("--strict", python="torch", STAND_IN_GPUS=2)
    assert result.status == 1 and "PyTorch was proven on 1 of the 2 GPUs" in result.words


def test_a_build_whose_libraries_fit_the_gpu_and_whose_own_kernels_do_not_fails_through_explain(verify):
    result = verify("--json", python="torch", TORCH_FAULT="no kernels")
    assert (result.status, faults(result)) == (1, ["gpu.arch-unsupported"]) and result.json["findings"][0]["advice"]


def test_a_build_for_the_cpu_fails(verify):
    result = verify("--json", python="torch-cpu")
    assert (result.status, faults(result)) == (1, ["framework.cpu-only"])


def test_a_build_for_the_cpu_beside_one_for_the_gpu_is_a_warning(verify):
    result = verify("--json", python="mixed")
    assert (result.status, faults(result)) == (0, ["framework.cpu-only"]) and "framework skipped" in stages(result)


# Its provider loads without cuDNN, and a process that has once missed cuDNN does not look again.
ONNXRUNTIME = """
import ctypes, types
ctypes.CDLL("libcuda.so.1")
found, answers = [], iter(ANSWERS)
def preload_dlls(): found.append(True)
def get_available_providers(): return ["CUDAExecutionProvider"]
class InferenceSession:
    def __init__(self, model, providers, provider_options):
        self.get_providers, self.disable_fallback, self.needs_cudnn = providers.copy, int, b"Conv" in model
    def run(self, outputs, feeds):
        found.append(False)
        if self.needs_cudnn and not found[0]:
            raise RuntimeError("cuDNN is unavailable")
        return [types.SimpleNamespace(tolist=answers.__next__)]
"""


def test_onnx_runtime_that_misses_cudnn_late_gets_its_second_try(parts, tmp_path):
    (tmp_path / "onnxruntime.py").write_text(f"ANSWERS = {list(shared_problem().answers.values())}{ONNXRUNTIME}")
    (tmp_path / "numpy.py").write_text("def array(values, kind): return values")
    variables = {"LD_LIBRARY_PATH": str(parts / "driver"), "PYTHONPATH": str(tmp_path)}
    fault, summary = judge(run_framework(str(parts / "empty/bin/python"), "onnxruntime", 1, variables, 60))
    assert not fault and "only after `onnxruntime.preload_dlls()`" in summary


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ("cpu", "cpu", "ran on cpu, not on a GPU"),
        ("no driver", "cpu", "never loaded NVIDIA's driver"),
        ("wrong", "wrong", "wrong in 1,280 of 1,280 values"),
        ("nan", "wrong", "is not a number"),
        ("abort", "error", "crashed (Aborted) during the import"),
    ],
)
def test_a_framework_does_not_pass_on(parts, fault, verdict, words):
    variables = {"LD_LIBRARY_PATH": str(parts / "driver"), "TORCH_FAULT": fault}
    found, summary = judge(run_framework(str(parts / "torch/bin/python"), "torch", 1, variables, 60))
    assert found == verdict and words in summary


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gpu T4", "cannot take --gpu"),
        ("--timeout 0", "out of range"),
        ("--framework keras", "not one that verify knows"),
        ("--framework jax", "has no jax"),
        ("--framework pytorch", "has no torch"),
        ("--pid 99999999", "no process"),
    ],
)
def test_bad_input_is_refused(verify, words, message):
    result = verify(*words.split())
    assert result.status == 2 and message in result.words


def test_an_environment_whose_python_is_gone_is_told_from_no_environment(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(tmp_path / "removed")
    result = cudafix("verify", "--python", tmp_path)
    assert result.status == 2 and "removed, where there is no Python" in result.words
