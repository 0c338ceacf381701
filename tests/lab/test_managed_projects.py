"""Real uv, Poetry and pixi repair a project and have it undone, against stand-in wheels on the loopback interface.

pixi's Python comes from conda-forge.
"""

import os
import re
import sys

import pytest

from tests.support.commands import COMMAND
from tests.support.machines import LinuxMachine
from tests.support.package_index import Index

HARDWARE = ("--gpu", "T4", "--driver", "560.35.03")
PYTHON = f"3.{sys.version_info.minor}"
PROJECT = "/srv/demo"

MANIFESTS = {
    "uv": """\
# Our model
[project]
name = "demo"
version = "0.1"
requires-python = "=={python}.*"
dependencies = [
    "torch>=2.9",  # the framework
    "helper",
]

[dependency-groups]
dev = ["linter"]

[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
""",
    "poetry": """\
# Our model
[project]
name = "demo"
version = "0.1"
requires-python = "=={python}.*"
dependencies = [
    "torch>=2.9",  # the framework
    "helper",
]

[[tool.poetry.source]]
name = "ours"
url = "{index}"
""",
    "pixi": """\
# Our model
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]
conda-pypi-map = {{ conda-forge = "names.json" }}

[dependencies]
python = "{python}.*"

[pypi-options]
index-url = "{index}"

[pypi-dependencies]
torch = ">=2.9"  # the framework
helper = "*"
""",
}
SYNCS = {"uv": "uv sync --no-dev", "poetry": "poetry install", "pixi": "pixi install"}
CHECKS = {"uv": "uv lock --check", "poetry": "poetry check --lock", "pixi": "pixi lock --check"}


def publish_torch(folder, cuda, cudnn, label, index, torch_index):
    """Publish a PyTorch 2.9.1 that has real ELF files, with the NVIDIA wheels that it requires."""
    machine = LinuxMachine(folder)
    machine.venv(PYTHON)
    machine.torch("2.9.1", cuda, cudnn, "sm_75 sm_80 sm_90")
    site = machine / machine.site
    requires = []
    for metadata in sorted(site.glob("[nt]*.dist-info")):
        name, version = metadata.stem.split("-")
        paths = [line.partition(",")[0] for line in (metadata / "RECORD").read_text().splitlines()]
        files = {path: (site / path).read_bytes() for path in paths}
        if name == "torch":
            torch_index.wheel(name, f"2.9.1{label}", *requires, also=files)
        else:
            index.wheel(name.replace("_", "-"), version, also=files)
            requires.append(f"{name}=={version}")


class Project:
    def __init__(self, tool, sandbox, index, mirror, path):
        self.tool, self.sandbox, self.index, self.mirror = tool, sandbox, index, mirror
        self.manifest = sandbox / f"{PROJECT}/{'pixi' if tool == 'pixi' else 'pyproject'}.toml"
        self.variables = {
            "PATH": path,
            "HOME": "/srv/home",
            "TMPDIR": "/tmp",
            "XDG_STATE_HOME": "/srv/state",
            "VIRTUAL_ENV": "",
            "UV_CACHE_DIR": "/srv/home/uv",
            "UV_PYTHON": sys._base_executable,
            "POETRY_KEYRING_ENABLED": "false",
            "CUDAFIX_TORCH_MIRROR": mirror.address,
        }

    def run(self, *command):
        return self.sandbox.run("env", "-u", "UV_NO_CONFIG", f"--chdir={PROJECT}", *command, variables=self.variables)

    def sh(self, script):
        result = self.run("sh", "-ec", script)
        assert result.status == 0, result.words
        return result.out

    def cudafix(self, *words):
        result = self.run(*COMMAND, *words, *(() if words[0] == "undo" else HARDWARE))
        print("" if "--json" in words else result.out, result.err)
        return result

    def create(self, text):
        self.sandbox.sh("mkdir -p /var/lib/cudafix; mount -t tmpfs -o mode=755 none /var/lib/cudafix")  # no earlier run
        self.sandbox.sh(f"mkdir -p /srv/home {PROJECT}/src/demo; cd {PROJECT}; touch src/demo/__init__.py")
        self.sh("echo '{\"python\": null}' >names.json")
        self.manifest.write_text(text.format(python=PYTHON, index=self.index.address))
        self.sh(SYNCS[self.tool])
        self.prefix = self.cudafix("check", "--json").json["environment"]["prefix"]

    def faults(self):
        findings = self.cudafix("check", "--json").json["findings"]
        return [finding["id"] for finding in findings if finding["severity"] != "info"]

    def packages(self):
        return self.sh(f"cd {self.prefix}/lib/python{PYTHON}/site-packages; ls -d *.dist-info").lower().split()

    def state(self):
        """Every file of the project and its environment, with its mode, owner, time and content."""
        folders = f"{PROJECT} {self.prefix}"
        return self.sandbox.listing(folders), self.sh(f"find {folders} -type f -print0 | sort -z | xargs -0 sha1sum")


