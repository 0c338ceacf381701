"""Numba's CUDA target, on stand-in wheels. tests/lab/test_numba_cuda.py has the real ones."""

import pytest

from tests.support.commands import cudafix
from tests.support.compiling import shared_object
from tests.support.machines import WindowsMachine
from tests.support.machines.gpus import GTX_1080_TI
from tests.support.machines.linux_parts import equip, nvrtc_wheel

REQUIRES = ["numba>=0.60.0", "cuda-bindings<14.0.0,>=12.9.1", "cuda-pathfinder<2.0.0,>=1.4.0"]
MISSING = [("library.missing", "error")]
SMI = "NVIDIA-SMI 550.107.02 Driver Version: 550.107.02 CUDA Version: 12.4\nGPU 0: Tesla T4 (UUID: GPU-1)\n"


def numba_cuda(machine, bindings="12.9.4", version="0.30.4", numba="0.65.0"):
    machine.wheel("numba", numba, {"numba/__init__.py": ""})
    machine.wheel("numba-cuda", version, {"numba_cuda/__init__.py": ""}, REQUIRES)
    machine.wheel("cuda-bindings", bindings, {"cuda/bindings/__init__.py": ""})
    machine.wheel("cuda-pathfinder", "1.10.2", {"cuda/pathfinder/__init__.py": ""})


def nvvm_wheel(machine):
    files = {"nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so": shared_object("libnvvm.so.4")}
    machine.wheel("nvidia-cuda-nvcc-cu12", "12.6.77", files)


def toolkit_with_nvvm(machine, version, **options):
    home = f"/opt/toolkits/{version}"
    machine.toolkit(f"{version}.1", home=home, **options)
    machine.library(f"{home}/lib64", f"libnvrtc.so.{version[:2]}", f"{version}.1")
    machine.place(f"{home}/nvvm/lib64/libnvvm.so.4", shared_object("libnvvm.so.4"))
    return home


def plan_for(*specs, gpu="T4", driver="580.65.06"):
    plan = cudafix("plan", "--json", *specs, "--os", "ubuntu24.04", "--gpu", gpu, "--driver", driver).json
    return plan["stack"], [word for step in plan["steps"] for command in step["commands"] for word in command]


def test_plain_numba_is_not_judged(venv_machine):
    venv_machine.wheel("numba", "0.65.0", {"numba/cuda/__init__.py": ""})
    venv_machine.wheel("cuda-bindings", "13.0.3", {"cuda/bindings/__init__.py": ""})
    assert venv_machine.findings(info=True) == []
    assert "Numba" not in venv_machine.run("check").out


def test_a_file_with_plain_numba_keeps_it_as_it_is(tmp_path):
    (tmp_path / "requirements.txt").write_text("torch\nnumba==0.60.0\n")
    stack, words = plan_for("-r", tmp_path / "requirements.txt")
    assert "numba-cuda" not in stack
    assert "numba==0.60.0" in words


def test_it_is_healthy_on_nvidias_wheels(venv_machine):
    numba_cuda(venv_machine)
    nvrtc_wheel(venv_machine)
    nvvm_wheel(venv_machine)
    assert venv_machine.faults() == []
    assert "Numba-CUDA" in venv_machine.run("check").out


@pytest.mark.parametrize("version", ["12.6", "13.0"])
def test_it_is_healthy_on_any_toolkit_that_the_loader_searches(venv_machine, version):
    numba_cuda(venv_machine)
    toolkit_with_nvvm(venv_machine, version)
    assert venv_machine.faults() == []


def test_it_is_healthy_on_the_toolkit_in_cuda_home(venv_machine):
    numba_cuda(venv_machine)
    venv_machine.variables["CUDA_HOME"] = toolkit_with_nvvm(venv_machine, "12.6", configured=False)
    assert "library" not in " ".join(id for id, _ in venv_machine.faults())


