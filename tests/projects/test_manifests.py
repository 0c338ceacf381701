"""pyproject.toml, pixi.toml, setuptools' files, and the choice among a folder's files."""

import pytest

from cudafix.model.errors import UsageError
from cudafix.projects import Spec
from cudafix.projects.poetry import specifier_of
from tests.support.commands import cudafix
from tests.support.projects import lines_of, read, said, uv_lock

PYPROJECT = """\
[project]
name = "demo"
requires-python = ">=3.10"
dependencies = [
    "torch==2.4.1",  # für's Training
    "kernels",
]

[project.optional-dependencies]
docs = ["sphinx"]
all = ["demo[docs]", "rich"]

[dependency-groups]
lint = ["ruff"]
dev = [{ include-group = "lint" }, "pytest"]

[tool.uv]
constraint-dependencies = ["sympy<1.14"]

[tool.uv.sources]
torch = { index = "pytorch" }
kernels = { git = "https://a.invalid/kernels", tag = "v1" }

[[tool.uv.index]]
name = "pytorch"
url = "https://download.pytorch.org/whl/cu118"
explicit = true
"""
POETRY = """\
[tool.poetry.dependencies]
python = "^3.10"
torch = { version = "~2.4", source = "pytorch" }
rich = { version = "*", optional = true }
tqdm = { version = "4.66.1", platform = "linux" }

[tool.poetry.extras]
pretty = ["rich"]

[[tool.poetry.source]]
name = "pytorch"
url = "https://download.pytorch.org/whl/cu124"
priority = "explicit"
"""
PIXI = """\
[workspace]
channels = ["conda-forge"]

[dependencies]
python = "3.11.*"
scipy = ">=1.11"

[build-dependencies]
cmake = "*"

[feature.cuda.pypi-dependencies]
torch = { version = "==2.4.1", index = "https://download.pytorch.org/whl/cu121" }

[target.osx-arm64.dependencies]
mlx = "*"

[environments]
gpu = ["cuda"]
"""


def test_pyproject_with_uvs_tables():
    project = read({"pyproject.toml": PYPROJECT})
    assert project.specs == (Spec("python", ">=3.10"), Spec("torch", "==2.4.1", "11.8"))
    assert lines_of(project) == {"torch==2.4.1": 5}
    assert [source.requirement for source in project.sources] == ["kernels @ git+https://a.invalid/kernels@v1"]
    assert project.options.constraints == ("sympy<1.14",)
    assert project.options.extra_index_urls == ()
    assert "docs, all, lint, dev" in said(project)


def test_extras_and_groups_bring_those_that_they_include():
    project = read({"pyproject.toml": PYPROJECT}, path="pyproject.toml[all,dev]")
    assert lines_of(project) == {"torch==2.4.1": 5, "sphinx": 10, "rich": 11, "ruff": 14, "pytest": 15}


def test_an_index_for_one_package_serves_no_other():
    project = read({"pyproject.toml": PYPROJECT.replace("download.pytorch.org/whl/cu118", "a.invalid/simple")})
    assert project.options.extra_index_urls == ()
    assert [line.index_url for line in project.requirements if line.is_tied] == ["https://a.invalid/simple"]


@pytest.mark.parametrize("name", ["gpu", "train"])
def test_the_extra_for_the_gpu_is_taken_and_named(name):
    project = read(
        {"pyproject.toml": f'[project]\nname = "a"\noptional-dependencies = {{cpu = ["jax"], {name} = ["torch"]}}'}
    )
    assert project.specs == (Spec("torch"),)
    assert f"optional part {name}" in said(project)


def test_poetrys_tables():
    project = read({"pyproject.toml": POETRY})
    assert lines_of(project) == {"torch<2.5,>=2.4": 3, 'tqdm==4.66.1; sys_platform == "linux"': 5}
    assert project.specs[:2] == (Spec("python", "<4,>=3.10"), Spec("torch", "<2.5,>=2.4", "12.4"))
    assert "rich" in lines_of(read({"pyproject.toml": POETRY}, path="pyproject.toml[pretty]"))


@pytest.mark.parametrize(
    ("poetrys", "pips"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("~1", ">=1,<2"),
        ("1.2.*", "==1.2.*"),
        ("> 1 < 2", ">1,<2"),
    ],
)
def test_poetrys_versions(poetrys, pips):
    assert specifier_of(poetrys, "") == pips


def test_pixi():
    project = read({"pixi.toml": PIXI})
    assert set(project.specs) == {Spec("python", "==3.11.*"), Spec("torch", "==2.4.1", "12.1")}
    assert (project.conda.specs, project.conda.channels) == (("scipy >=1.11",), ("conda-forge",))
    assert lines_of(project) == {"torch==2.4.1": 12}
    assert "Line 8 of pixi.toml starts build-dependencies" in said(project)


@pytest.mark.parametrize(("name", "text"), [("pyproject.toml", PYPROJECT), ("pixi.toml", PIXI), ("uv.lock", uv_lock())])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_toml_as_windows_saves_it(name, text, encoding):
    saved, clean = read({name: text.replace("\n", "\r\n").encode(encoding)}), read({name: text})
    assert (saved.origins, saved.options, saved.notes) == (clean.origins, clean.options, clean.notes)


