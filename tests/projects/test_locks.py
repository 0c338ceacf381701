import pytest

from cudafix.model.errors import UsageError
from cudafix.projects import Spec
from tests.support.projects import lines_of, read, said, uv_lock

POETRY_2 = """\
[[package]]
name = "torch"
version = "2.4.1+cu121"
groups = ["main"]
markers = 'sys_platform == "linux"'
files = [{file = "torch-2.4.1+cu121-cp311-cp311-linux_x86_64.whl", hash = "sha256:aa"}]

[package.source]
type = "legacy"
url = "https://download.pytorch.org/whl/cu121"

[[package]]
name = "pytest"
version = "8.0.0"
groups = ["dev"]

[metadata]
python-versions = "~3.11"
content-hash = "0"
"""
POETRY_1 = """\
[[package]]
name = "torch"
version = "2.0.1"

[package.dependencies]
colorama = {version = "*", markers = 'sys_platform == "win32"'}

[[package]]
name = "colorama"
version = "0.4.6"

[[package]]
name = "black"
version = "23.1.0"
category = "dev"
"""
PYLOCK = """\
lock-version = "1.0"
extras = ["docs"]

[[packages]]
name = "torch"
version = "2.7.1+cu128"

[[packages.wheels]]
url = "https://download.pytorch.org/whl/cu128/torch-2.7.1%2Bcu128-cp312-cp312-manylinux_2_28_x86_64.whl"
hashes = {sha256 = "aa"}

[[packages]]
name = "sphinx"
version = "8.0.0"
marker = "'docs' in extras"

[[packages]]
name = "kernels"
vcs = {type = "git", url = "https://a.invalid/kernels", commit-id = "abc"}
"""


def test_uv_lock_gives_what_the_project_needs_with_its_hashes():
    project = read({"uv.lock": uv_lock()})
    assert lines_of(project) == {
        'colorama==0.4.6; sys_platform == "win32"': 12,
        "torch==2.4.1": 18,
        "sympy==1.13.3": 25,
    }
    assert "torch==2.4.1 --hash=sha256:bb" in project.options.locked
    assert "Not taken from uv.lock: test" in said(project)
    assert "pytest==8.0.0" in lines_of(read({"uv.lock": uv_lock()}, path="uv.lock[test]"))


def test_a_lock_rules_out_the_pythons_that_it_has_no_wheel_for():
    pythons = [spec for spec in read({"uv.lock": uv_lock()}).specs if spec.name == "python"]
    assert [minor for minor in range(8, 16) if all(spec.admits(f"3.{minor}") for spec in pythons)] == [11]


def test_a_renamed_lock_is_known_by_its_contents():
    assert read({"saved": uv_lock()}).kind == "lock"


def test_a_missing_hash_is_said():
    project = read({"uv.lock": uv_lock().replace(', hash = "sha256:bb"', "")})
    assert not project.options.require_hashes
    assert "Line 18 of uv.lock lacks a hash for torch" in said(project)


def test_poetry_lock_with_groups():
    project = read({"poetry.lock": POETRY_2})
    assert lines_of(project) == {'torch==2.4.1+cu121; sys_platform == "linux"': 2}
    assert Spec("python", "<3.12,>=3.11") in project.specs


def test_poetry_lock_with_markers_on_its_dependencies():
    assert lines_of(read({"poetry.lock": POETRY_1})) == {
        "torch==2.0.1": 2,
        'colorama==0.4.6; sys_platform == "win32"': 9,
    }


def test_pylock():
    project = read({"pylock.toml": PYLOCK})
    assert lines_of(project) == {"torch==2.7.1+cu128": 5}
    assert [source.requirement for source in project.sources] == ["kernels @ git+https://a.invalid/kernels@abc"]
    assert "sphinx==8.0.0" in lines_of(read({"pylock.toml": PYLOCK}, path="pylock.toml[docs]"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"uv.lock": "version = 1\n<<<<<<< HEAD\n"}, "uv.lock is not valid TOML at line 2"),
        ({"uv.lock": "version = 1\npackage = [\n"}, "uv.lock is not valid TOML at line 2"),
        ({"uv.lock": "version = 2"}, "Line 1 of uv.lock says uv.lock version 2"),
        ({"uv.lock": uv_lock().replace('{ name = "sympy" }', '{ name = "gone" }')}, "Line 18 .* depends on gone"),
        ({"poetry.lock": POETRY_1.replace('"0.4.6"', "4")}, "Line 10 .* not as a poetry.lock has it"),
        ({"pylock.toml": PYLOCK.replace('"1.0"', '"2.0"')}, "Line 1 .* version 2.0"),
        ({"pylock.toml": PYLOCK.replace("in extras", "in")}, "Line 13 .* marker"),
        ({"poetry.lock": ""}, "a lock file with no packages"),
        ({"pixi.lock": "version: 6"}, "manifest is not beside it"),
        ({"uv.lock": "a = " + "{b = " * 5000}, "nested more than 20 deep.*the limit"),
    ],
)
def test_a_bad_lock_is_named_with_its_line(files, message):
    with pytest.raises(UsageError, match=message):
        read(files)


def test_poetrys_extra_chooses_among_builds_that_are_locked_under_one_marker():
    cpu = POETRY_2.partition('[[package]]\nname = "pytest"')[0].replace("cu121", "cpu")
    manifest = """\
[tool.poetry]
dependencies.torch = [{markers = "extra == 'cpu'", source = "cpu"}, {markers = "extra == 'cuda'", source = "cuda"}]
source = [
    {name = "cpu", url = "https://download.pytorch.org/whl/cpu"},
    {name = "cuda", url = "https://download.pytorch.org/whl/cu121"},
]
"""
    lock = f'{cpu}{POETRY_2}[extras]\ncpu = ["torch"]\ncuda = ["torch"]\n'
    project = read({"poetry.lock": lock, "pyproject.toml": manifest})
    assert [line.pinned_version for line in project.requirements] == ["2.4.1+cu121"]


def test_a_lock_of_jax_for_the_cpu_is_named():
    with pytest.raises(UsageError, match=r"Line 18 of uv\.lock locks jax without CUDA"):
        read({"uv.lock": uv_lock("0.5.3").replace("torch", "jax")})
