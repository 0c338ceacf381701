"""The steps that a plan has for packages which come as source."""

import subprocess

import pytest

from cudafix.actions.plan import in_order
from cudafix.model.request import Request
from cudafix.pipeline.planning import make_plan
from tests.support.commands import cudafix

ON_550 = ("--gpu", "RTX 4090", "--driver", "550.54.15", "--os", "ubuntu22.04")
ON_580 = ("--gpu", "RTX 5090", "--driver", "580.95.05", "--os", "ubuntu24.04")
# Running either would leave a file behind.
PLAIN = "open(__file__ + '.ran', 'w')\nimport setuptools\n"
KERNELS = f"{PLAIN}import numpy\nfrom torch.utils.cpp_extension import CUDAExtension\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (("kernels", KERNELS), ("app", PLAIN)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "setup.py").write_text(text)
    return tmp_path


def planned(project, lines, *words):
    (project / "requirements.txt").write_text("\n".join(lines))
    return cudafix("plan", "-r", "requirements.txt", *words)


def steps_of(project, lines, machine):
    """Return each step's commands as one text, by its title."""
    steps = planned(project, lines, *machine, "--json").json["steps"]
    return {step["title"]: " ".join(word for command in step["commands"] for word in command) for step in steps}


def test_kernels_are_built_after_torch_and_its_toolkit_and_before_the_project(project):
    steps = steps_of(project, ["-e ./app", "./kernels", "torch==2.4.1+cu121"], ON_550)
    titles = list(steps)
    assert titles[-4:] == ["Install PyTorch 2.4.1+cu121", "Install the build tools", "Build ./kernels", "Install ./app"]
    assert "Install the CUDA 12.1 toolkit" in titles and "numpy" in steps["Install the build tools"]
    for word in ("CUDA_HOME=/usr/local/cuda-12.1", "TORCH_CUDA_ARCH_LIST=8.9", "--no-build-isolation"):
        assert word in steps["Build ./kernels"]
    assert steps["Install ./app"].endswith(f"pip install -e {project}/app")
    assert list(project.glob("*/*.ran")) == []


def test_kernels_bring_torch_and_cuda_13_has_its_nvcc_from_wheels(project):
    steps = steps_of(project, ["./kernels"], ON_580)
    assert any(title.startswith("Install PyTorch") for title in steps)
    assert not any("toolkit" in title for title in steps)
    assert "nvcc]==13." in steps["Install the build tools"] and "nvidia/cu13" in steps["Build ./kernels"]


def test_a_plain_source_needs_no_compiler(project):
    steps = steps_of(project, ["torch", "./app"], ON_550)
    assert list(steps)[-1] == "Install ./app" and not any("apt-get" in commands for commands in steps.values())


def test_a_source_for_another_system_is_not_built(project):
    assert "Build ./kernels" not in steps_of(project, ["torch", './kernels ; sys_platform == "win32"'], ON_550)


def test_flash_attn_is_compiled_for_the_gpus_generation(project):
    steps = steps_of(project, ["torch==2.4.1", "flash-attn==2.8.3"], ON_550)
    assert [title for title, commands in steps.items() if "flash-attn" in commands] == ["Build flash-attn 2.8.3"]
    assert "FLASH_ATTN_CUDA_ARCHS=80" in steps["Build flash-attn 2.8.3"]


def test_a_wheel_of_flash_attn_is_installed_and_not_compiled(project):
    wheel = "https://files.example/flash_attn-2.6.3+cu123torch2.4cxx11abiFALSE-cp310-cp310-linux_x86_64.whl"
    steps = steps_of(project, [wheel], ON_550)
    assert list(steps)[-1] == f"Install {wheel}" and "nvcc" not in " ".join(steps.values())


def test_a_repository_is_read_and_not_run(project):
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=project, check=True)
    address = f"git+{project.as_uri()}#subdirectory="
    titles = list(steps_of(project, [f"{address}app", f"{address}kernels"], ON_580))
    assert [title.split()[0] for title in titles[-2:]] == ["Build", "Install"] and titles[-2].endswith("kernels")


def test_on_windows_the_build_is_left_to_a_person(project):
    step = planned(project, ["./kernels"], *ON_550[:4], "--os", "windows", "--json").json["steps"][-1]
    assert step["manual"] and "TORCH_CUDA_ARCH_LIST=8.9" in step["reason"]


def test_a_script_builds_as_the_user(project):
    script = planned(project, ["./kernels"], *ON_550, "--format", "sh").out
    (build,) = [line for line in script.splitlines() if "--no-build-isolation" in line]
    assert build.startswith("as_user ")
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)


def test_a_dockerfile_copies_the_folder_before_it_builds(project):
    text = planned(project, ["./kernels"], *ON_550, "--format", "dockerfile").out
    assert text.index(f'COPY ["kernels", "{project}/kernels"]') < text.rindex("--no-build-isolation")


def test_an_environment_file_has_the_compilers_and_names_the_build(project):
    text = planned(project, ["torch==2.4.1+cu121", "./kernels"], *ON_550, "--format", "conda").out
    assert "cuda-nvcc=12.1" in text and "gxx=12" in text
    assert f"TORCH_CUDA_ARCH_LIST=8.9 python -m pip install {project}/kernels --no-build-isolation" in text


def test_a_users_build_runs_after_the_toolkit_that_root_installs(project):
    (project / "requirements.txt").write_text("./kernels")
    request = Request(requirement_files=("requirements.txt",), gpus=("RTX 4090",), driver="550.54.15", os="ubuntu22.04")
    steps = in_order(make_plan(request, None).steps)
    assert (steps[-1].title, steps[-1].privilege, steps[-2].privilege) == ("Build ./kernels", "user", "root")
