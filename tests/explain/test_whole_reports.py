"""Several messages and listings at once: which of them leads, and what the others change."""

import pytest

from tests.support.pastes import FILE, LINK, NO_CUDNN, NO_DEVICE, NO_SMI, SMI, first, raised

NO_LIBCUDA = "libcuda.so.1: cannot open shared object file\n"
NO_GPUS = "tf.config.list_physical_devices('GPU')\n[]\n"
NO_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB\n"
NO_NVCC = "bash: nvcc: command not found\n"
NO_SUCH_DEVICE = "could not insert 'nvidia': No such device\n"
IN_CONTAINER = "root@0123456789ab:/# ls\n"
KEPLER = "3D controller: NVIDIA Corporation GK210GL [Tesla K80] (rev a1)\n"
BLACKWELL = "No devices were found\nVGA compatible controller: NVIDIA Corporation GB202 [GeForce RTX 5090]\n"
MODULE = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.171.04  Tue\n"
NO_BLAS = "Successfully opened dynamic library libcublas.so.10.0\nBlas GEMM launch failed\n"
OTHER_DSO = "kernel version 450.80.2 does not match DSO version 460.32.3\nLD_LIBRARY_PATH=/usr/local/cuda/compat\n"
IS_AVAILABLE = 'python -c "import torch; print(torch.__version__, torch.cuda.is_available())"\n'


