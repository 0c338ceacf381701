import re

import pytest

from cudafix.model.errors import UsageError
from cudafix.model.facts import known
from cudafix.model.snapshot import Toolkit
from cudafix.planning.plans import plan_stack
from cudafix.projects import Spec


@pytest.mark.parametrize(
    ("specs", "where", "stack"),
    [
        ("torch", ("TITAN V", "580.82.07", "ubuntu24.04"), {"torch": "2.14.1+cu126", "driver": "580.82.07"}),
        ("torch", ("L4", "550.107.02", "alma9.4"), {"torch": "2.14.1+cu126"}),
        ("torch", ("T4", "470.256.02", "ubuntu20.04"), {"torch": "2.7.1+cu118"}),
        ("torch", ("K80", "470.256.02", "ubuntu20.04"), {"torch": "2.3.1+cu118"}),  # cuDNN 9 has no Kepler
        ("torch", ("T4", "535.183.01", "centos7"), {"torch": "2.6.0+cu124"}),  # glibc 2.17
        ("torch==2.16", ("T4", "535.183.01", "ubuntu24.04"), {"torch": "2.16.0+cu132", "driver": "580"}),
        ("torch", ("GTX 1070", "590.48.01", "ubuntu24.04"), {"driver": "580"}),
        ("torchvision==0.15", ("T4", "535.183.01"), {"torch": "2.0.1+cu117", "torchvision": "0.15.2"}),
        ("torch cuda==11.8", ("T4", "535.183.01"), {"torch": "2.7.1+cu118"}),
        ("tensorflow==1.12", ("P100", "410.79", "ubuntu16.04"), {"cuda": "9.0", "python": "3.5"}),
        ("tensorflow", ("RTX 2070", "560.94", "windows11"), {"tensorflow": "2.10.1", "cuda": "11.2"}),
        ("tensorflow", ("GTX 970", "570.133.07"), {"tensorflow": "2.16.2"}),
        ("jax", ("P40", "580.65.06"), {"cuda": "12.9", "cudnn": "9.10.2"}),
        ("jax", ("H100", "580.65.06"), {"cuda": "13.5"}),
        ("jax cuda==12.4", ("H100", "580.65.06"), {"cuda": "12.4"}),
        ("tensorflow==2.19 jax", ("H100", "580.65.06"), {"jax": "0.11.2"}),  # JAX 0.12 needs a newer NumPy
        ("tensorflow==2.17 cupy", ("H100", "580.65.06"), {"cupy": "13.6.0"}),
        ("onnxruntime", ("T4", "550.107.02"), {"onnxruntime": "1.26.0"}),
        ("torch tensorflow", ("A100", "580.65.06"), {"torch": "2.14.1+cu126", "tensorflow": "2.22.0"}),
        ("torch==2.0", ("RTX 4090", "550.107.02"), {"torch": "2.0.1+cu118"}),  # 11.7 predates it
        ("tensorflow keras==2.2.4", ("T4", "550.107.02"), {"tensorflow": "1.15.5"}),
        ("tensorflow 2.10", ("T4", "nvidia-driver-535", "jammy"), {"tensorflow": "2.10.1", "driver": "535"}),
        ("accelerate", ("2x RTX 3090", "R535", "Ubuntu 22.04.4 LTS"), {"torch": "2.14.1+cu126"}),
        ("cuda", ("ASUS ROG Strix RTX 4090 OC 24GB", "535", "wsl-ubuntu22.04"), {"cuda": "12.2"}),
        ("cuda", ("T4", "560.35.03"), {"cuda": "12.6"}),
        ("caffe", ("GTX 1080", "470.256.02", "ubuntu18.04"), {"cuda": "10.2", "cudnn": "7.6.5"}),
    ],
)
def test_the_stack_fits_the_whole_machine(plan, described, specs, where, stack):
    chosen = plan(specs, described(*where)).stack
    assert {part: chosen.get(part) for part in stack} == stack


