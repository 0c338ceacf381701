"""A project's own CUDA kernels, compiled by `install -r` with the real PyTorch and the real nvcc."""

import shutil
import subprocess

import pytest

from cudafix.host import state
from tests.support.commands import cudafix
from tests.support.environments import fingerprint
from tests.support.lab import PLAIN, built

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="tiny-kernels",
    version="1.0",
    ext_modules=[CUDAExtension("tiny_kernels", ["halve.cu", "module.cpp"])],
    cmdclass={"build_ext": BuildExtension},
)
"""
KERNEL = """
#include <cuda_fp16.h>

__global__ void halve(__half *x) { x[threadIdx.x] = __hmul(x[threadIdx.x], __float2half(0.5f)); }
void launch(void *x) { halve<<<1, 32>>>(static_cast<__half *>(x)); }
"""
# torch/extension.h would take minutes to compile.
MODULE = """
#include <Python.h>
#include <c10/core/DeviceType.h>

static PyObject *device(PyObject *, PyObject *) {
  return PyUnicode_FromString(c10::DeviceTypeName(c10::DeviceType::CUDA).c_str());
}
static PyMethodDef methods[] = {{"device", device, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny_kernels", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_tiny_kernels() { return PyModule_Create(&module); }
"""


@pytest.fixture
def prefix():
    """A copy of the lab's PyTorch. It is made of hard links, so it has to lie beside the original."""
    copy = built("torch").with_name("case-building")
    shutil.rmtree(copy, ignore_errors=True)
    subprocess.run(["cp", "-al", built("torch"), copy], check=True)
    yield copy
    shutil.rmtree(copy)


def architectures(prefix):
    cuobjdump = next(built("cuobjdump").glob("lib/*/site-packages/nvidia/*/bin/cuobjdump"))
    (binary,) = prefix.glob("lib/*/site-packages/tiny_kernels*.so")
    listed = subprocess.check_output([cuobjdump, "--list-elf", binary], text=True)
    return {line.split(".")[-2] for line in listed.splitlines()}


def test_a_projects_kernels_are_compiled_for_the_gpu_repaired_and_undone(prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "SYSTEM_STORE", str(tmp_path / "state"))
    kernels = tmp_path / "third_party/kernels"
    kernels.mkdir(parents=True)
    for name, text in {"setup.py": SETUP, "halve.cu": KERNEL, "module.cpp": MODULE}.items():
        (kernels / name).write_text(text)
    (tmp_path / "requirements.txt").write_text("torch\nthird_party/kernels\n")
    machine = ["--python", prefix, "--gpu", "RTX 4090", "--driver", "580.65.06", *(f"--env={name}=" for name in PLAIN)]
    install = ["install", "-r", tmp_path / "requirements.txt", *machine, "--yes", "--json"]
    sources, names = fingerprint(kernels), sorted(prefix.rglob("*"))

    result = cudafix(*install)
    assert result.status == 0, result.words
    assert architectures(prefix) == {"sm_89"}
    program = "import torch, tiny_kernels; print(tiny_kernels.device())"
    assert subprocess.check_output([prefix / "bin/python", "-B", "-c", program], text=True) == "CUDA\n"
    assert fingerprint(kernels) == sources

    checked = cudafix("check", *machine, "--json")
    assert checked.status == 0 and [each for each in checked.json["findings"] if each["severity"] != "info"] == []
    assert cudafix(*install, "--dry-run").json["steps"] == []

    repaired = cudafix("repair", *(word if word != "RTX 4090" else "H100" for word in machine), "--yes")
    assert repaired.status == 0 and architectures(prefix) == {"sm_90"}, repaired.words
    assert cudafix("undo", "--yes").status == 0 and architectures(prefix) == {"sm_89"}

    assert cudafix("undo", "--yes").status == 0
    assert sorted(prefix.rglob("*")) == names
    for path in names:
        original = built("torch") / path.relative_to(prefix)
        assert path.is_dir() or path.is_symlink() or path.samefile(original), path