@pytest.mark.parametrize(
    ("aside", "fault"),
    [
        (NO_NVCC, "toolkit.missing"),
        ("xFormers can't load C++/CUDA extensions\n", "framework.package-conflict"),
        ("torchaudio 2.0.2 requires torch==2.0.1, but you have torch 2.1.0\n", "framework.package-conflict"),
        (
            "Failed to load image Python extension: '/a/image.so: undefined symbol: _ZN3c104warnEv'\n",
            "framework.package-conflict",
        ),
        ("Can't find libdevice directory\n", "toolkit.libdevice-missing"),
    ],
)
def test_what_stopped_the_program_comes_before_what_it_survived(aside, fault):
    assert raised(aside) == [fault]
    assert raised(aside + NO_MEMORY) == ["gpu.out-of-memory", fault]


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        (NO_CUDNN + "$ ls\nlibcudnn.so  libcudnn.so.8  libcudnn_static.a\n", ["library.not-on-path"]),
        (NO_CUDNN + "$ ls /opt/lib | grep cudnn\nlibcudnn.so.8.9.7", ["link.missing"]),
        (NO_CUDNN + "It calls\nlibcudnn.so.8\n", ["library.missing"]),
        (NO_CUDNN + "nvidia-cudnn-cu12 8.9.2.26", ["library.not-on-path"]),
        (NO_CUDNN + "nvidia-cudnn-cu12 9.1.0.70", ["cudnn.version-mismatch"]),
        (NO_CUDNN + "ldconfig: Cannot stat /lib/libcudnn.so.8: No such file or directory", ["link.dangling"]),
        (NO_LIBCUDA + IN_CONTAINER + "/usr/local/cuda/compat/libcuda.so.1\n", ["container.gpu-not-passed"]),
        (NO_LIBCUDA + "$ ls /usr/local/cuda/lib64/stubs\nlibcuda.so.1\n", ["driver.missing"]),
        ("Found no NVIDIA driver on your system\n" + FILE.replace("9000", "0") + "libcuda.so.1", ["library.corrupt"]),
        (f"{MODULE}{LINK}libcuda.so.1 -> libcuda.so.535.183.01", ["driver.version-mismatch"]),
        (f"{MODULE}{LINK}libcuda.so.1 -> libcuda.so.535.171.04", []),
        ("WARNING! libcudart.so not found in any path\nCUDA runtime path found: /usr/lib", []),
        ("Could not load dynamic library 'libnvinfer.so.6'", []),
        ("Could not find cuda drivers on your machine, GPU will not be used\nNum GPUs Available:  1", []),
        ("ptxas not found. Relying on driver to perform ptx compilation", []),
    ],
)
def test_what_is_installed_decides_a_librarys_fault(text, faults):
    assert raised(text) == faults


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (NO_GPUS, "library.missing"),
        (NO_GPUS + "tensorflow-cpu 2.15.0", "framework.cpu-only"),
        (NO_GPUS + "C:\\Users\\me>", "framework.cpu-only"),
        (SMI + IS_AVAILABLE + "2.4.0+cu121 False", "driver.too-old"),
        (SMI + IS_AVAILABLE + "1.12.1+cu113 False", "driver.uvm-unavailable"),
        (SMI + "Requirement already satisfied: torch in ./env (2.0.1+cpu)", "framework.cpu-only"),
        (SMI + "pytorch  pytorch/win-64::pytorch-1.13.1-py3.9_cpu_0", "framework.cpu-only"),
        (SMI + "torch 2.4.0\nnvidia-cublas-cu12 12.1.3.1", "driver.too-old"),
        (SMI + "torch 1.12.1+cu113\nCUDA driver version is insufficient", "driver.stub-loaded"),
        (SMI + "| 15090MiB / 15109MiB |\nCUDNN_STATUS_NOT_INITIALIZED", "gpu.out-of-memory"),
        (SMI + "| 90MiB / 15109MiB |\nCUDNN_STATUS_NOT_INITIALIZED", "cudnn.version-mismatch"),
        (NO_BLAS + "name: GeForce RTX 3090 computeCapability: 8.6", "gpu.arch-unsupported"),
        (NO_BLAS + "name: Tesla T4 computeCapability: 7.5", "gpu.out-of-memory"),
        (NO_SMI + KEPLER + "ii  nvidia-driver-535  535.104.05", "driver.gpu-unsupported"),
        (NO_SMI + KEPLER + "ii  nvidia-driver-470  470.82.01", "driver.not-loaded"),
        (NO_SMI + "Kernel: 6.8.0-45 x86_64\n/lib/modules/6.8.0-40/updates/nvidia.ko", "driver.module-not-built"),
        (BLACKWELL, "driver.open-module-required"),
        (BLACKWELL + "NVIDIA UNIX Open Kernel Module for x86_64  570.86.16", "driver.init-failed"),
        (OTHER_DSO, "driver.compat-misused"),
        (OTHER_DSO + "Driver/library version mismatch", "driver.version-mismatch"),
    ],
)
def test_versions_and_hardware_decide_the_cause(text, fault):
    assert raised(text) == [fault]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (NO_SUCH_DEVICE + NO_SMI + "VGA compatible controller: Cirrus Logic GD 5446", "gpu.absent"),
        (IN_CONTAINER + "Failed to initialize NVML: Unknown Error\n" + NO_DEVICE, "container.gpu-access-lost"),
        ("docker run --gpus all a\ninitialization error: nvml error: driver not loaded", "driver.not-loaded"),
        ("could not insert 'nvidia': Key was rejected by service\nKernel driver in use: nouveau", "driver.secure-boot"),
        ("Possibly insufficient driver version\nBlas GEMM launch failed", "driver.too-old"),
        ("unsupported GNU version\nCMAKE_CUDA_COMPILER not set", "toolkit.compiler-unsupported"),
        ("Driver/library version mismatch\nnvidia/535.183.01: added", "driver.version-mismatch"),
        ("failed call to cuInit: CUresult(-1)\nLD_LIBRARY_PATH=/opt/cuda/stubs", "driver.stub-loaded"),
        ("cuInit(0) failed: CUDA_ERROR_UNKNOWN\na CUDA-enabled jaxlib is not installed", "driver.uvm-unavailable"),
        ("Unable to load cuSPARSE.\na CUDA-enabled jaxlib is not installed", "library.shadowed"),
        ("CUDA driver version is insufficient\nnot compiled with GPU offload support", "driver.too-old"),
        ("SecureBoot enabled\nNVIDIA kernel module missing. Falling back to nouveau", "driver.secure-boot"),
    ],
)
def test_a_consequence_neither_unseats_its_cause_nor_stands_beside_it(text, fault):
    assert raised(text) == [fault]


def test_memory_is_not_blamed_after_a_failed_assert():
    assert raised("CUBLAS_STATUS_ALLOC_FAILED") == ["gpu.out-of-memory"]
    assert raised("Assertion `srcIndex < srcSelectDimSize` failed.\nCUBLAS_STATUS_ALLOC_FAILED") == []


def test_a_missing_driver_accounts_for_the_other_missing_libraries():
    assert raised(NO_LIBCUDA + NO_CUDNN) == ["driver.missing"]
    assert raised(NO_LIBCUDA + NO_CUDNN + IN_CONTAINER) == ["container.gpu-not-passed"]


def test_tensorflows_probe_at_import_does_not_explain_pytorchs_error():
    probe = "Could not load dynamic library 'libcudart.so.11.0'\nIgnore above cudart dlerror\n"
    failure = "torch/cuda/__init__.py:52: CUDA initialization: CUDA unknown error\n"
    assert first(probe).id == "library.missing"
    assert first(probe + failure).id == "driver.uvm-unavailable"
    assert first(probe + failure + "ImportError: libcudart.so.11.0: cannot open shared").id == "library.missing"


def test_a_missing_nvcc_does_not_explain_a_missing_library():
    assert first(NO_NVCC + NO_CUDNN).id == "library.missing"