def test_without_its_extra_it_is_supplied(venv_machine):
    numba_cuda(venv_machine)
    assert venv_machine.faults() == MISSING
    assert "cuda-toolkit[nvcc,nvrtc]==12." in venv_machine.commands()[0]


def test_nvrtc_alone_as_pytorch_brings_it_is_not_enough(venv_machine):
    numba_cuda(venv_machine)
    nvrtc_wheel(venv_machine)
    assert [finding["subject"] for finding in venv_machine.findings()] == ["libnvvm.so.4"]


def test_without_a_gpu_it_misses_nothing(machine):
    machine.venv("3.11")
    numba_cuda(machine)
    assert "library.missing" not in dict(machine.faults())


def test_a_release_from_before_cuda_bindings_is_not_judged_by_them(venv_machine):
    venv_machine.wheel("numba-cuda", "0.4.0", {"numba_cuda/__init__.py": ""})
    venv_machine.wheel("cuda-bindings", "13.0.3", {"cuda/bindings/__init__.py": ""})
    assert venv_machine.faults() == []


def test_cuda_13_on_an_older_driver_is_replaced(venv_machine):
    numba_cuda(venv_machine, "13.0.3")
    assert ("driver.too-old", "error") in venv_machine.faults()
    assert "numba-cuda[cu12]==0.30.4" in " ".join(venv_machine.commands())


def test_cuda_13s_nvrtc_counts_whatever_the_bindings_and_is_removed(venv_machine):
    numba_cuda(venv_machine)
    nvrtc_wheel(venv_machine)
    nvvm_wheel(venv_machine)
    venv_machine.wheel(
        "nvidia-cuda-nvrtc", "13.0.88", {"nvidia/cu13/lib/libnvrtc.so.13": shared_object("libnvrtc.so.13")}
    )
    assert venv_machine.faults() == [("driver.too-old", "error")]
    assert "nvidia-cuda-nvrtc" in venv_machine.commands()[0].split()


def test_cuda_13_does_not_serve_a_pascal_card(machine):
    numba_cuda(equip(machine, GTX_1080_TI, driver="580.65.06"), "13.0.3")
    assert machine.findings()[0]["id"] == "gpu.arch-unsupported"


@pytest.mark.parametrize(
    ("spec", "gpu", "driver", "extra"),
    [
        ("numba-cuda", "T4", "580.65.06", "cu13"),
        ("numba-cuda", "T4", "550.107.02", "cu12"),
        ("numba-cuda", "GTX 1080 Ti", "580.65.06", "cu12"),
        ("numba-cuda[cu12]", "T4", "580.65.06", "cu12"),
    ],
)
def test_a_plan_takes_the_extra_that_fits(spec, gpu, driver, extra):
    stack, words = plan_for(spec, gpu=gpu, driver=driver)
    assert f"numba-cuda[{extra}]=={stack['numba-cuda']}" in words


def test_a_plan_caps_what_an_older_release_cannot_import_with():
    _, words = plan_for("numba-cuda==0.28.2")
    assert {"numba<0.66", "numpy<2.5"} <= set(words)


@pytest.mark.parametrize(
    ("listed", "faults"),
    [
        ("numba-cuda 0.30.4\ncuda-bindings 13.0.3\n", ["driver.too-old"]),
        ("numba-cuda 0.30.4\ncuda-bindings 12.9.4\n", []),
        ("numba-cuda 0.4.0\ncuda-bindings 13.0.3\n", []),
        ("cuda-bindings 13.0.3\n", []),
    ],
)
def test_a_pasted_list_is_judged(tmp_path, listed, faults):
    (tmp_path / "paste").write_text(f"{SMI}numba 0.65.0\n{listed}")
    findings = cudafix("explain", "--json", tmp_path / "paste").json["findings"]
    assert [finding["id"] for finding in findings if finding["severity"] != "info"] == faults