@pytest.mark.parametrize(
    ("specs", "where", "phrases"),
    [
        ("torch", ("P100,B200", "580.65.06"), ["both the Tesla P100", "closed kernel modules", "B200 alone"]),
        ("cuda==13.1", ("GTX 1060", "580.65.06"), ["8.0 to 12.9", "cuda==12.9"]),
        ("tensorflow==2.3", ("T4", "535.183.01", "debian12", "3.11"), ["3.5 to 3.8", "tensorflow==2.12.1"]),
        ("tensorflow==2.10", ("H100", "535.183.01"), ["PTX", "tensorflow==2.16.2"]),
        ("tensorflow", ("RTX 5080", "580.65.06"), ["PTX", "NGC container"]),
        ("tensorflow==2.15", ("T4", "551.61", "windows"), ["tensorflow==2.10.1", "WSL 2"]),
        ("jax", ("T4", "551.61", "windows"), ["no GPU build for windows", "WSL 2"]),
        ("torch==2.9 tensorflow==2.10", ("T4", "570.133.07"), ["environment of its own"]),
        ("torch==2.1 torchvision==0.18", ("T4", "535.183.01"), ["goes with torchvision 0.16"]),
        ("tensorflow==1.15", ("A100", "535.183.01"), ["nvidia-tensorflow"]),
        ("torch==2.31", ("T4", "580.65.06"), ["matrix of", "torch==2.16.0"]),
        ("cudnn==9.20", ("V100", "580.65.06"), ["cudnn==9.10"]),
        ("torch==2.8", ("T4", "570.133.07", "ubuntu18.04"), ["glibc 2.28"]),
        ("torch", ("Jetson Orin", "540.4.0"), ["JetPack"]),
        ("torch", ("GTX 970", "560.94", "wsl-ubuntu22.04"), ["Pascal"]),
    ],
)
def test_a_conflict_names_the_clash_and_the_nearest_request(plan, described, specs, where, phrases):
    result = plan(specs, described(*where))
    assert not result.steps
    assert [phrase for phrase in phrases if phrase not in " ".join(result.conflicts)] == []


@pytest.mark.parametrize(
    ("specs", "where", "command"),
    [
        ("tensorflow", ("P100", "570.133.07"), "nvidia-cudnn-cu12==9.10.2.21"),
        ("tensorflow==1.15", ("T4", "535.183.01"), "tensorflow-gpu==1.15.5 'protobuf<3.21'"),
        ("tensorflow==2.12", ("T4", "535.183.01"), "--xla_gpu_cuda_data_dir"),
        ("tensorflow==1.15 keras", ("T4", "535.183.01"), "'keras<2.4'"),
        ("tensorflow==2.18.0", ("T4", "535.183.01"), "tensorflow[and-cuda]==2.18.0"),
        ("tensorflow==2.16.1", ("T4", "535.183.01"), "nvidia/cublas/lib"),
        ("torch", ("T4", "535.183.01", "fedora40"), "+cu126"),
        ("torch", ("T4", "535.183.01", "ubuntu17.10"), "torch==2.6.0"),
        ("torch==1.13", ("T4", "535.183.01"), "torch==1.13.1 'numpy<2'"),
        ("torch", ("T4", "535.183.01", "ubuntu22.04", "3.12"), "uv venv --python 3.12"),
        ("torch==2.7", ("T4", "560.94", "windows"), "whl/cu126 torch==2.7.1+cu126"),
        ("torch", ("RTX 5070", "none", "ubuntu24.04"), "apt-get install --yes nvidia-driver-580-open"),
        ("torch", ("V100", "none", "rocky9"), "dnf module enable nvidia-driver:580-dkms"),
        ("torch", ("K80", "none", "debian12"), "nvidia-tesla-470-driver"),
        ("cuda==12.4", ("T4", "551.61", "windows"), "winget install --exact --id Nvidia.CUDA --version 12.4"),
        ("cuda==12.5", ("T4", "560.35.03", "ubuntu24.04"), "apt-get install --yes cuda-toolkit-12-5"),
        ("caffe", ("GTX 560 Ti", "390.157", "ubuntu16.04"), "'USE_CUDNN := 0'"),
        ("caffe", ("GTX 560 Ti", "390.157", "ubuntu16.04"), "arch=compute_20,code=sm_21"),
    ],
)
def test_the_commands_carry_the_choice(plan, described, commands, specs, where, command):
    assert command in "\n".join(commands(plan(specs, described(*where))))


def test_wsl_sends_a_driver_update_to_windows(plan, described, commands):
    result = plan("cuda==13.0", described("RTX 4070", "551.61", "wsl-ubuntu24.04"))
    assert "in Windows" in result.steps[0].title
    assert [line for line in commands(result) if " install" in line] == ["apt-get install --yes cuda-toolkit-13-0"]


def test_a_fixed_driver_is_a_conflict_and_not_a_step(plan, described):
    result = plan("torch==2.16", described("T4", "535.183.01", may_change_driver=False))
    assert "driver 580" in result.conflicts[0]


