import pytest

from cudafix.planning.driver_installation import driver_steps
from cudafix.planning.missing_libraries import supply
from cudafix.planning.plans import replace_build

PIP = "/env/bin/python -m pip"
INDEX = "--index-url https://download.pytorch.org/whl"


def test_refit_keeps_the_version_and_repins_its_companions(described, matrix, commands):
    has = "torch==2.8.0 torchvision==0.23.0 xformers==0.0.32"
    plan = replace_build(
        "torch", "2.8.0+cu128", described("P40", "580.65.06", has=has, cuda={"torch": "12.8"}), matrix, fixes=("a.b",)
    )
    assert commands(plan) == [f"{PIP} install {INDEX}/cu126 torch==2.8.0+cu126 torchvision==0.23.0+cu126"]
    assert [step.fixes for step in plan.steps] == [("a.b",)]
    assert "xformers 0.0.32" in " ".join(plan.note_texts)


def test_refit_labels_pypis_own_build_and_first_clears_shared_folders(described, matrix, commands):
    has = "torch==2.9.1+cu130 nvidia-cudnn-cu13==9.13.0.50 nvidia-cublas==13.0.0.19"
    plan = replace_build(
        "torch", "2.9.1", described("A40", "535.183.01", has=has, cuda={"torch": "13.0"}), matrix, fixes=()
    )
    assert commands(plan) == [
        f"{PIP} uninstall --yes nvidia-cudnn-cu13",
        f"{PIP} install {INDEX}/cu128 torch==2.9.1+cu128",
    ]


def test_refit_labels_a_companion_that_its_range_would_leave_in_place(described, matrix, commands):
    target = described("V100", "580.65.06", has="torch==2.14.1 torchvision==0.29.1", cuda={"torch": "13.0"})
    assert commands(replace_build("torch", "2.14.1", target, matrix, fixes=())) == [
        f"{PIP} install {INDEX}/cu126 torch==2.14.1+cu126 torchvision==0.29.1+cu126"
    ]


def test_refit_says_when_it_changes_the_version(described, matrix):
    target = described(
        "RTX 5090",
        "570.133.07",
        has="torch==2.5.1 vllm==0.7",
        cuda={"torch": "12.4"},
        requires={"vllm": ("torch==2.5.1",)},
    )
    plan = replace_build("torch", "2.5.1", target, matrix, fixes=())
    assert plan.stack["torch"] == "2.7.1+cu128"
    assert "from 2.5.1 to 2.7.1" in plan.note_texts[0]
    assert "vllm 0.7 requires torch==2.5.1" in " ".join(plan.note_texts)


def test_refit_never_changes_the_driver_or_the_python(described, matrix):
    for driver, python in (("418.67", "3.11"), ("535.183.01", "2.6")):
        plan = replace_build(
            "torch",
            "2.7.1",
            described("T4", driver, python=python, has="torch==2.7.1", cuda={"torch": "12.6"}),
            matrix,
            fixes=(),
        )
        assert plan.conflicts
        assert not plan.steps


@pytest.mark.parametrize(
    ("framework", "version", "has", "kind", "first"),
    [
        (
            "onnxruntime",
            "1.22.0",
            "onnxruntime==1.22.0 onnxruntime-gpu==1.22.0",
            "venv",
            "uninstall --yes onnxruntime onnxruntime-gpu",
        ),
        (
            "torch",
            "2.5.1",
            "conda:pytorch==2.5.1 conda:cpuonly==2.0",
            "conda",
            "conda remove --force --yes --prefix /env pytorch cpuonly",
        ),
        ("jax", "0.6.2", "jax==0.6.2", "uv", "uv pip install --python /env/bin/python 'jax[cuda12]==0.6.2'"),
    ],
)
def test_refit_of_a_cpu_build(described, matrix, commands, framework, version, has, kind, first):
    target = described("T4", "560.35.03", has=has, cuda={framework: ""}, kind=kind)
    assert first in commands(replace_build(framework, version, target, matrix, fixes=()))[0]


def test_supply_follows_the_frameworks_own_pin(described, matrix, commands):
    pins = {"torch": ('nvidia-cublas-cu12==12.6.4.1; platform_system == "Linux"',)}
    target = described("T4", "560.35.03", has="torch==2.7.1", requires=pins)
    plan = supply("12.6", "9.5", ["libcublas.so.12", "libcublasLt.so.12"], target, matrix, fixes=())
    assert commands(plan) == [f"{PIP} install nvidia-cublas-cu12==12.6.4.1"]


def test_supply_reinstalls_a_wheel_that_lost_its_files(described, matrix, commands):
    target = described("T4", "560.35.03", has="nvidia-cuda-runtime-cu12==12.6.77")
    plan = supply("12.6", "", ["libcudart.so.12"], target, matrix, fixes=())
    assert commands(plan) == [f"{PIP} install --force-reinstall --no-deps nvidia-cuda-runtime-cu12==12.6.77"]


def test_supply_takes_the_newest_cudnn_that_supports_every_gpu(described, matrix, commands):
    target = described("V100,A100", "570.133.07", has="nvidia-cudnn-cu12==9.29.0.40 nvidia-cuda-runtime-cu12==12.9.79")
    assert commands(supply("12.5", "9.3", [], target, matrix, fixes=())) == [
        f"{PIP} install nvidia-cudnn-cu12==9.10.2.21"
    ]
    assert supply("12.5", "9.12", [], target, matrix, fixes=()).conflicts


