"""The back ends of Ollama and llama.cpp, judged with --app."""

import pytest

from tests.support.compiling import program, shared_object
from tests.support.machines.gpus import GTX_1080_TI, K80, T4
from tests.support.machines.linux_parts import equip, with_kernels

OLLAMA, HOME = "/usr/local/bin/ollama", "/usr/local/lib/ollama"
LLAMA = "/opt/llama/llama-server"
BASE = "libggml-base.so"
BACKENDS = {
    12: ("12.8.90", "compute_50 sm_61 sm_70 sm_75 sm_86"),
    13: ("13.0.96", "compute_75 compute_86 compute_120"),
}


def cuda_backend(machine, folder, major, name="libggml-cuda.so"):
    version, targets = BACKENDS[major]
    needs = [BASE, f"libcudart.so.{major}", f"libcublas.so.{major}", "libcuda.so.1"]
    machine.place(f"{folder}/{name}", with_kernels(name, needs, targets))
    machine.place(f"{folder}/libcudart.so.{version}", shared_object(f"libcudart.so.{major}"))
    machine.link(f"{folder}/libcudart.so.{major}", f"libcudart.so.{version}")
    machine.place(f"{folder}/libcublas.so.{major}", shared_object(f"libcublas.so.{major}"))


def cpu_backend(machine, folder):
    for name in (BASE, "libggml-cpu-haswell.so"):
        machine.place(f"{folder}/{name}", shared_object(name))


def ollama(machine, gpu=T4, driver="580.65.06", majors=(12, 13)):
    if gpu:
        equip(machine, gpu, driver=driver, python="")
    machine.place(OLLAMA, program())
    cpu_backend(machine, HOME)
    for major in majors:
        cuda_backend(machine, f"{HOME}/cuda_v{major}", major)
    return machine


def folder_in_use(machine):
    [workload] = machine.context(app=OLLAMA).snapshot.workloads
    return workload.backend.folder.removeprefix(f"{HOME}/")


@pytest.mark.parametrize(
    ("gpu", "driver", "folder"),
    [(T4, "580.65.06", "cuda_v13"), (T4, "570.133.07", "cuda_v12"), (GTX_1080_TI, "580.65.06", "cuda_v12")],
)
def test_ollama_takes_the_newest_back_end_that_works(machine, gpu, driver, folder):
    ollama(machine, gpu, driver)
    assert machine.faults("--app", OLLAMA) == [] and folder_in_use(machine) == folder


def test_a_missing_library_matters_only_once_no_back_end_is_whole(machine):
    ollama(machine).remove(f"{HOME}/cuda_v13/libcublas.so.13")
    assert machine.faults("--app", OLLAMA) == [] and folder_in_use(machine) == "cuda_v12"
    machine.remove(f"{HOME}/cuda_v12/libcublas.so.12")
    assert machine.faults("--app", OLLAMA) == [("library.missing", "error")]


@pytest.mark.parametrize(
    ("gpu", "driver", "majors", "fault"),
    [
        (K80, "470.256.02", (12, 13), "gpu.arch-unsupported"),
        (GTX_1080_TI, "580.65.06", (13,), "gpu.arch-unsupported"),
        (T4, "470.256.02", (12, 13), "driver.too-old"),
        (T4, "580.65.06", (), "framework.cpu-only"),
    ],
)
def test_why_ollama_falls_back_to_the_cpu(machine, gpu, driver, majors, fault):
    assert ollama(machine, gpu, driver, majors).faults("--app", OLLAMA) == [(fault, "error")]


@pytest.mark.parametrize(("gpu", "driver", "least"), [(T4, "535.183.01", 550), (GTX_1080_TI, "550.144.03", 570)])
def test_ollama_has_a_driver_floor_of_its_own(machine, gpu, driver, least):
    ollama(machine, gpu, driver)
    assert machine.faults("--app", OLLAMA) == []
    machine.place(f"{HOME}/llama-server", program())
    assert machine.faults("--app", OLLAMA) == [("driver.too-old", "error")]
    assert f"driver {least} or newer" in machine.said("--app", OLLAMA)
    assert "needs driver 570" in str(machine.steps("--app", OLLAMA))


def test_the_folder_that_the_user_names_is_the_one_judged(machine):
    ollama(machine, GTX_1080_TI)
    assert machine.fault_ids("--app", OLLAMA, "--env", "OLLAMA_LLM_LIBRARY=cuda_v13") == ["gpu.arch-unsupported"]


def test_without_a_gpu_no_back_end_has_to_load(machine):
    ollama(machine.gpus(), gpu=None)
    assert "library.missing" not in machine.fault_ids("--app", OLLAMA)


def test_back_ends_that_are_not_found_are_a_skip(machine):
    ollama(machine).remove(HOME)
    report = machine.run("check", "--json", "--app", OLLAMA).json
    assert not report["findings"] and "framework.cpu-only" in [skip["id"] for skip in report["skipped"]]


@pytest.fixture
def llama(machine):
    equip(machine, GTX_1080_TI, driver="580.65.06", python="")
    machine.place(LLAMA, program([BASE], rpath="$ORIGIN"))
    cpu_backend(machine, "/opt/llama")
    return machine


def test_llama_cpp_for_the_cpu_is_named_and_one_for_vulkan_is_not(llama):
    assert llama.faults("--app", LLAMA) == [("framework.cpu-only", "error")]
    assert "-DGGML_CUDA=ON" in llama.said("--app", LLAMA)
    llama.place("/opt/llama/libggml-vulkan.so", shared_object("libggml-vulkan.so"))
    assert llama.faults("--app", LLAMA) == []


@pytest.mark.parametrize("is_linked", [True, False])
@pytest.mark.parametrize(("major", "faults"), [(12, []), (13, ["gpu.arch-unsupported"])])
def test_llama_cpp_is_judged_by_the_kernels_of_its_back_end(llama, is_linked, major, faults):
    name = "libggml-cuda.so.0" if is_linked else "libggml-cuda.so"
    cuda_backend(llama, "/opt/llama", major, name)
    if is_linked:
        llama.place(LLAMA, program([BASE, name], rpath="$ORIGIN"))
    assert llama.fault_ids("--app", LLAMA) == faults