def test_a_plan_says_when_it_leans_on_an_unverified_figure(plan, described):
    assert "unverified" in " ".join(plan("torch==2.16", described("T4", "580.65.06")).note_texts)
    assert "unverified" not in " ".join(plan("torch==2.14", described("T4", "580.65.06")).note_texts)


def test_what_is_installed_and_fits_needs_no_step(plan, described):
    toolkit = Toolkit(
        home="/opt/cuda", kind="standalone", version=known("12.4.1", "version.json"), nvcc="/opt/cuda/bin/nvcc"
    )
    target = described("T4", "550.107.02", has="torch==2.7.1", cuda={"torch": "12.6"}, toolkits=(toolkit,))
    assert plan("torch", target).steps == plan("cuda==12.4", target).steps == ()


def test_another_framework_in_the_environment_is_not_broken(plan, described, commands):
    shared = plan("jax", described("T4", "580.65.06", has="torch==2.9.1", cuda={"torch": "12.8"}))
    (command,) = commands(shared)
    assert "torch==2.9.1 'jax[cuda12-local]==0.10.2'" in command
    apart = plan("tensorflow", described("T4", "580.65.06", has="torch==2.14.1", cuda={"torch": "13.0"}))
    assert "would break" in apart.steps[0].reason
    assert not any(line.startswith("/env/bin/python -m pip") for line in commands(apart))


def test_the_systems_python_is_never_installed_into(plan, described, commands):
    result = plan("torch", described("T4", "580.65.06", has="", kind="system"))
    assert commands(result) == [
        "/env/bin/python -m venv ./torch-2.16-env",
        "./torch-2.16-env/bin/python -m pip install torch==2.16.0",
    ]


def test_markers_are_judged_for_the_target(described, matrix):
    specs = [Spec("torch", "==2.5.1", marker='os_name == "nt"'), Spec("torch", "==2.6.0", marker='os_name != "nt"')]
    chosen = [plan_stack(specs, described("T4", "560.94", os), matrix).stack["torch"] for os in ("windows", "debian12")]
    assert chosen == ["2.5.1+cu124", "2.6.0+cu124"]


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (("", "535.183.01"), "--gpu"),
        (("GT 730", "none"), "sm_21.*sm_30.*sm_35"),
        (("RTX 3099", "none"), "Did you mean GeForce RTX 3090"),
        (("RX 7900 XTX", "none"), "not an NVIDIA GPU"),
        (("T4", "12.2"), "but a CUDA version"),
        (("T4", "latest"), "not a driver version"),
        (("T4", "none", "ubunto22.04"), "Did you mean ubuntu22.04"),
        (("T4", "none", "ubuntu22.40"), "Did you mean ubuntu22.04"),
        (("T4", "none", "debian12", "3"), "not a Python version"),
    ],
)
def test_a_doubtful_description_is_refused(plan, described, where, words):
    with pytest.raises(UsageError) as usage_error:
        plan("torch", described(*where))
    assert re.search(words, f"{usage_error.value} {usage_error.value.hint}")


def test_a_files_pin_on_numpy_counts(described, matrix):
    target = described("T4", "560.35.03")
    assert plan_stack([Spec("cupy"), Spec("numpy", "==1.26.4")], target, matrix).stack["cupy"] == "13.6.0"
    conflicts = plan_stack([Spec("torch", "==2.1.0"), Spec("numpy", ">=2")], target, matrix).conflicts
    assert "numpy<2 against numpy>=2" in conflicts[0]
    assert "torch==2.3.1" in conflicts[1]


def test_a_driver_that_is_not_known_is_not_replaced_unasked(plan, described):
    *automatic, pin, driver, _reboot = plan("cuda==12.8", described("RTX 5090", "", "ubuntu24.04")).steps
    assert pin.manual and driver.manual and "570" in driver.reason
    assert automatic and not any(step.manual for step in automatic)


def test_an_old_cuda_on_a_newer_gpu_gets_a_caveat(plan, described):
    assert "CUDA 11.7 predates" in " ".join(plan("torch==1.13", described("RTX 4090", "550.107.02")).note_texts)


def test_extensions_come_from_where_they_match_torch(described, matrix, commands):
    specs = [Spec("torch", "==2.1.0", "11.8"), Spec("xformers"), Spec("flash-attn", "==2.3.3")]
    result = plan_stack(specs, described("A100", "535.183.01"), matrix)
    assert "cu118 xformers" in commands(result)[1]
    assert "flash-attn" not in " ".join(commands(result))  # a later step builds it
