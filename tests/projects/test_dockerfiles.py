import pytest

from cudafix.model.errors import UsageError
from cudafix.projects import Spec
from tests.support.projects import lines_of, read, said, uv_lock

BASE = "FROM nvidia/cuda:12.1.1-runtime-ubuntu22.04\n"
STAGES = """\
ARG CUDA=12.4.1
FROM python:3.11 AS docs
RUN pip install sphinx
FROM nvidia/cuda:${CUDA}-devel-ubuntu22.04 AS build
ARG TORCH=2.4.1
RUN --mount=type=cache,target=/cache apt-get update && \\
    # the framework
    python3 -m pip install --no-cache-dir -U pip \\
      torch==$TORCH --index-url https://download.pytorch.org/whl/cu124
FROM build
WORKDIR /app
COPY requirements.txt .
RUN ["pip", "install", "-r", "requirements.txt"]
RUN <<END
uv pip install 'rich>=13' > /dev/null
END
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_last_stage_with_its_variables_and_copied_files(newline):
    project = read({"Dockerfile": STAGES.replace("\n", newline), "requirements.txt": "torch\ntqdm"})
    assert lines_of(project) == {"torch==2.4.1": 9, "tqdm": 2, "rich>=13": 15}
    assert Spec("torch", "==2.4.1", "12.4") in project.specs
    assert [(image.cuda, image.has_nvcc) for image in project.images] == [("12.4", True)]
    assert "Line 3 of Dockerfile is in a stage whose packages the image does not get" in said(project)
    assert not project.unjudged


@pytest.mark.parametrize(
    ("commands", "torch"),
    [
        ("pip install torch==2.1.2; pip install torch==2.4.1", [Spec("torch", "==2.4.1")]),
        ("pip install torch==2.1.2; pip install 'torch>=2'", [Spec("torch", "==2.1.2")]),
        ("pip install torch jax; pip uninstall -y torch", []),
        ("pip install torch; pip install tqdm -i https://download.pytorch.org/whl/cu118", [Spec("torch")]),
        ("conda install -y -c pytorch pytorch=2.1.0", [Spec("torch", "==2.1.0.*")]),
        ("uv sync --frozen", [Spec("torch", "==2.4.1")]),
    ],
)
def test_the_torch_that_the_commands_leave(commands, torch):
    project = read({"Dockerfile": f"{BASE}COPY . .\nRUN {commands}", "uv.lock": uv_lock()})
    assert [spec for spec in project.specs if spec.name == "torch"] == torch


def test_pytorchs_image_holds_a_build():
    project = read({"Dockerfile": "FROM pytorch/pytorch:2.1.0-cuda11.8-cudnn8-runtime\nRUN pip install torch"})
    assert project.specs == (Spec("torch", "==2.1.0", "11.8"),)


@pytest.mark.parametrize(
    "command",
    [
        "pip install -r cloned/requirements.txt",
        "pip install jax==$UNSET",
        "if true; then pip install jax; fi",
        "python setup.py develop",
        "pipenv install",
        "$PIP install jax",
        "bash scripts/install_deps.sh",
    ],
)
def test_an_install_that_cannot_be_read_is_named(command):
    project = read({"Dockerfile": f"{BASE}RUN pip install torch==2.4.1\nRUN {command}"})
    assert "Not judged: Line 3 of Dockerfile" in said(project)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{BASE}RUN pip install\n  torch", "Line 3 of Dockerfile is not a Dockerfile's instruction"),
        ("RUN true", "Line 1 .* before the Dockerfile's first FROM"),
        ("# empty", "no FROM"),
        (f"{BASE}RUN pip install torch=2", "Line 2 .* not a requirement"),
        ("FROM a.invalid/base:1", "Line 1 .* cannot tell what that image holds"),
        (f"{BASE}RUN pip install -r cloned.txt", "Line 2 .* cloned.txt"),
        (f"{BASE}RUN pip install " + "./a " * 201, "more than 200 paths.*the limit"),
        (BASE * 101, "more than 100 stages.*the limit"),
        (BASE + "RUN pip install a\n" * 201, "more than 200 install commands.*the limit"),
        (f"{BASE}ENV A=x\n" + "ENV A=$A$A\n" * 60, "expands to more than.*the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_dockerfile_is_named_with_its_line(text, message):
    with pytest.raises(UsageError, match=message):
        read({"Dockerfile": text})
