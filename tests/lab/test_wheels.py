"""The probes on real wheels, against the real loader."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cudafix.frameworks.kernels import architectures_in
from cudafix.host.machine import Host
from cudafix.probes.toolchain.nvcc import limits_in
from tests.support.compiling import compiled
from tests.support.lab import built, faults, inspected, part

NVCC = shutil.which("nvcc", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")


def run(name, code, **variables):
    command = [part(name) / "bin/python", "-B", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", env=variables)


@pytest.fixture(scope="module")
def one_gpu(tmp_path_factory):
    """A folder with a libcuda.so.1 that reports a T4, which takes TensorFlow as far as opening its libraries."""
    stub = next(built("stubs").rglob("libcuda.so"))
    answers = {
        "cuDeviceGetCount": "(int *n) { *n = 1;",
        "cuDeviceGet": "(int *device) { *device = 0;",
        "cuDriverGetVersion": "(int *version) { *version = 12080;",
        "cuDeviceGetName": "(char *name) { *name = 0;",
        "cuDeviceGetPCIBusId": "(char *slot) { *slot = 0;",
        "cuDeviceComputeCapability": "(int *major, int *minor) { *major = 7; *minor = 5;",
        "cuDeviceGetAttribute": "(int *value, int which) { *value = which == 75 ? 7 : which == 76 ? 5 : 40;",
        "cuDeviceTotalMem_v2": "(long *size) { *size = 1L << 34;",
    }
    names = re.findall(r" T (cu\w+)", subprocess.check_output(["nm", "-D", stub], text=True))
    source = "".join(f"int {name}{answers.get(name, '() {')} return 0; }}\n" for name in names)
    folder = tmp_path_factory.mktemp("driver")
    shutil.copy(compiled(source, "-shared", "-fPIC"), folder / "libcuda.so.1")
    return str(folder)


@pytest.mark.parametrize(
    ("name", "workload", "cuda", "cudnn", "has"),
    [
        ("tensorflow-1.4", "tensorflow", "8.0", "6", None),
        ("tensorflow-1.15", "tensorflow", "10.0", "7", "sm_70"),
        ("tensorflow-2.10", "tensorflow", "11.2", "8", "compute_80"),
        ("tensorflow-2.15", "tensorflow", "12.2", "8", "sm_70"),
        ("cuda-12", "tensorflow", "12.5", "9.10.0", "sm_89"),
        ("cuda-12", "jax", "12.1", "9.8", None),
        ("cuda-12", "onnxruntime", "12.2", "9", "sm_75"),
        ("cuda-12", "cupy", "12", None, None),
        ("cuda-13", "onnxruntime", "13.0", "9", "sm_75"),
        ("cuda-13", "cupy", "13", None, None),
        ("conda-forge", "torch", "12.0", None, "sm_89"),
        ("torch", "torch", "13.0", "9.24.0.43", "sm_120"),
    ],
)
def test_what_a_wheel_is_built_for(name, workload, cuda, cudnn, has):
    found, _ = inspected(name, workload)
    assert (found.cuda.value, found.cudnn.value) == (cuda, cudnn)
    assert has is None or has in found.architectures.value


@pytest.mark.parametrize("name", ["tensorflow-1.15", "tensorflow-2.10", "tensorflow-2.15"])
def test_tensorflow_opens_the_names_that_the_probe_says_from_the_library_that_it_says(name, one_gpu):
    code = "import tensorflow as tf; tf.config.experimental.list_physical_devices('GPU')"
    trace = run(name, code, LD_DEBUG="files", LD_LIBRARY_PATH=one_gpu).stderr
    opened = set(re.findall(r"file=(libcu(?!da\.)\S+) \[0\];  dynamically loaded by \S*/(\S+) ", trace))
    workload, _ = inspected(name, "tensorflow")
    assert opened == {(each.name, os.path.basename(each.opener)) for each in workload.openings if each.opener}


def test_tensorflow_1_4_misses_what_the_loader_says_it_does():
    workload, process = inspected("tensorflow-1.4", "tensorflow")
    listed = subprocess.run(["ldd", workload.openings[0].name], capture_output=True, text=True, env={}).stdout
    missing = set(re.findall(r"(\S+) => not found", listed))
    assert "libcudnn.so.6" in missing
    assert missing == {lookup.name for lookup in process.lookups if lookup.required and lookup.not_found}


@pytest.mark.parametrize(
    ("name", "workload", "code"),
    [
        ("cuda-12", "jax", "import jax_plugins.xla_cuda12 as plugin; plugin._load_nvidia_libraries()"),
        ("cuda-12", "onnxruntime", "import onnxruntime; onnxruntime.preload_dlls()"),
        ("cuda-13", "onnxruntime", "import onnxruntime; onnxruntime.preload_dlls()"),
        ("cuda-13", "cupy", "from cupy_backends.cuda.libs import cublas, nvrtc; nvrtc.getVersion()"),
        ("cuda-13", "torch", "import torch, torchvision, bitsandbytes"),
    ],
)
def test_the_files_that_are_mapped_are_the_ones_that_the_model_takes(name, workload, code):
    done = run(name, f"{code}; print(open('/proc/self/maps').read())")
    mapped = {
        os.path.basename(path): path for path in re.findall(r"/\S+/lib(?:cublas|cudnn|nvrtc)\.so\S*", done.stdout)
    }
    _, process = inspected(name, workload)
    taken = {os.path.basename(each.loaded.path): each.loaded.path for each in process.lookups if each.loaded}
    assert "libcublas" in "".join(mapped.keys() & taken.keys()), done.stderr
    assert all(os.path.samefile(mapped[library], taken[library]) for library in mapped.keys() & taken.keys())


def test_cupy_13_really_cannot_find_the_wheels():
    assert "libcublas.so.12: cannot open" in run("cuda-12", "from cupy_backends.cuda.libs import cublas").stderr
    assert {fault for fault, _ in faults("cuda-12", "RTX 4090", "580.65.06")} == {"library.not-on-path"}


@pytest.mark.parametrize(
    ("name", "gpu", "driver", "folders"),
    [
        ("torch", "RTX 5090", "580.65.06", []),
        ("cuda-13", "RTX 4090", "580.65.06", []),
        (
            "cuda-12",
            "A100",
            "570.133.07",
            ["lib/*/site-packages/nvidia/cublas/lib", "lib/*/site-packages/nvidia/cuda_nvrtc/lib"],
        ),
        ("conda-forge", "RTX 4090", "570.133.07", []),
        ("tensorflow-1.15", "V100", "418.67", []),
        ("planned/tensorflow-2.10", "RTX 3090", "535.183.01", ["lib"]),
        ("planned/torch-1.13", "GTX 1080 Ti", "470.256.02", []),
    ],
)
def test_a_healthy_environment_raises_no_alarm(name, gpu, driver, folders):
    path = ":".join(str(next(part(name).glob(folder))) for folder in folders)
    assert faults(name, gpu, driver, LD_LIBRARY_PATH=path) == []


@pytest.mark.parametrize(
    ("name", "gpu"), [("torch", "GTX 1080 Ti"), ("tensorflow-1.15", "RTX 3090"), ("cuda-12", "V100")]
)
def test_a_gpu_that_the_real_build_does_not_cover(name, gpu):
    assert "gpu.arch-unsupported" in dict(faults(name, gpu, "580.65.06"))


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
def test_the_kernels_that_nvcc_builds_are_read_back(tmp_path):
    sources = [tmp_path / f"{name}.cu" for name in "ab"]
    for source in sources:
        source.write_text(f"__global__ void {source.stem}(int *x) {{ *x = 1; }}")
    targets = ["-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_86,code=[sm_86,compute_86]"]
    subprocess.run([NVCC, "-shared", "-Xcompiler=-fPIC", *targets, *sources, "-o", tmp_path / "k.so"], check=True)
    assert architectures_in(Host(), str(tmp_path / "k.so")) == ("sm_75", "sm_86", "compute_86")


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
def test_the_limits_of_a_real_header_are_those_in_its_own_messages():
    header = next(Path(NVCC).resolve().parent.parent.glob("**/crt/host_config.h")).read_text()
    assert f"gcc versions later than {limits_in(header)['gcc']} are not supported" in header