@pytest.fixture(params=list(MANIFESTS))
def unmade(request, sandbox, lab_part, index, tmp_path):
    mirror = Index(tmp_path / "mirror")
    mirror.folder = mirror.folder / "cu128"
    mirror.folder.mkdir()
    publish_torch(tmp_path / "cu130", "13.0.48", "9.13.0.50", "", index, index)
    publish_torch(tmp_path / "cu128", "12.8.90", "9.10.2.21", "+cu128", index, mirror)
    for name in ("helper", "linter", "mine"):
        index.wheel(name, "1.0")
    mirror.wheel("helper", "9.0")  # which only an index that is not explicit would serve
    path = os.environ["PATH"]
    if request.param != "uv":
        path += f":{lab_part(request.param)}/bin"
    yield Project(request.param, sandbox, index, mirror, path)
    mirror.close()


@pytest.fixture
def project(unmade):
    """PyTorch for CUDA 13 on a driver for CUDA 12, with a package that the user installed besides."""
    unmade.create(MANIFESTS[unmade.tool])
    unmade.sh(f"uv pip install --python {unmade.prefix} mine")
    unmade.index.wheel("helper", "2.0")
    return unmade


def test_a_project_is_repaired_and_undone(project):
    before, faults = project.state(), project.faults()
    assert faults

    assert project.cudafix("repair", "--yes").status == 0
    assert project.faults() == []
    packages = project.packages()
    assert {"torch-2.9.1+cu128.dist-info", "helper-1.0.dist-info", "mine-1.0.dist-info"} <= set(packages)
    assert not [name for name in packages if "cu13" in name or "linter" in name]
    text = project.manifest.read_text()
    assert text.startswith("# Our model\n") and "  # the framework\n" in text
    assert "Nothing to fix" in project.cudafix("repair", "--yes").out

    assert project.cudafix("undo", "--yes").status == 0
    assert project.state() == before
    assert project.faults() == faults


def test_the_next_sync_keeps_the_repair(project):
    assert project.cudafix("repair", "--yes").status == 0
    project.sh(f"{CHECKS[project.tool]}; {SYNCS[project.tool]}")
    assert project.faults() == []


@pytest.mark.parametrize("trouble", ["lock", "download"])
def test_a_failure_leaves_everything_as_it_was(project, trouble):
    if trouble == "lock":
        next((project.mirror.folder / "torch").iterdir()).unlink()
    else:  # only installing reads its scripts
        project.index.wheel("helper2", "1.0", also={"helper2-1.0.data/nowhere/file": ""})
        project.mirror.wheel("torch", "2.9.1+cu128", "helper2")
    before = project.state()
    result = project.cudafix("repair", "--yes")
    assert result.status == 1 and "rolled back" in result.words
    assert project.state() == before


def test_undo_changes_nothing_once_the_manifest_has_been_edited(project):
    assert project.cudafix("repair", "--yes").status == 0
    project.sh(f"echo '# mine' >>{project.manifest.name}")
    before = project.state()
    result = project.cudafix("undo", "--yes")
    assert result.status == 1 and project.manifest.name in result.words
    assert project.state() == before


def test_the_exported_script_repairs_too(project):
    (project.sandbox / "/srv/repair.sh").write_text(project.cudafix("plan", "--format", "sh").out)
    project.sh("sh /srv/repair.sh")
    assert project.faults() == []


def test_an_install_outlasts_the_next_sync(unmade, tmp_path):
    project = unmade
    project.mirror.folder = project.mirror.folder.with_name("cu126")
    project.mirror.folder.mkdir()
    publish_torch(tmp_path / "cu126", "12.6.77", "9.10.2.21", "+cu126", project.index, project.mirror)
    project.create(re.sub(r"(?m)^.*# the framework\n", "", MANIFESTS[project.tool]))
    before = project.state()
    assert project.cudafix("install", "torch==2.9.1+cu126", "mine", "--yes").status == 0
    text = project.manifest.read_text()
    assert "mine" in text and "nvidia" not in text  # dependencies belong in the lock file alone
    assert "installed already" in project.cudafix("install", "torch==2.9.1+cu126", "mine", "--yes").out

    assert project.cudafix("undo", "--yes").status == 0
    assert project.state() == before

    assert project.cudafix("install", "torch==2.9.1+cu126", "mine", "--yes").status == 0
    project.sh(f"{CHECKS[project.tool]}; {SYNCS[project.tool]}")
    assert {"torch-2.9.1+cu126.dist-info", "mine-1.0.dist-info"} <= set(project.packages())
    assert project.faults() == []
