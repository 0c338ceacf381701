"""`install -r` from the command line to the real pip and uv: options, constraints, hashes and neighbours."""

import base64
import hashlib
import shlex
import subprocess
import sys

import pytest

from tests.support import package_index
from tests.support.commands import cudafix
from tests.support.environments import with_both
from tests.support.package_index import Index

pytestmark = pytest.mark.slow

HARDWARE = ("--gpu", "A100", "--driver", "550.107.02", "--only", "framework.*")
BUILDS_A_WHEEL = """
import shutil, os
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return os.path.basename(shutil.copy({wheel!r}, folder))
"""


@pytest.fixture
def project(environment, installer, index, tmp_path, monkeypatch):
    """Run a command on a requirements.txt of these lines."""
    monkeypatch.chdir(tmp_path)
    if installer == "pip":
        (environment.site / "pip-23.0.dist-info").mkdir()  # an environment without it gets uv
        (environment.site / "pip-23.0.dist-info/METADATA").write_text(
            "Metadata-Version: 2.1\nName: pip\nVersion: 23.0\n"
        )

    def run(*lines, command=("install", "--yes")):
        (tmp_path / "requirements.txt").write_text("\n".join(map(str, lines)))
        return cudafix(*command, "-r", "requirements.txt", "--python", str(environment.prefix), *HARDWARE)

    return run


def torch(index, version="2.4.1", *requires):
    files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = '{version}+cu121'\ncuda = '12.1'\n"}
    return index.wheel("torch", version, *requires, also=files)


def packages(environment):
    return [each for each in environment.packages if not each.startswith("pip-")]


def hashed(requirement, file):
    return f"{requirement} \\\n    --hash=sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}"


@with_both
def test_a_lock_file_installs_whole_and_only_with_the_right_hashes(project, environment, index):
    wheels = {
        "torch==2.1.2": torch(index, "2.1.2", "nvidia-cublas-cu12==12.1.3.1", "sympy"),
        "nvidia-cublas-cu12==12.1.3.1 ; sys_platform == 'linux'": index.wheel("nvidia-cublas-cu12", "12.1.3.1"),
        "sympy==1.12": index.wheel("sympy", "1.12"),
    }
    index.wheel("sympy", "1.14")
    lock = [hashed(*each) for each in wheels.items()]
    lock.append("colorama==0.4 ; os_name == 'nt' --hash=sha256:" + "0" * 64)

    assert project(*lock[:2], hashed("sympy==1.12", wheels["torch==2.1.2"])).status == 1
    assert project(*lock[:2]).status == 1  # a dependency is not listed
    assert packages(environment) == []
    assert "did not bring" not in project(*lock).words
    assert packages(environment) == ["nvidia_cublas_cu12-12.1.3.1", "sympy-1.12", "torch-2.1.2"]
    assert project(*lock, command=("plan", "--json")).json["steps"] == []


@with_both
def test_a_projects_folder_is_installed_as_uv_locked_it(project, environment, index, tmp_path):
    torch(index, "2.1.2", "sympy")
    index.wheel("sympy", "1.12")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1"\ndependencies = ["torch"]\n')
    subprocess.run([sys.executable, "-m", "uv", "lock", "--quiet", "--python", sys.executable], check=True)
    index.wheel("sympy", "1.14")

    result = cudafix("install", "--yes", "-r", ".", "--python", str(environment.prefix), *HARDWARE)
    assert packages(environment) == ["sympy-1.12", "torch-2.1.2"], result.words


def test_a_lock_file_that_lacks_what_the_stack_needs_is_refused(project, index):
    result = project(hashed("onnxruntime==1.20.2", index.wheel("onnxruntime", "1.20.2")))
    assert result.status == 2
    assert "locks onnxruntime without CUDA. Ask for onnxruntime-gpu" in result.words


@with_both
def test_a_constraint_on_an_indirect_package_holds_also_once_the_stack_is_there(project, environment, index, tmp_path):
    torch(index, "2.4.1", "sympy")
    for version in ("1.11", "1.12", "1.14"):
        index.wheel("sympy", version)
    for version in ("1.12", "1.11"):
        (tmp_path / "limits.txt").write_text(f"sympy=={version}\nunused==1\n")
        project("-c limits.txt", "torch==2.4.1")
        assert packages(environment) == [f"sympy-{version}", "torch-2.4.1"]


@with_both
def test_no_index_find_links_and_pre(project, environment, index, tmp_path):
    torch(index)
    index.wheel("helper", "3.0")
    (tmp_path / "my wheels").mkdir()
    for wheel in (torch(index), index.wheel("helper", "1.0"), index.wheel("helper", "2.0rc1")):
        wheel.rename(tmp_path / "my wheels" / wheel.name)
    project("--no-index", "-f 'my wheels'", "--pre", "torch==2.4.1", "helper")
    assert packages(environment) == ["helper-2.0rc1", "torch-2.4.1"]


@with_both
@pytest.mark.parametrize(("option", "version"), [("--only-binary :all:", "1.0"), ("--no-binary helper", "2.0")])
def test_the_choice_between_wheels_and_source(project, environment, index, tmp_path, option, version):
    torch(index)
    built = index.wheel("helper", "2.0")
    built = built.rename(tmp_path / built.name)
    index.source("helper", "2.0", BUILDS_A_WHEEL.format(wheel=str(built)))
    index.wheel("helper", "3.0" if version == "2.0" else "1.0")
    project(option, "torch==2.4.1", "helper")
    assert packages(environment) == [f"helper-{version}", "torch-2.4.1"]


