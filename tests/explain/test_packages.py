"""Messages of the packages on top of a framework."""

import pytest

from tests.support.pastes import commands, first, raised, read

SITE = "/opt/job/lib/python3.12/site-packages"
GONE = "cannot open shared object file: No such file or directory"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
TORCHCODEC = f"RuntimeError: Could not load libtorchcodec.\nFFmpeg version 7: libavutil.so.59: {GONE}\n"
CUSPARSE = "RuntimeError: Unable to load cuSPARSE. Is it installed?\n"
NUMBA = (
    "Fatal Python error: Segmentation fault\n"
    f'  File "{SITE}/numba/cuda/cudadrv/driver.py", line 300 in safe_cuda_api_call\n'
)
ON_CPU = "load_backend: loaded CPU backend from /usr/lib/ollama/libggml-cpu-x64.so\n"
OLLAMA_GPU = 'msg="inference compute" id=GPU-0 library=cuda compute=8.6\n'


def frames(*files):
    return "".join(f'  File "{SITE}/{file}", line 7, in run\n    go()\n' for file in files)


def undefined(file, symbol):
    return f"ImportError: {SITE}/{file}: undefined symbol: {symbol}\n"


def lacks(library, version, file):
    return f"ImportError: {library}: version `{version}' not found (required by {SITE}/{file})\n"


@pytest.mark.parametrize(
    ("text", "fault", "package"),
    [
        (
            undefined("flash_attn_2_cuda.abi3.so", "_ZN3c104WarnEv"),
            "framework.package-conflict",
            "flash-attn",
        ),
        (undefined("torch/lib/libtorch_cuda.so", "ncclCommShrink"), "framework.package-conflict", "torch"),
        (undefined("torch/lib/libtorch_python.so", "_ZN5torch3jit4loadEv"), "library.shadowed", "torch"),
        (undefined("vllm/_C.abi3.so", "cutlass_mm_sm100"), "library.symbol-missing", "vllm"),
        (undefined("vllm/_C.abi3.so", "_ZSt28__throw_bad_array_new_lengthv"), "library.version-too-old", "vllm"),
        (undefined("xformers/_C.so", "_PyObject_NextNotImplemented"), "framework.package-conflict", "xformers"),
        (lacks("/lib64/libc.so.6", "GLIBC_2.32", "flash_attn_2_cuda.so"), "library.version-too-old", "flash-attn"),
        (lacks("/c/lib/libstdc++.so.6", "CXXABI_1.3.15", "sgl_kernel/a.so"), "library.version-too-old", "sgl-kernel"),
        (frames("sgl_kernel/load.py") + f"ImportError: libnuma.so.1: {GONE}", "library.missing", "sgl-kernel"),
        (frames("torchcodec/ops.py", "torch/_ops.py") + TORCHCODEC, "library.missing", "torchcodec"),
        (
            TORCHCODEC + undefined("torchcodec/libtorchcodec_core6.so", "torch_from_blob"),
            "framework.package-conflict",
            "torchcodec",
        ),
        (
            f"Could not find the bitsandbytes CUDA binary at {SITE}/bitsandbytes/libbitsandbytes_cuda130.so",
            "framework.package-conflict",
            "bitsandbytes",
        ),
        (
            frames("onnxruntime/capi/_pybind_state.py") + "AttributeError: _ARRAY_API not found",
            "framework.package-conflict",
            "onnxruntime",
        ),
        (frames("sgl_kernel/norm.py", "torch/_ops.py") + NO_KERNEL, "gpu.arch-unsupported", "sgl-kernel"),
        (frames("vllm/model.py", "torch/nn/functional.py") + NO_KERNEL, "gpu.arch-unsupported", "torch"),
        (
            frames("vllm/ops.py") + "PTX was compiled with an unsupported toolchain",
            "driver.too-old",
            "vllm",
        ),
        (frames("triton/runtime/build.py") + "Failed to find C compiler.", "toolkit.headers-missing", "triton"),
        ("a.c:5:10: fatal error: Python.h: No such file or directory", "toolkit.headers-missing", ""),
        (
            'exception specification is incompatible with that of previous function "cospi"',
            "toolkit.glibc-unsupported",
            "",
        ),
        ("#error CUDA compiler and CUDA toolkit headers are incompatible", "toolkit.version-mismatch", ""),
        (NUMBA, "framework.known-bad", "numba"),
        (CUSPARSE + "a CUDA-enabled jaxlib is not installed", "library.shadowed", ""),
        (CUSPARSE + "Unable to load cuDNN. Is it installed?", "library.missing", ""),
        ("NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a", "container.shm-too-small", ""),
        (
            "failed to fulfil mount request: open /etc/vulkan/icd.d/nvidia_icd.json: no such file or directory",
            "container.gpu-not-passed",
            "",
        ),
        ("load_backend: failed to load /opt/o/cuda_v12/libggml-cuda.so", "library.missing", ""),
        (OLLAMA_GPU + ON_CPU, "library.missing", ""),
    ],
)
def test_a_message_gives_its_fault_and_its_package(text, fault, package):
    assert (raised(text), first(text).package) == ([fault], package)


