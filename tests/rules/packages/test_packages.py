import subprocess
import sys

import pytest

from tests.support.compiling import shared_object
from tests.support.machines.gpus import T4, V100
from tests.support.machines.linux_parts import cudnn_header, equip, jax, nvcc_wheel, onnxruntime, tensorflow_on_wheels

CONFLICT, CPU, CUDNN = "framework.package-conflict", "framework.cpu-only", "cudnn.version-mismatch"
PLATFORM = "framework.platform-unsupported"
CPU_BUILDS = {
    "torch==2.7.1+cu": lambda machine: machine.torch(cuda=""),
    "jax[cuda12]==0.6.2": lambda machine: jax(machine, major=0),
    "onnxruntime-gpu[cuda,cudnn]==1.22.0": lambda machine: onnxruntime(machine, major=0),
}


@pytest.mark.parametrize("wanted", CPU_BUILDS)
def test_a_cpu_build_gets_the_gpu_build_of_its_version(venv_machine, wanted):
    CPU_BUILDS[wanted](venv_machine)
    assert venv_machine.faults() == [(CPU, "error")]
    assert wanted in " ".join(venv_machine.commands())


@pytest.mark.parametrize("wanted", CPU_BUILDS)
def test_a_cpu_build_is_right_without_a_gpu(machine, wanted):
    machine.venv()
    CPU_BUILDS[wanted](machine)
    assert CPU not in [finding["id"] for finding in machine.findings(info=True)]


def test_a_cpu_onnxruntime_beside_a_gpu_torch_is_only_worth_knowing(venv_machine):
    venv_machine.torch()
    onnxruntime(venv_machine, major=0)
    assert [(f["id"], f["severity"]) for f in venv_machine.findings(info=True)] == [(CPU, "info")]


def test_two_builds_of_onnxruntime_are_both_removed(venv_machine):
    venv_machine.nvidia_wheels()
    onnxruntime(venv_machine)
    onnxruntime(venv_machine, major=0)
    assert venv_machine.faults() == [(CONFLICT, "error")]
    removal, install = venv_machine.commands()
    assert removal.endswith("onnxruntime onnxruntime-gpu") and "onnxruntime-gpu[cuda,cudnn]==1.22.0" in install


@pytest.mark.parametrize(("last", "severity"), [("onnxruntime", "error"), ("onnxruntime_gpu", "warning")])
def test_which_old_onnxruntime_came_last_is_told_by_its_modules_size(venv_machine, last, severity):
    venv_machine.toolkit("11.8.89", cudnn="8.9.2")
    onnxruntime(venv_machine, "1.16.3", major=11, cudnn=8)
    assert "built for CUDA 11.8" in venv_machine.run("check").words
    onnxruntime(venv_machine, "1.16.3", major=0)
    venv_machine.remove(f"{venv_machine.site}/onnxruntime/capi/build_and_package_info.py")
    module = "onnxruntime/capi/onnxruntime_pybind11_state.so"
    size = (venv_machine / f"{venv_machine.site}/{module}").stat().st_size
    for name in ("onnxruntime", "onnxruntime_gpu"):
        record = venv_machine / f"{venv_machine.site}/{name}-1.16.3.dist-info/RECORD"
        record.write_text(record.read_text().replace(f"{module},,{size}", f"{module},sha256=x,{size + (name != last)}"))
    assert venv_machine.faults() == [(CONFLICT, severity)]


def test_tensorflow_and_its_gpu_twin_of_one_version_are_one_build(tensorflow_machine):
    tensorflow_machine.wheel("tensorflow-gpu", "2.10.1", {"tensorflow/twin.so": shared_object("twin.so")})
    assert tensorflow_machine.faults() == []


def test_wheels_that_overwrote_each_other_go_and_the_pinned_one_comes_back(venv_machine):
    venv_machine.torch()
    venv_machine.wheel(
        "nvidia-cudnn-cu11", "9.1.0.70", {"nvidia/cudnn/lib/libcudnn.so.9": shared_object("libcudnn.so.9")}
    )
    assert venv_machine.faults() == [(CONFLICT, "warning")]
    removal, install = venv_machine.commands()
    assert removal.endswith("nvidia-cudnn-cu11 nvidia-cudnn-cu12") and install.endswith("nvidia-cudnn-cu12==9.5.1.17")


def test_wheels_that_share_a_folder_but_no_library_are_healthy(venv_machine):
    venv_machine.torch()
    venv_machine.wheel(
        "nvidia-cublas-cu11", "11.11.3.6", {"nvidia/cublas/lib/libcublas.so.11": shared_object("libcublas.so.11")}
    )
    assert venv_machine.faults() == []


