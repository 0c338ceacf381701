"""Package steps, run in this process against an index on the loopback interface."""

import hashlib
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from cudafix.actions.packages import PythonPackages
from cudafix.actions.plan import Plan, Step
from cudafix.execution import running, store
from cudafix.execution.preflight import preflight
from cudafix.execution.runner import quiet
from cudafix.host import state
from cudafix.model.request import Request
from tests.support.package_index import Index

# A test takes several seconds with pip and a tenth of that with uv, so the quick tests run only a few with both.
SLOW_PIP = pytest.param("pip", marks=pytest.mark.slow)
with_both = pytest.mark.parametrize("installer", [SLOW_PIP, "uv"])
always_with_both = pytest.mark.parametrize("installer", ["pip", "uv"])


@pytest.fixture
def index(tmp_path, monkeypatch):
    index = Index(tmp_path / "index")
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    settings = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": index.address,
        "PIP_RETRIES": "0",
        "PIP_NO_CACHE_DIR": "1",
        "UV_NO_CONFIG": "1",
        "UV_DEFAULT_INDEX": index.address,
        "UV_HTTP_RETRIES": "0",
        "UV_CACHE_DIR": str(tmp_path / "cache"),
        "NO_PROXY": "127.0.0.1",
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "TMPDIR": str(tmp_path),
        "XDG_STATE_HOME": str(tmp_path / "state"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(state, "SYSTEM_STORE", str(tmp_path / "state"))
    yield index
    index.close()


class Environment:
    def __init__(self, prefix, installer):
        self.prefix, self.installer = prefix, installer
        self.site = prefix / f"lib/python3.{sys.version_info.minor}/site-packages"

    def unpack(self, *wheels):
        for wheel in wheels:
            zipfile.ZipFile(wheel).extractall(self.site)

    def install_by_hand(self, *words):
        subprocess.run(["uv", "pip", "install", "-q", "--no-deps", "--python", self.prefix, *words], check=True)

    def step(self, verb, *requirements, **options):
        action = PythonPackages(verb, requirements, f"{self.prefix}/bin/python", self.installer, **options)
        return Step(title=verb, reason="", action=action)

    @property
    def packages(self):
        return sorted(path.name.removesuffix(".dist-info") for path in self.site.glob("*.dist-info"))


@pytest.fixture
def installer():
    return "uv"


@pytest.fixture
def environment(tmp_path, installer, index):
    made = Environment(tmp_path / "env", installer)
    venv.create(made.prefix, symlinks=True)
    (made.site / "pip").symlink_to(Path(pip.__file__).parent)
    (made.site / "README.txt").touch()  # or pip, overlooking that link, takes the folder for a package's own
    return made


def simulate(*steps):
    return preflight(Plan(steps=steps), quiet)


def execute(*steps, resumed=None):
    with running.executing(Plan(steps=steps), Request(), "install", resumed, False, quiet) as outcome:
        return outcome


def undo():
    runs = store.Store("/")
    return running.undo(runs, running.run_to_undo(runs, "").id, quiet)


def fingerprint(folder, *, times=True):
    """Every name under a folder, with its content, mode and owner, but for what runs keep for undo."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".cudafix"]
        for path in (Path(parent, name) for name in folders + files):
            status, name = path.lstat(), str(path.relative_to(folder))
            found[name] = [status.st_mode, status.st_uid]
            if path.is_symlink():
                found[name].append(os.readlink(path))
            elif path.is_file():
                found[name] += [hashlib.sha256(path.read_bytes()).hexdigest(), times and status.st_mtime_ns]
    return found


def onnxruntime(index, name, version, *, modules=0, also=None):
    """A stand-in that cudafix takes for that build of ONNX Runtime."""
    files = {
        "onnxruntime/__init__.py": f"build = {name!r}\n",
        "onnxruntime/capi/build_and_package_info.py": f"package_name = {name!r}\n",
        **{f"onnxruntime/ops/op{number}.py": f"build = {name!r}\n" * 200 for number in range(modules)},
    }
    if name.endswith("gpu"):
        index.wheel("nvidia-cudnn-cu12", "9.29.0.40")
        index.wheel("cuda-toolkit", "12.9.1")
    return index.wheel(name, version, also=files | (also or {}))
