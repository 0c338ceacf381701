"""How JAX, ONNX Runtime, CuPy and other packages find their libraries."""

import pytest

from tests.support.compiling import shared_object
from tests.support.machines.gpus import T4
from tests.support.machines.linux_parts import cupy, equip, jax, nvcc_wheel, nvrtc_wheel, onnxruntime, with_kernels

MISSING, OFF_PATH = [("library.missing", "error")], [("library.not-on-path", "error")]


def test_jax_without_its_wheels_is_supplied(venv_machine):
    jax(venv_machine)
    assert venv_machine.faults() == MISSING
    assert "nvidia-cudnn-cu12==9." in " ".join(venv_machine.commands())


def test_jax_refuses_a_cudnn_below_its_pin(venv_machine):
    venv_machine.nvidia_wheels(cudnn="9.5.1.17")
    nvcc_wheel(venv_machine)
    jax(venv_machine)
    assert venv_machine.faults() == [("cudnn.version-mismatch", "error")]


@pytest.mark.parametrize(("preloads", "faults"), [(True, []), (False, OFF_PATH)])
def test_onnxruntime_reaches_wheels_only_by_preloading(venv_machine, preloads, faults):
    venv_machine.nvidia_wheels()
    onnxruntime(venv_machine, preloads=preloads)
    assert venv_machine.faults() == faults
    assert [finding["id"] for finding in venv_machine.findings(info=True)] == ["library.not-on-path"]


@pytest.mark.parametrize(("version", "faults"), [("14.2.0", []), ("13.6.0", OFF_PATH)])
def test_cupy_finds_wheels_from_release_14(venv_machine, version, faults):
    venv_machine.nvidia_wheels()
    nvrtc_wheel(venv_machine)
    cupy(venv_machine, version)
    assert venv_machine.faults() == faults


def extension(machine, name, version, *needs):
    machine.wheel(name, version, {f"{name}/_C.so": shared_object("_C.so", needs)}, ["torch"])


def test_an_extension_reuses_what_torch_has_loaded(venv_machine):
    venv_machine.torch()
    extension(venv_machine, "flash_attn", "2.8.3+cu12torch2.7cxx11abiTRUE", "libtorch_python.so", "libcudart.so.12")
    assert venv_machine.faults() == []


@pytest.mark.parametrize(("version", "cudart"), [("2.8.3", "11.0"), ("2.8.3+cu12torch2.4cxx11abiFALSE", "12")])
def test_an_extension_for_another_torch_is_not_given_another_cuda(venv_machine, version, cudart):
    venv_machine.torch()
    extension(venv_machine, "flash_attn", version, "libtorch_python.so", f"libcudart.so.{cudart}")
    assert venv_machine.faults() == [("framework.package-conflict", "error")]
    (command,) = venv_machine.commands()
    assert command.endswith("uninstall --yes flash-attn")  # which has no kernels for this T4


def test_of_one_library_for_each_cuda_only_one_counts(venv_machine):
    venv_machine.torch()
    needs = {118: "11.0", 126: "12", 130: "13"}
    files = {f"bnb/libbnb_cuda{n}.so": shared_object("libbnb.so", [f"libcudart.so.{so}"]) for n, so in needs.items()}
    venv_machine.wheel("bitsandbytes", "0.50.2", files, ["torch"])
    assert venv_machine.faults() == []


def test_another_cudnn_major_is_supplied_without_breaking_torch(venv_machine):
    venv_machine.torch()
    venv_machine.wheel(
        "ctranslate2", "4.4.0", {"ct2/_ext.so": shared_object("_ext.so", ["libcublas.so.12", "libcudnn.so.8"])}
    )
    assert venv_machine.faults() == MISSING
    commands = " ".join(venv_machine.commands())
    assert "cudnn" in commands and "nvidia-cudnn-cu12" not in commands


def test_a_library_that_opens_cublas_misses_it_only_where_there_is_a_gpu(machine):
    machine.venv()
    library = with_kernels("libct2.so", [], "sm_75", note="libcublas.so.12", padding=1 << 20)
    machine.wheel("ctranslate2", "4.9.4", {"ctranslate2.libs/libct2.so": library})
    assert "library.missing" not in dict(machine.faults())
    equip(machine, T4, python="").ldconfig()
    assert machine.faults() == MISSING


def test_an_optional_plugin_raises_no_alarm(venv_machine):
    venv_machine.wheel(
        "codec", "1.0", {"codec/libplugin.so": shared_object("libplugin.so", ["libnvinfer.so.10", "libav.so.6"])}
    )
    assert venv_machine.faults() == []
