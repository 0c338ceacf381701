"""cudafix as users get it: built, installed outside the checkout, and run. Needs a package index."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pexpect
import pytest

from cudafix import __version__
from tests.support.stand_in_nvml import StandInNvml

CHECKOUT = Path(__file__).parents[2]
UV = shutil.which("uv", path=os.path.dirname(sys.executable))
EVERY_MODULE = """
import importlib, pkgutil, compat_matrix, cudafix
for package in (cudafix, compat_matrix):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__") and ".windows." not in module.name:  # some need Windows itself
            importlib.import_module(module.name)
"""


def run(*words, statuses=(0,), **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode in statuses and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The wheel is built from the sdist, so whatever that lacks is missed. Git installs the last commit."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, CHECKOUT)
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{CHECKOUT.as_uri()}",
    }


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    """An empty home, and a working folder from which the checkout cannot be imported. Downloads stay cached."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_BIN_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pythons(lab_part):
    return lab_part("pythons")


def tool(installer, pythons):
    return [UV, "tool"] if installer == "uv" else [pythons / "pipx/bin/pipx"]


def install(installer, source, python, pythons):
    """Returns the program."""
    if installer == "pip":
        run(python, "-m", "venv", "own")
        run("own/bin/pip", "install", source)
        return Path("own/bin/cudafix").absolute()
    run(*tool(installer, pythons), "install", "--python", python, source)
    return Path.home() / ".local/bin/cudafix"


def assert_works(program, unlinked_cudnn):
    """Between them, these read every kind of data file."""

    def answer(*words):
        return json.loads(run(*program, *words, "--json", statuses=(0, 1)))

    assert run(*program, "--version") == f"cudafix {__version__}\n"
    assert answer("check", *unlinked_cudnn.arguments())["findings"][0]["id"] == "link.missing"
    assert "libcudnn.so.8" in run(*program, "repair", "--dry-run", *unlinked_cudnn.arguments(), statuses=(0, 1))
    assert answer("plan", "tensorflow==2.10", "--gpu", "RTX 3090", "--os", "ubuntu22.04")["stack"]["cuda"][:3] == "11."
    assert answer("explain", "CUDA error: unknown error")["findings"][0]["alternatives"]


@pytest.mark.parametrize(
    ("source", "installer", "version"),
    [
        *((s, i, v) for s in ("wheel", "sdist", "git") for i in ("uv", "pip", "pipx") for v in ("3.10", "3.13")),
        ("wheel", "uv", "3.14"),
    ],
)
def test_it_installs_and_judges_the_users_environment(source, installer, version, sources, pythons, unlinked_cudnn):
    program = install(installer, sources[source], pythons / version / "bin/python", pythons)
    assert_works([program], unlinked_cudnn)

    theirs = pythons / "3.12"
    on_path = {**os.environ, "PATH": f"{Path.home()}/.local/bin:{theirs}/bin:{os.environ['PATH']}"}
    run(theirs / "bin/python", "-m", "venv", "--without-pip", active := Path.home() / "work")
    for prefix, variables in ((theirs, on_path), (active, {**on_path, "VIRTUAL_ENV": str(active)})):
        found = json.loads(run(program, "--json", env=variables, statuses=(0, 1)))
        assert (found["environment"]["prefix"], found["stack"]["python"]) == (str(prefix), "3.12")


@pytest.mark.parametrize(("installer", "again"), [("uv", "--reinstall"), ("pipx", "--force")])
def test_it_is_upgraded_and_removed(installer, again, pythons):
    run("git", "clone", "--quiet", CHECKOUT, clone := Path.home() / "clone")
    program = install(installer, clone, pythons / "3.13/bin/python", pythons)
    (clone / "cudafix/__init__.py").write_text('__version__ = "99.0"\n')
    run(*tool(installer, pythons), "install", again, clone)
    assert run(program, "--version") == "cudafix 99.0\n"
    run(*tool(installer, pythons), "uninstall", "cudafix")
    assert not os.path.lexists(program)


def test_it_installs_from_a_folder_with_no_network(sources, pythons, unlinked_cudnn):
    python = pythons / "3.10/bin/python"
    run(python, "-m", "pip", "wheel", "--wheel-dir", "wheels", sources["sdist"])
    cut_off = ("unshare", "--map-root-user", "--net")
    run(*cut_off, python, "-m", "venv", "own")
    run(*cut_off, "own/bin/pip", "install", "--no-cache-dir", "--no-index", "--find-links", "wheels", "cudafix")
    assert_works([*cut_off, "own/bin/python", "-m", "cudafix"], unlinked_cudnn)


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize("platform", ["x86_64-manylinux_2_17", "aarch64-manylinux_2_17", "x86_64-pc-windows-msvc"])
def test_no_dependency_needs_a_compiler(platform, version):
    """pip takes the newest release even if it must build it, so an older one that has a wheel is not enough."""
    resolve = (UV, "pip", "compile", "--no-header", "--python-platform", platform, "--python-version", version)
    newest = run(*resolve, CHECKOUT / "pyproject.toml")
    assert "msgspec==" in newest and run(*resolve, "--only-binary", ":all:", CHECKOUT / "pyproject.toml") == newest