@with_both
def test_a_hashed_source_package_installs(project, environment, index, tmp_path):
    built = index.wheel("helper", "2.0")
    index.source("helper", "2.0", BUILDS_A_WHEEL.format(wheel=str(built.rename(tmp_path / built.name))))
    project(hashed("torch==2.4.1", torch(index)), hashed("helper==2.0", built.with_name("helper-2.0.tar.gz")))
    assert packages(environment) == ["helper-2.0", "torch-2.4.1"]


def test_an_option_that_uv_lacks_is_refused_with_its_line(project, index):
    torch(index)
    result = project("torch==2.4.1", "--prefer-binary")
    assert result.status == 2
    assert "Line 2 of requirements.txt has --prefer-binary" in result.words


@with_both
def test_a_private_index_gets_its_password_and_nothing_else_does(project, environment, index, tmp_path, monkeypatch):
    def send_head(handler):
        if handler.headers["Authorization"] == "Basic " + base64.b64encode(b"me:hunter2").decode():
            return super(package_index._Handler, handler).send_head()
        return handler.send_error(401)

    monkeypatch.setattr(package_index._Handler, "send_head", send_head)
    private = Index(tmp_path / "private")
    torch(private)
    lines = (f"--index-url {private.address.replace('//', '//me:hunter2@')}", "torch==2.4.1")
    said = project(*lines, command=("plan", "--out", "state-plan.json")).words + project(*lines).words
    private.close()
    assert packages(environment) == ["torch-2.4.1"]
    kept = [tmp_path / "state-plan.json", *(path for path in (tmp_path / "state").rglob("*") if path.is_file())]
    assert len(kept) > 2
    assert "hunter2" not in said + "".join(path.read_text(errors="replace") for path in kept)


@with_both
def test_the_exported_script_checks_hashes_too(project, environment, index):
    right, wrong = torch(index), index.wheel("helper", "1.0")
    for wheel, installed in ((wrong, []), (right, ["torch-2.4.1"])):
        script = project(hashed("torch==2.4.1", wheel), command=("plan", "--format", "sh")).out
        subprocess.run(["sh", "-c", script], capture_output=True, check=False)
        assert packages(environment) == installed


def test_an_environment_file_has_the_options_or_is_refused(project, tmp_path):
    export = ("plan", "--format", "conda")
    assert '"--pre --only-binary :all:"' in project("--pre", "--only-binary :all:", "torch", command=export).out
    (tmp_path / "limits.txt").write_text("sympy==1.12")
    assert project("-c limits.txt", "torch", command=export).status == 2


def test_the_plan_keeps_within_what_a_neighbour_requires(project, environment, index):
    environment.unpack(index.wheel("torch", "2.3.0+cpu"), index.wheel("science", "1.0", "torch<2.5"))
    plan = project("torch", command=("plan", "--json")).json
    assert plan["stack"]["torch"].startswith("2.4.1")
    assert "science 1.0 requires torch<2.5" in " ".join(plan["notes"])


def test_a_plan_that_must_break_a_neighbour_is_a_conflict(project, environment, index):
    environment.unpack(index.wheel("numpy", "2.1"), index.wheel("science", "1.0", "numpy>=2"))
    result = project("torch==2.1.2", command=("plan",))
    assert result.status == 1
    assert "science 1.0 requires numpy>=2" in result.words


@with_both
def test_a_lock_file_replaces_a_cpu_build_within_constraints_and_spares_a_neighbour(
    project, environment, index, tmp_path
):
    cpu = index.wheel("torch", "2.4.1+cpu", also={"torch/__init__.py": "", "torch/version.py": "cuda = None\n"})
    environment.unpack(cpu, index.wheel("sympy", "1.12"), index.wheel("science", "1.0", "sympy<1.14", "torch==2.4.1"))
    cpu.unlink()
    (tmp_path / "limits.txt").write_text("sympy>=1.13")
    lock = ("-c limits.txt", hashed("torch==2.4.1", torch(index, "2.4.1", "sympy")))
    assert (
        "science 1.0 requires sympy<1.14" in project(*lock, hashed("sympy==1.14", index.wheel("sympy", "1.14"))).words
    )
    assert (
        project(*lock, hashed("sympy==1.13", index.wheel("sympy", "1.13")).replace("sha256:", "sha256:0")).status == 1
    )
    assert "Line 1 of limits.txt rules out sympy 1.12" in project(*lock, "sympy==1.12 --hash=sha256:00").words
    assert packages(environment) == ["science-1.0", "sympy-1.12", "torch-2.4.1+cpu"]
    project(*lock, hashed("sympy==1.13", index.wheel("sympy", "1.13")))
    assert packages(environment) == ["science-1.0", "sympy-1.13", "torch-2.4.1"]


@pytest.mark.slow
@pytest.mark.parametrize("required", ["numpy>=2", "sympy>=2"], ids=["known to the solver", "found by the installer"])
def test_the_new_environment_that_a_refusal_offers_works(project, environment, index, tmp_path, required):
    name = required.removesuffix(">=2")
    environment.unpack(index.wheel(name, "2.1"), index.wheel("science", "1.0", required))
    index.wheel("numpy", "1.26")
    index.wheel("sympy", "1.12")
    torch(index, "2.1.2", "sympy<2")
    result = project("torch==2.1.2", command=("install", "--yes", "--json"))
    said = " ".join(result.json["conflicts"]) or result.json["failure"]
    assert result.status == 1
    assert f"science 1.0 requires {required}" in said
    assert packages(environment) == sorted([f"{name}-2.1", "science-1.0"])

    create, install = said.split("`")[1::2] or said.splitlines()[-2:]
    subprocess.run(shlex.split(create), check=True)
    cudafix(*shlex.split(install)[1:], "--yes")
    assert list(tmp_path.glob(f"gpu-env/lib/python3.{sys.version_info.minor}/site-packages/torch-2.1.2.dist-info"))