@pytest.mark.parametrize(
    ("version", "requires", "severity"),
    [
        ("0.22.1+cu126", ["torch (==2.7.1)"], None),
        ("0.22.1", [], None),
        ("0.22.1+cu118", ["torch (==2.7.1)"], "error"),
        ("0.22.1+cu128", ["torch==2.7.1"], "warning"),
        ("0.22.1+cpu", [], "warning"),
        ("0.20.1+cu126", ["torch (==2.5.1)"], "error"),
        ("0.20.1", [], "error"),
    ],
)
def test_torchvision_follows_torch_which_stays(venv_machine, version, requires, severity):
    venv_machine.torch()
    venv_machine.wheel("torchvision", version, {}, requires)
    assert venv_machine.faults() == ([(CONFLICT, severity)] if severity else [])
    wanted = [["torchvision==0.22.1+cu126", "torch==2.7.1+cu126"]] if severity else []
    assert [command.split()[-2:] for command in venv_machine.commands()] == wanted


@pytest.mark.parametrize(
    ("pin", "faults"),
    [
        ("nvidia-nvjitlink-cu12==12.6.77", []),
        ("nvidia-nvjitlink-cu12==12.4.127", []),
        ('nvidia-nvjitlink-cu12==12.8.93; platform_system == "Windows"', []),
        ('nvidia-nvjitlink-cu12==12.8.93; extra == "more"', []),
        ("nvidia-nvjitlink-cu12==what", []),
        ('nvidia-nvjitlink-cu12==12.8.93; platform_system == "Linux"', [(CONFLICT, "error")]),
        ("nvidia-cublas-cu12 (>=12.8)", [(CONFLICT, "warning")]),
        ("cuda-toolkit[cublas]==12.8.1", [(CONFLICT, "warning")]),
        ("cuda-toolkit[cufft]==12.8.1", []),
    ],
)
def test_only_a_wheel_older_than_its_pin_is_a_fault(venv_machine, pin, faults):
    venv_machine.torch()
    venv_machine.wheel("cuda-toolkit", "12.8.1", {}, ['nvidia-cublas-cu12==12.8.4.1.*; extra == "cublas"'])
    venv_machine.append(f"{venv_machine.site}/torch-2.7.1+cu126.dist-info/METADATA", f"Requires-Dist: {pin}\n")
    assert venv_machine.faults() == faults
    assert ["12.8" in command for command in venv_machine.commands()] == [True] * len(faults)


@pytest.mark.parametrize(
    ("pin", "is_parsed"),
    [("==12.6.77", False), ("==12.6.77.*", False), ("<13,>=12.4", False), ("==12.8.93", True)],
)
def test_the_requirement_parser_is_imported_only_for_a_pin_that_may_be_broken(venv_machine, pin, is_parsed):
    venv_machine.torch()
    line = f'Requires-Dist: nvidia-nvjitlink-cu12{pin}; platform_system == "Linux"\n'
    venv_machine.append(f"{venv_machine.site}/torch-2.7.1+cu126.dist-info/METADATA", line)
    code = "import sys\nfrom cudafix.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    flags = ["--root", venv_machine.root, "--python", "/srv/env", "--gpu", "T4", "--driver", "570.86.15"]
    done = subprocess.run([sys.executable, "-c", code, "check", *flags], capture_output=True, text=True)
    assert "PyTorch" in done.stdout
    assert ("packaging.requirements" in done.stdout.split()) == is_parsed


@pytest.mark.parametrize(("version", "faults"), [("2.7.1", []), ("2.1.0", [(CONFLICT, "warning")])])
def test_pip_over_conda(machine, version, faults):
    equip(machine, T4, python="").conda("3.11")
    machine.torch()
    machine.write(f"/srv/conda/conda-meta/pytorch-{version}-cuda_0.json", "{}")
    assert machine.faults() == faults
    assert any(" remove " in command for command in machine.commands()) == bool(faults)


@pytest.mark.parametrize(("plugin", "faults"), [("0.6.2", []), ("0.5.3", [(CONFLICT, "error")])])
def test_the_jax_plugin_matches_jaxlib(venv_machine, plugin, faults):
    venv_machine.nvidia_wheels(cudnn="9.10.2.21")
    nvcc_wheel(venv_machine)
    jax(venv_machine, plugin=plugin)
    assert venv_machine.faults() == faults


@pytest.mark.parametrize(("cudnn", "faults"), [("8.1.1", [(CUDNN, "error")]), ("8.6.0", []), ("8.9.7", [])])
def test_cudnn_may_be_newer_than_the_build_but_not_older(venv_machine, cudnn, faults):
    venv_machine.toolkit("11.8.89", cudnn=cudnn)
    venv_machine.tensorflow("2.13.1", "11.8")
    assert venv_machine.faults() == faults
    assert any("nvidia-cudnn-cu11==8.9" in command for command in venv_machine.commands()) == bool(faults)


def test_the_table_says_nothing_of_a_tensorflow_built_for_another_cuda(venv_machine):
    venv_machine.toolkit("11.2.152", cudnn="8.1.1")
    venv_machine.tensorflow("2.13.1", "11.2")
    assert venv_machine.faults() == []


def test_torch_gets_back_the_cudnn_that_it_pins(venv_machine):
    venv_machine.torch()
    venv_machine.remove(f"{venv_machine.site}/nvidia_cudnn_cu12-9.5.1.17.dist-info")
    venv_machine.nvidia_wheels(cudnn="9.3.0.75")
    assert venv_machine.faults() == [(CUDNN, "error")]
    assert [command.split()[-1] for command in venv_machine.commands()] == ["nvidia-cudnn-cu12==9.5.1.17"]


