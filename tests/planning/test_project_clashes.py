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


@pytest.mark.parametrize(
    ("commands", "status"),
    [
        ("torch==2.4.1\nRUN pip install -r cloned.txt", 2),
        ("torch==2.4.1\nRUN bash install.sh\nRUN pip install torch", 2),
        ("torchvision==0.19.1\nRUN if true; then pip install -U torch; fi", 2),
        ("torch==2.4.1 onnxruntime-gpu==1.22.0\nRUN pipenv install\nRUN pip install torch==2.4.1", 2),
        ("jax[cuda12]==0.4.28\nRUN pipenv install", 2),
        ("-r cloned.txt\nRUN pip install torch==2.4.1", 0),
        ("torch==2.4.1\nRUN bash install.sh\nRUN pip install torch==2.4.1", 0),
    ],
)
def test_an_unread_install_after_the_last_pin_does_not_pass(plan, commands, status):
    result = plan("Dockerfile", SLIM + commands, ADA)
    assert result.status == status
    assert ("may replace" in result.words) == bool(status)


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


def commands_of(result):
    return [" ".join(command) for step in result.json["steps"] for command in step["commands"]]


def test_a_lock_and_its_own_package_are_installed_without_resolving_again(plan, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1"\n')
    result = plan("uv.lock", uv_lock("2.4.1").replace("virtual", "editable"), ADA)
    locked, tools, own = [command for command in commands_of(result) if "pip install" in command]
    assert "--no-deps --require-hashes" in locked
    assert "--no-deps -e" in own
    assert "setuptools" in tools
    assert "--no-deps" not in tools


def test_a_lock_without_hashes_takes_only_torch_from_pytorchs_index(plan):
    packages = [("torch", "2.7.1+cu128", f"{PYTORCH}/cu128"), ("tqdm", "4.66.0", "https://pypi.org/simple")]
    tables = (f'[[packages]]\nname = "{name}"\nversion = "{pin}"\nindex = "{url}"\n' for name, pin, url in packages)
    result = plan("pylock.toml", 'lock-version = "1.0"\n' + "".join(tables), BLACKWELL)
    own, rest = [command for command in commands_of(result) if "pip install" in command]
    assert own.endswith(f"--no-deps --index-url {PYTORCH}/cu128 torch==2.7.1+cu128")
    assert rest.endswith("pip install --no-deps tqdm==4.66.0")


def test_a_hashed_requirements_file_keeps_the_installers_check_that_it_is_whole(plan):
    result = plan("requirements.txt", "torch==2.4.1 --hash=sha256:" + "a" * 64, ADA)
    assert "pip install --require-hashes" in commands_of(result)[-1]


@pytest.mark.parametrize(("torchvision", "label"), [("0.15.0", "+cu117"), ("0.15.1", "")])
def test_the_torchvision_that_requires_a_labelled_torch_gets_one(plan, torchvision, label):
    result = plan("requirements.txt", f"torch==2.0.0\ntorchvision=={torchvision}", ("T4", "535.183.01"))
    assert f"torch==2.0.0{label} torchvision=={torchvision}{label}" in " ".join(commands_of(result))


@pytest.mark.parametrize(("numpy", "pythons"), [(">=2.4", ("3.11", "3.12")), (">=1.20", ("3.10",))])
def test_a_lower_bound_on_numpy_rules_out_the_pythons_that_it_has_dropped(plan, numpy, pythons):
    assert plan("requirements.txt", f"torch\nnumpy{numpy}", ADA).json["stack"]["python"] in pythons


def test_an_environment_exported_on_windows_is_refused_for_linux(plan):
    text = "dependencies: [python=3.10, pytorch=2.4.1, ucrt=10.0.22621.0=h57928b3_0, libgcc-ng]"
    result = plan("environment.yml", text, ADA)
    assert result.status == 1
    (conflict,) = result.json["conflicts"]
    assert "exported on Windows, and conda has ucrt only for that" in conflict


def test_a_build_keeps_the_gcc_that_the_file_pins(plan):
    text = "dependencies: [python=3.10, pytorch=2.5.1, gcc=12.4, pip: [flash-attn]]"
    assert any(command.endswith("gcc=12.4 gxx=12.4") for command in commands_of(plan("environment.yml", text, ADA)))


def test_a_line_that_suits_is_not_blamed_for_its_neighbour(plan):
    result = plan("requirements.txt", "torch==2.8.0\nonnxruntime-gpu==1.24.4", BLACKWELL)
    blamed = [conflict for conflict in result.json["conflicts"] if conflict.startswith("Line")]
    assert blamed == ["Line 2 of requirements.txt asks for onnxruntime==1.24.4, which cannot work here."]


def test_microsofts_index_counts_in_the_blame_and_in_relaxing(plan):
    index = "--extra-index-url https://a.invalid/onnxruntime-cuda-12/pypi/simple/"
    text = f"{index}\nonnxruntime-gpu==1.18.0\ntorch==2.3.1+cu121\ntensorrt-cu12==10.13.3.9"
    conflicts = plan("requirements.txt", text, ("V100", "550.127.05")).json["conflicts"]
    assert [conflict[:6] for conflict in conflicts if conflict.startswith("Line")] == ["Line 4"]
    assert conflicts[-1] == "Add --relax to use tensorrt-cu12 10.4.0 instead."


def test_a_pinned_torchdata_chooses_the_torch_that_it_requires(plan):
    result = plan("requirements.txt", "torch>=2.0.1\ntorchdata==0.6.1", ADA)
    assert result.json["stack"]["torch"] == "2.0.1+cu118"