def test_a_snapshot_is_judged_and_repaired_as_its_machine_is(venv_machine, tmp_path):
    numba_cuda(venv_machine)
    venv_machine.run("snapshot", "-o", tmp_path / "snapshot.json")
    replayed = cudafix("check", "--json", "--from", tmp_path / "snapshot.json").json
    assert [finding["id"] for finding in replayed["findings"]] == ["library.missing"]
    steps = cudafix("plan", "--json", "--from", tmp_path / "snapshot.json").json["steps"]
    assert [step["title"] for step in steps] == [step["title"] for step in venv_machine.steps()]


def test_a_snapshot_can_plan_a_new_environment_for_it(venv_machine, tmp_path):
    venv_machine.run("snapshot", "-o", tmp_path / "snapshot.json")
    plan = cudafix("plan", "--json", "numba-cuda", "python==3.12", "--from", tmp_path / "snapshot.json").json
    assert "numba-cuda-0.30-env" in plan["steps"][0]["title"]


@pytest.mark.parametrize(("toolkit", "faults"), [("", ["library.missing"]), ("12.4", [])])
def test_on_windows_it_needs_nvrtc(tmp_path, toolkit, faults):
    pc = WindowsMachine(tmp_path / "drives")
    pc.gpu()
    pc.driver()
    pc.venv()
    pc.wheel("numba-cuda", "0.30.4", requires=[REQUIRES[1]])
    pc.wheel("cuda-bindings", "12.9.4")
    if toolkit:
        pc.toolkit(toolkit, on_path=False)
    assert pc.fault_ids() == faults


@pytest.mark.parametrize(
    ("version", "numba", "numpy", "caps"),
    [
        ("0.30.4", "0.68.1", "2.5.0", ["numpy<2.5"]),
        ("0.30.3", "0.66.0", "2.4.6", ["numba<0.66"]),
        ("0.24.0", "0.66.0", "2.4.0", ["numba<0.66", "numpy<2.4"]),
        ("0.30.4", "0.68.1", "2.4.6", []),
        ("0.30.3", "0.65.1", "2.4.6", []),
        ("0.31.0", "0.68.1", "2.5.0", []),
        ("0.30.4+patched", "0.68.1", "2.5.0", []),
        ("0.30.4", "0.68.1", "2.5.0.dev0", []),
    ],
)
def test_a_package_that_it_cannot_run_beside_is_lowered(venv_machine, version, numba, numpy, caps):
    numba_cuda(venv_machine, version=version, numba=numba)
    nvrtc_wheel(venv_machine)
    nvvm_wheel(venv_machine)
    venv_machine.wheel("numpy", numpy, {"numpy/__init__.py": ""})
    assert venv_machine.faults() == ([("framework.package-conflict", "error")] if caps else [])
    words = [word for step in venv_machine.steps() for command in step["commands"] for word in command]
    assert [word for word in words if "<" in word] == caps


def test_a_cap_that_is_not_fatal_is_no_error(venv_machine):
    venv_machine.torch("2.2.2")  # built for NumPy 1: it is imported, and fails only to exchange arrays
    venv_machine.wheel("numpy", "2.5.0", {"numpy/__init__.py": ""})
    assert venv_machine.faults() == [("framework.package-conflict", "warning")]


@pytest.mark.parametrize(("from_conda", "steps"), [("numpy-2.5.0", 1), ("numba-cuda-0.30.4", 0)])
def test_condas_numpy_is_lowered_by_conda_and_its_numba_cuda_is_trusted(machine, from_conda, steps):
    equip(machine, python="").conda("3.12")
    numba_cuda(machine)
    nvrtc_wheel(machine)
    nvvm_wheel(machine)
    machine.wheel("numpy", "2.5.0", {"numpy/__init__.py": ""})
    machine.write(f"/srv/conda/conda-meta/{from_conda}-py312_0.json", "{}")
    commands = machine.commands()
    assert len(commands) == steps
    assert all("numpy<2.5" in command and "pip" not in command.split() for command in commands)