@pytest.mark.parametrize(
    ("cuda", "soname", "where", "expected"),
    [
        ("11.2", "libcudart.so.11.0", {"has": ""}, ["cuda-toolkit[cudart]==11.8.*", "nvidia/cuda_runtime/lib"]),
        ("11.2", "libcudart.so.11.0", {"has": "", "kind": "conda"}, ["cudatoolkit=11.2", "activate.d"]),
        ("10.0", "libcudnn.so.7", {"has": ""}, ["--prefix /env/cuda-10.0", "cudatoolkit=10.0 cudnn=7.6"]),
        ("", "libcublas.so.11", {}, ["apt-get install --yes cuda-libraries-11-8"]),
    ],
)
def test_supply_picks_the_smallest_channel(described, matrix, commands, cuda, soname, where, expected):
    text = "\n".join(commands(supply(cuda, "", [soname], described("T4", "535.183.01", **where), matrix, fixes=())))
    assert [part for part in expected if part not in text] == []


def test_supply_does_not_guess(described, matrix):
    target = described("T4", "580.65.06", has="")
    for soname in ("libcudart.so.14", "libcurand.so.10", "libnvinfer.so.10"):
        assert supply("", "", [soname], target, matrix, fixes=()).conflicts


@pytest.mark.parametrize(
    ("gpu", "packages", "expected"),
    [
        ("P40", ("nvidia-driver-470",), ["apt-get install --yes nvidia-driver-580"]),
        ("T4", ("nvidia-driver-470",), ["apt-get install --yes nvidia-driver-580-open"]),
        (
            "P40",
            ("cuda-drivers-470",),
            [f"apt-get install --yes {name}" for name in ("nvidia-driver-pinning-580", "cuda-drivers-580")],
        ),
        ("T4", (), []),  # a runfile's driver gets no packages laid over it
    ],
)
def test_a_newer_driver_comes_from_where_the_present_one_did(described, matrix, commands, gpu, packages, expected):
    plan = driver_steps("12.6", described(gpu, "470.256.02", system_packages=packages), matrix, fixes=())
    assert commands(plan) == expected
    assert plan.steps[-1].reboots


def test_no_driver_is_offered_that_drops_a_gpu(described, matrix):
    plan = driver_steps("12.6", described("K80", "470.256.02"), matrix, fixes=())
    assert not plan.steps
    assert "is 470" in plan.conflicts[0]


def test_no_driver_is_installed_in_wsl_or_a_container(described, matrix, commands):
    for target in (described("T4", "537.13", "wsl"), described("T4", "535.183.01", may_change_driver=False)):
        plan = driver_steps("13.0", target, matrix, fixes=())
        assert plan.steps
        assert commands(plan) == []


@pytest.mark.parametrize(
    ("tensorflow", "cudnn", "asked", "chosen"),
    [
        ("2.21.0", "9.29.0.40", "2.16.0", "2.14.1+cu126"),  # CUDA 13's cuDNN would overwrite TensorFlow's
        ("2.21.0", "9.29.0.40", "2.5.1", "2.6.0+cu126"),  # cuDNN 9.1 is too old for it
        ("2.21.0", "9.29.0.40", "2.9.1", "2.9.1+cu128"),
        ("2.40.0", "9.29.0.40", "2.16.0", None),
    ],
)
def test_refit_spares_the_wheels_of_a_working_framework(described, matrix, tensorflow, cudnn, asked, chosen):
    has = f"torch=={asked}+cpu tensorflow=={tensorflow} nvidia-cudnn-cu12=={cudnn}"
    target = described("A100", "580.65.06", has=has, cuda={"torch": "", "tensorflow": "12.5"})
    plan = replace_build("torch", asked, target, matrix)
    assert plan.stack.get("torch") == chosen
    assert bool(plan.conflicts) == (chosen is None)


def test_supply_minds_the_minor_of_cudnn_that_the_framework_needs(described, matrix, commands):
    target = described("T4", "535.183.01", has="tensorflow==2.14.1", cuda={"tensorflow": "11.8"}, kind="conda")
    assert "cudnn=8.9" in commands(supply("11.8", "8", ["libcudnn.so.8"], target, matrix))[0]


def test_supply_completes_a_tensorflow_that_was_installed_without_its_extra(described, matrix, commands):
    pins = [f"nvidia-{name}-cu12==12.5.82; extra == 'and-cuda'" for name in ("cuda-runtime", "cuda-nvcc", "nvjitlink")]
    target = described(
        "T4", "560.35.03", has="tensorflow==2.18.0", cuda={"tensorflow": "12.5"}, requires={"tensorflow": tuple(pins)}
    )
    (install,) = commands(supply("12.5", "9", ["libcudart.so.12"], target, matrix))
    assert set(install.split()[4:]) == {pin.partition(";")[0] for pin in pins}


def test_supply_leaves_the_toolkit_wheel_of_another_major_alone(described, matrix, commands):
    target = described("T4", "580.65.06", has="cuda-toolkit==13.0.2 nvidia-cuda-runtime==13.0.96")
    assert commands(supply("12", "", ["libcublas.so.12"], target, matrix))[0] == f"{PIP} install nvidia-cublas-cu12"