def test_the_lowest_versions_work(sources, pythons, unlinked_cudnn):
    run(UV, "venv", "--python", pythons / "3.10/bin/python", "own")
    into = (UV, "pip", "install", "--python", "own")
    run(*into, "--resolution", "lowest-direct", "--only-binary", ":all:", "-r", CHECKOUT / "pyproject.toml")
    run(*into, "--no-deps", sources["wheel"])
    run("own/bin/python", "-c", EVERY_MODULE)
    assert_works([program := "own/bin/cudafix"], unlinked_cudnn)
    run(program, "snapshot", "-o", "before.json", *unlinked_cudnn.arguments())
    assert "libcudnn.so.8" in run(program, "check", "--from", "before.json", statuses=(1,))
    run(program, "plan", "--out", "fix.json", *unlinked_cudnn.arguments())
    run(program, "apply", "fix.json", "--yes", "--root", unlinked_cudnn.root)
    assert unlinked_cudnn.faults() == []
    run(program, "undo", "--yes", "--root", unlinked_cudnn.root)
    assert unlinked_cudnn.faults() == [("link.missing", "error")]
    Path("environment.yml").write_text("dependencies:\n  - python=3.10\n  - pip:\n    - torch==2.7.1\n")
    assert "torch==2.7.1" in run(program, "plan", "-r", "environment.yml", "--gpu", "A100", "--format", "conda")
    variables = {**os.environ, **StandInNvml(Path.home() / "nvml").variables}
    assert "GPU 0 load" in run(program, "watch", "--duration", "1", "--html", "run.html", env=variables)


def test_the_archives_hold_the_project_and_nothing_else(sources):
    known = set(run("git", "-C", CHECKOUT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines())
    code = {name for name in known if name.startswith(("cudafix/", "compat_matrix/")) and (CHECKOUT / name).exists()}
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == code
    with tarfile.open(sources["sdist"]) as sdist:
        held = {name.partition("/")[2] for name in sdist.getnames()}
    assert held - known == {"PKG-INFO"}
    assert {name.partition("/")[0] for name in held} == {
        *("ansible", "compat_matrix", "cudafix", "docs", "schemas", "scripts", "tests"),
        *("CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"),
        *(".gitignore", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"),
    }


def test_the_readmes_first_commands_work_as_written(pythons, monkeypatch):
    lines = re.search(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)[1]
    monkeypatch.setenv("PATH", f"{pythons}/3.12/bin:{os.environ['PATH']}")
    assert re.search(r"^GPU  ", run("sh", "-ec", lines.replace("URL", CHECKOUT.as_uri()), statuses=(0, 1)), re.M)


@pytest.mark.parametrize("start", ["uv tool install", "micromamba create"])
def test_the_routes_for_an_older_python_work_as_written(start, pythons, monkeypatch):
    (line,) = re.findall(rf"^{start} .*", (CHECKOUT / "docs/setup.md").read_text(), re.M)
    run("git", "clone", "--quiet", CHECKOUT, "clone")
    os.mkdir("tools")
    os.symlink(UV, "tools/uv")
    monkeypatch.setenv("PATH", f"{Path.home()}/tools:{pythons}/3.12/bin:{os.environ['PATH']}")
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(pythons.parent / "mamba"))
    assert re.search(r"^GPU  ", run("sh", "-c", line, cwd="clone", statuses=(0, 1)), re.M)


@pytest.mark.parametrize("shell", ["bash --norc", "zsh --no-rcs", "fish --no-config"])
def test_tab_completes_a_command_a_flag_and_a_file(shell):
    name = shell.split()[0]
    (line,) = re.findall(rf"`([^`]*--completion {name}[^`]*)`", (CHECKOUT / "docs/setup.md").read_text())
    Path("newer-rows.csv").write_text("[gpus]\npci_id,name,chip\n2fff,Lab card,GB205\n")
    variables = {**os.environ, "TERM": "dumb", "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    with pexpect.spawn(shell, env=variables, timeout=120) as terminal:
        start = "autoload compinit; compinit -u; " if name == "zsh" else ""
        terminal.sendline(start + line.replace("\\|", "|") + "; echo re''ady")
        terminal.expect("ready")
        terminal.sendline("cudafix matr\t--js\t--matrix newer\t")
        assert terminal.expect(['"overlay_rows": 1', "There is no command", "Error", "cannot be read"]) == 0