def test_a_wheels_header_outranks_a_stale_dist_info(venv_machine):
    venv_machine.torch()
    venv_machine.nvidia_wheels(cudnn="9.3.0.75")
    cudnn_header(venv_machine, "9.3.0", f"{venv_machine.site}/nvidia/cudnn/include")
    assert venv_machine.faults() == [(CUDNN, "error")]


def test_parts_of_two_cudnn_releases(tensorflow_machine):
    tensorflow_machine.library(tensorflow_machine.lib, "libcudnn_ops_infer.so.8", "8.9.7")
    assert tensorflow_machine.faults() == [(CUDNN, "error")]


def test_a_bad_cudnn_ahead_of_a_good_one_is_mended_by_the_path_alone(machine):
    tensorflow_on_wheels(equip(machine, V100))
    for part in ("", "_graph", "_ops", "_cnn"):
        machine.library("/opt/cudnn/lib", f"libcudnn{part}.so.9", "9.29.0")
    machine.variables["LD_LIBRARY_PATH"] = "/opt/cudnn/lib"
    assert machine.faults() == [("gpu.arch-unsupported", "error")]
    assert machine.commands()[-1] == "unset LD_LIBRARY_PATH"


def test_an_environment_from_another_processor(venv_machine):
    venv_machine.torch()
    path = venv_machine / f"{venv_machine.site}/torch/lib/libtorch_global_deps.so"
    content = path.read_bytes()
    path.write_bytes(content[:18] + (183).to_bytes(2, "little") + content[20:])
    assert venv_machine.faults() == [(PLATFORM, "error")]
    assert "aarch64" in venv_machine.findings()[0]["evidence"][0]


def test_nvidias_placeholder_wheels(venv_machine):
    venv_machine.wheel("nvidia-nccl-cu12", "0.0.1.dev5", {})
    assert venv_machine.faults() == [(PLATFORM, "warning")]


def test_tensorflow_1_6_takes_only_its_own_minor_of_cudnn(machine):
    equip(machine, V100, python="3.6")
    for name in ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse"):
        machine.library("/usr/lib/x86_64-linux-gnu", f"lib{name}.so.9.0", "9.0.176")
    machine.library("/usr/lib/x86_64-linux-gnu", "libcudnn.so.7", "7.6.5")
    linked = shared_object("_pywrap.so", ["libcudart.so.9.0", "libcudnn.so.7"])
    machine.wheel("tensorflow-gpu", "1.6.0", {"tensorflow/python/_pywrap_tensorflow_internal.so": linked})
    assert machine.faults() == [(CUDNN, "error")]
    assert "cuDNN 7.0.5" in machine.steps()[0]["title"]


def test_a_cpu_build_that_is_newer_than_the_matrix_is_not_downgraded(venv_machine):
    venv_machine.torch("2.31.0", cuda="")
    assert [step["manual"] for step in venv_machine.steps()] == [True]


def test_without_a_gpu_tensorflow_misses_no_cuda(machine):
    machine.venv()
    machine.tensorflow()
    assert machine.faults() == [("gpu.absent", "warning")]


def test_the_cudnn_of_one_framework_is_not_removed_for_another(machine):
    equip(machine, T4, driver="580.65.06").nvidia_wheels()
    machine.remove(f"{machine.site}/nvidia_cudnn_cu12-9.5.1.17.dist-info")
    machine.torch("2.9.1", "13.0.96", "9.13.0.50", "sm_75")
    onnxruntime(machine)
    assert machine.faults("--only", CUDNN) == [(CUDNN, "warning")]
    assert [step["manual"] for step in machine.steps("--only", CUDNN)] == [True]


def test_a_build_that_is_too_new_for_the_driver_is_not_also_supplied(machine):
    equip(machine, T4, driver="535.183.01")
    onnxruntime(machine, "1.28.0", major=13, targets="sm_75")
    (install,) = machine.commands()
    assert "onnxruntime-gpu[cuda,cudnn]==1.26.0" in install


def test_conda_forges_layout(machine):
    equip(machine, V100, python="").conda("3.11")
    machine.torch(architectures="sm_80")
    (machine / f"{machine.site}/torch/lib/libtorch_python.so").rename(machine / "/srv/conda/lib/libtorch_python.so")
    machine.write("/srv/conda/conda-meta/libcufft-11.4.1.4-h0_0.json", "{}")
    machine.library("/srv/conda/targets/x86_64-linux/lib", "libcufft.so.11", "11.4.1.4")
    for name in ("libcufft.so.11", "libcufft.so.11.4.1.4"):
        machine.link(f"/srv/conda/lib/{name}", "../targets/x86_64-linux/lib/libcufft.so.11.4.1.4")
    assert machine.faults("--only", "link.*", "--only", "gpu.*") == [("gpu.arch-unsupported", "error")]