def test_setup_cfg():
    text = "[options]\npython_requires = >=3.9\ninstall_requires =\n    torch>=2\n    tqdm\n"
    assert lines_of(read({"setup.cfg": text})) == {"torch>=2": 4, "tqdm": 5}


def test_setup_py_gives_its_literals_and_names_what_it_computes():
    text = 'BASE = ["torch>=2"]\nsetup(\n    install_requires=BASE + ["tqdm",\n        probe()],\n)\n'
    project = read({"setup.py": text})
    assert lines_of(project) == {"torch>=2": 1, "tqdm": 3}
    assert "Line 4 of setup.py computes" in said(project)


def test_setup_py_that_reads_a_requirements_file():
    files = {"setup.py": 'setup(install_requires=open("requirements.txt").readlines())', "requirements.txt": "jax"}
    assert read(files).specs == (Spec("jax"),)


def test_setup_py_is_never_executed(tmp_path):
    trace = tmp_path / "executed"
    (tmp_path / "setup.py").write_text(f'open({str(trace)!r}, "w")\nsetup(install_requires=["torch==2.4.1"])\n')
    result = cudafix("plan", "-r", tmp_path, "--gpu", "A100", "--os", "ubuntu22.04", "--json")
    assert result.json["stack"]["torch"].startswith("2.4.1")
    assert not trace.exists()


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({"requirements.txt": "jax", "uv.lock": uv_lock()}, "uv.lock was taken, not requirements.txt."),
        ({"requirements.txt": "ruff", "pyproject.toml": PYPROJECT}, "pyproject.toml was taken, not requirements.txt."),
        ({"requirements.txt": "torch", "pyproject.toml": "[tool.ruff]"}, "requirements.txt was taken, not pyproject"),
        ({"requirements/gpu.txt": "torch"}, "requirements/gpu.txt was taken."),
    ],
)
def test_a_folder_says_which_file_was_taken(files, note):
    project = read(files, path=".")
    assert note in said(project)
    assert "torch" in {spec.name for spec in project.specs}


def test_a_local_package_brings_its_dependencies():
    project = read({"r.txt": "-e libs/model", "libs/model/setup.py": 'setup(install_requires=["jax==0.5.3"])'})
    assert project.specs == (Spec("jax", "==0.5.3"),)
    assert [(source.folder, source.editable) for source in project.sources] == [("/libs/model", True)]


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({"pyproject.toml": '[project]\nname = "a\n'}, "", "pyproject.toml is not valid TOML at line 2"),
        ({"pyproject.toml": '[project]\nname = "a"\ndependencies = "torch"'}, "", "Line 3 .* a pyproject.toml has it"),
        ({"pyproject.toml": '[project]\ndependencies = [\n"torch 2",\n]'}, "", "Line 3 .* not a requirement"),
        ({"pyproject.toml": '[project]\nname = "a"\ndynamic = ["dependencies"]'}, "", "Line 3 .* never runs"),
        ({"pyproject.toml": PYPROJECT}, "pyproject.toml[gpu]", "no extra or group named gpu"),
        ({"pyproject.toml": POETRY.replace("~2.4", "two")}, "", "Line 3 .* Poetry would not take"),
        ({"pixi.toml": "[dependencies]\npython = 3"}, "", "Line 1 .* pixi's manifest"),
        ({"setup.py": "\nsetup("}, "", "not valid Python at line 2"),
        ({"setup.py": "setup(install_requires=probe())"}, "", "Line 1 .* never runs a setup.py"),
        ({"setup.cfg": "[options]\nwords"}, "", "not a valid setup.cfg at line 2"),
        ({"Pipfile": "[packages]"}, "", "is a Pipfile"),
        ({"README.md": ""}, ".", "none of the usual files"),
        ({"pyproject.toml": "a = " + "[" * 5000}, "", "nested more than 20 deep.*the limit"),
        ({"pyproject.toml": "a." * 5000 + "a = 1"}, "", "nested more than 20 deep.*the limit"),
        ({"pyproject.toml": "#" * 300_000}, "", "more than 256 KiB.*the limit"),
        ({"setup.py": "#" * 300_000}, "", "more than 256 KiB.*the limit"),
        ({"setup.py": 'a = ["x"]\n' + "a = a + a\n" * 60}, "", "more than 10,000 items.*the limit"),
    ],
)
def test_what_cannot_be_read_is_named(files, path, message):
    with pytest.raises(UsageError, match=message):
        read(files, path=path)


def test_setup_py_that_indexes_one_list_of_pins():
    text = """\
_deps = ["torch==2.6.0",
    "rich>=13", "unused"]
deps = {name(each): each for each in _deps}
extras = {}
extras["gpu"] = deps_list("torch")
setup(install_requires=[deps["rich"]], extras_require=extras)
"""
    assert lines_of(read({"setup.py": text})) == {"rich>=13": 2, "torch==2.6.0": 1}


def test_a_folder_whose_usual_file_lists_nothing():
    files = {"pyproject.toml": "[tool.ruff]", "requirements/gpu.txt": "torch"}
    assert read(files, path=".").specs == (Spec("torch"),)
    with pytest.raises(UsageError, match="in several files"):
        read({**files, "requirements/cpu.txt": "torch"}, path=".")