@pytest.mark.parametrize(
    "text",
    [
        frames("torch/hub.py", "cv2/__init__.py") + f"ImportError: libGL.so.1: {GONE}",
        undefined("lxml/etree.so", "xmlFree"),
        f"Driver Version: 550.54.15 CUDA Version: 12.4\n{NUMBA}",
        ON_CPU,
        OLLAMA_GPU + ON_CPU + "load_backend: loaded CUDA backend from /usr/lib/ollama/libggml-cuda.so",
    ],
)
def test_what_only_resembles_them_raises_nothing(text):
    assert raised(text) == []


def test_torch_is_not_replaced_for_an_extensions_kernels():
    text = "GPU 0: Tesla T4 (UUID: 0)\n" + frames("sgl_kernel/norm.py", "torch/_ops.py") + NO_KERNEL
    assert first(text).subject == "sgl-kernel"
    assert commands(text) == []


def test_condas_own_libstdcxx_is_named():
    assert "conda" in first(lacks("/h/miniconda3/lib/libstdc++.so.6", "GLIBCXX_3.4.30", "vllm/_C.so")).summary


def test_a_package_list_gives_numpy_numba_and_extensions():
    paste, diagnosis = read("flash_attn 2.7.4\nnumba 0.66.0\nnumba-cuda 0.30.0\nnumpy 2.2.1\nrequests 2.32.0\n")
    assert {package.name for package in paste.snapshot.packages} == {"flash-attn", "numba", "numba-cuda", "numpy"}
    assert (diagnosis.findings[0].id, diagnosis.findings[0].subject) == ("framework.package-conflict", "numba")


@pytest.mark.parametrize(
    ("text", "system"),
    [
        ('File "F:\\tmp\\build\\setup.py", line 1', "windows"),
        ("mounted C:\\Users\\ada\\data\n" + frames("torch/hub.py"), ""),
        ('File "/Users/ada/run.py", line 1', "macos"),
        ('File "/Users/ada/run.py", line 1\nDriver Version: 550.54.15 CUDA Version: 12.4', ""),
    ],
)
def test_a_path_tells_the_system_only_if_nothing_contradicts_it(text, system):
    assert read(text)[0].snapshot.system.distribution == system


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("onnxruntime-gpu 1.18.0\nnumpy 2.1.3\n", ["framework.package-conflict"]),
        ("onnxruntime-gpu 1.18.0\nnumpy 1.26.4\n", []),
        ("onnxruntime-gpu 1.20.0\nnumpy 2.1.3\n", []),
        ("torch 2.4.0+cu124\nflash-attn 2.7.4+cu12torch2.6cxx11abiFALSE\n", ["framework.package-conflict"]),
        ("torch 2.6.0+cu124\nflash-attn 2.7.4+cu12torch2.6cxx11abiFALSE\n", []),
    ],
)
def test_listed_packages_are_judged_by_their_versions(text, faults):
    assert raised(text) == faults
