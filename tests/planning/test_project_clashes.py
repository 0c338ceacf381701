"""A project's files, judged for described hardware."""

import pytest

from tests.support.commands import cudafix
from tests.support.projects import uv_lock

ADA = ("RTX 4090", "535.183.01")
BLACKWELL = ("RTX 5090", "580.95.05")
PYTORCH = "https://download.pytorch.org/whl"
SLIM = "FROM python:3.12-slim\nRUN pip install "


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(name, text, hardware):
        (tmp_path / name).write_text(text)
        gpu, driver = hardware
        return cudafix("plan", "-r", name, "--gpu", gpu, "--driver", driver, "--os", "ubuntu22.04", "--json")

    return planned


@pytest.mark.parametrize(
    ("name", "text", "hardware", "torch"),
    [
        ("uv.lock", uv_lock("2.4.1"), ADA, "2.4.1+cu121"),
        ("uv.lock", uv_lock("2.7.1+cu128", f"{PYTORCH}/cu128"), BLACKWELL, "2.7.1+cu128"),
        ("Dockerfile", f"{SLIM}torch==2.7.1 -i {PYTORCH}/cu128", BLACKWELL, "2.7.1+cu128"),
        ("Dockerfile", f"{SLIM}torch torchvision==0.19.1", ADA, "2.4.1+cu121"),
        ("Dockerfile", f"{SLIM}torch==2.4.1 -r cloned.txt", ADA, "2.4.1+cu121"),
        ("requirements.txt", "torch==2.7.1", BLACKWELL, "2.7.1+cu128"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_file_that_suits_passes_with_its_own_build(plan, name, text, hardware, torch):
    result = plan(name, text, hardware)
    assert (result.status, result.json["stack"]["torch"]) == (0, torch)


@pytest.mark.parametrize(
    ("name", "text", "hardware", "clash"),
    [
        ("uv.lock", uv_lock("2.7.1"), BLACKWELL, "Line 18 of uv.lock gets PyPI's torch==2.7.1 for CUDA 12.6"),
        (
            "uv.lock",
            uv_lock("2.7.1+cpu", f"{PYTORCH}/cpu"),
            ADA,
            "Line 18 of uv.lock takes a build of torch that has no",
        ),
        ("Dockerfile", f"{SLIM}tqdm \\\n torch==2.1.2", BLACKWELL, "Line 3 of Dockerfile asks for torch==2.1.2"),
        ("Dockerfile", f"{SLIM}torch", ADA, "Line 2 of Dockerfile gets PyPI's torch"),
        ("Dockerfile", f"{SLIM}timm", ADA, "Line 2 of Dockerfile gets PyPI's torch"),
        ("Dockerfile", f"{SLIM}torchvision==0.22.1", BLACKWELL, "Line 2 of Dockerfile gets PyPI's torch==2.7.1"),
        ("Dockerfile", f"{SLIM}jax", ADA, "Line 2 of Dockerfile takes a build of jax that has no CUDA"),
        ("Dockerfile", f"{SLIM}onnxruntime", ADA, "Line 2 of Dockerfile takes a build of onnxruntime that has no"),
        (
            "Dockerfile",
            "FROM nvidia/cuda:13.0.0-runtime-ubuntu24.04\nRUN pip install torch==2.4.1",
            ADA,
            "Line 1 of Dockerfile starts from CUDA 13.0, which needs driver 580",
        ),
        ("requirements.txt", "tqdm\ntorch==2.3.1", BLACKWELL, "Line 2 of requirements.txt asks for torch==2.3.1"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_clash_has_its_file_and_line(plan, name, text, hardware, clash):
    result = plan(name, text, hardware)
    assert result.status == 1
    assert clash in " ".join(result.json["conflicts"])


def test_a_dockerfile_whose_build_is_unknown_does_not_pass(plan):
    result = plan("Dockerfile", "FROM a.invalid/base:1\nRUN pip install 'torch>=2'", BLACKWELL)
    assert result.status == 2
    assert "Line 1 of Dockerfile" in result.words
    assert "build of torch is not known" in result.words


def test_a_framework_with_no_libraries_in_its_image_is_said(plan):
    assert "no line that was read brings CUDA's libraries" in plan("Dockerfile", f"{SLIM}tensorflow", ADA).words
    assert "no line that was read" not in plan("Dockerfile", f"{SLIM}tensorflow[and-cuda]", ADA).words


def test_an_environment_yml_gets_conda_with_its_channels_and_packages(plan):
    text = "channels: [bioconda]\ndependencies: [python=3.10, pytorch=2.4.1, hmmer=3.4, cuda-toolkit]"
    result = plan("environment.yml", text, ADA)
    (create,) = [command for step in result.json["steps"] for command in step["commands"] if "create" in command]
    words = create if isinstance(create, list) else create.split()
    assert {"bioconda", "conda-forge", "hmmer=3.4", f"cuda-toolkit={result.json['stack']['cuda']}"} <= set(words)


def test_an_exported_environment_keeps_the_files_channels(tmp_path):
    path = tmp_path / "environment.yml"
    path.write_text("channels: [bioconda]\ndependencies: [pytorch=2.4.1, hmmer]")
    result = cudafix("plan", "-r", path, "--gpu", "A100", "--os", "ubuntu22.04", "--format", "conda")
    assert 'channels: - "bioconda" - "conda-forge" - "nodefaults"' in result.words
