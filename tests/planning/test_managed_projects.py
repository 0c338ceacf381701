"""The edits that a plan makes in uv, Poetry and pixi projects. tests/lab/ has the real tools carry them out."""

import pytest
import tomlkit
from packaging.specifiers import SpecifierSet

from cudafix.planning.managed.versions import narrowed
from tests.support.machines.linux_parts import program

INDEX = "https://download.pytorch.org/whl/cu128"
HEAD = '[project]\nname = "demo"\n'


class Project:
    """PyTorch for CUDA 13 on a driver for CUDA 12."""

    def __init__(self, machine, tool, text, name="pyproject.toml", cuda=("13.0.48", "9.13.0.50")):
        self.machine, self.path = machine, f"/srv/demo/{name}"
        if tool == "pixi":
            machine.conda(prefix="/srv/demo/.pixi/envs/default")
        else:
            machine.venv(prefix="/srv/demo/.venv")
        machine.torch("2.9.1", *cuda, "sm_75 sm_80 sm_90")
        machine.place(f"/usr/bin/{tool}", program())
        machine.write(f"/srv/demo/{tool}.lock", "")
        machine.write(self.path, text.encode())

    def step(self, *words):
        (step,) = self.machine.run(*(words or ["plan"]), "--json").json["steps"]
        return step

    def edited(self, *words):
        """The new text of each file."""
        step = self.step(*words)
        assert not step["manual"], step["reason"]
        root = str(self.machine.root)
        return {words[-1].removeprefix(root): words[-2] for words in step["commands"] if words[0] == "sh"}

    def content(self, *words):
        return tomlkit.parse(self.edited(*words)[self.path]).unwrap()


def test_uv_gets_an_explicit_index_and_the_rest_of_the_file_stays(gpu_machine):
    line = "'Torch>=2 ; os_name == \"posix\"',  # ours"
    text = f"\ufeff# Größe\n{HEAD}dependencies = [\n  {line}\n]\n\n[tool.ruff]\nx = 1\n"
    project = Project(gpu_machine, "uv", text.replace("\n", "\r\n"))
    new = project.edited()[project.path]
    assert new.startswith(text.replace(">=2", "==2.9.1").replace("\n", "\r\n"))
    assert new.count("\n") == new.count("\r\n")
    settings = tomlkit.parse(new[1:]).unwrap()["tool"]["uv"]
    assert settings["index"] == [{"name": "pytorch-cu128", "url": INDEX, "explicit": True}]
    assert {name: source["index"] for name, source in settings["sources"].items()} == {"torch": "pytorch-cu128"}


@pytest.mark.parametrize("listed", ['["timm"]', '[\n    "timm",  # models\n]', '[\n    "timm"\n    # end\n]'])
def test_an_indirect_torch_is_listed_with_the_reason(gpu_machine, listed):
    project = Project(gpu_machine, "uv", f"{HEAD}dependencies = {listed}\n")
    gpu_machine.wheel("timm", "1.0", requires=["torch"])
    new = project.edited()[project.path]
    assert tomlkit.parse(new)["project"]["dependencies"] == ["timm", "torch==2.9.1"]
    assert "#" in next(line for line in new.splitlines() if "torch==" in line)
    assert new.count("#") == listed.count("#") + 1


def test_only_this_platforms_source_changes(gpu_machine):
    text = f"""{HEAD}dependencies = ["torch"]
[tool.uv.sources]
torch = [{{index = "cpu", marker = "sys_platform != 'linux'"}}, {{index = "gpu", marker = "sys_platform == 'linux'"}}]
[[tool.uv.index]]
name = "gpu"
url = "https://download.pytorch.org/whl/cu130"
"""
    sources = Project(gpu_machine, "uv", text).content()["tool"]["uv"]["sources"]
    assert [source["index"] for source in sources["torch"]] == ["cpu", "pytorch-cu128"]


def test_a_workspace_is_edited_where_the_package_is_declared(gpu_machine):
    project = Project(gpu_machine, "uv", '[tool.uv.workspace]\nmembers = ["parts/*"]\n')
    gpu_machine.write("/srv/demo/parts/a/pyproject.toml", '[project]\nname = "a"\ndependencies = ["torch"]\n')
    gpu_machine.write("/srv/demo/parts/b/pyproject.toml", '[project]\nname = "b"\ndependencies = ["flask"]\n')
    edited = project.edited()
    assert edited.keys() == {project.path, "/srv/demo/parts/a/pyproject.toml"}
    assert "torch==2.9.1" in edited["/srv/demo/parts/a/pyproject.toml"]
    assert [word for word in project.step()["commands"][-1] if "--package" in word] == ["--package=a"]


def test_the_sync_covers_the_extras_that_are_installed(gpu_machine):
    text = f'{HEAD}[project.optional-dependencies]\ntrain = ["torch"]\nweb = ["flask"]\n'
    project = Project(gpu_machine, "uv", text)
    assert "dependencies" not in project.content()["project"]
    assert [word for word in project.step()["commands"][-1] if "--extra" in word] == ["--extra=train"]


def test_the_projects_own_pin_does_not_stand_in_the_way(gpu_machine):
    project = Project(gpu_machine, "uv", f'{HEAD}dependencies = ["torch==2.9.1"]\n')
    gpu_machine.wheel("demo", "0.1", requires=["torch==2.9.1"])
    origin = '{"url": "file:///srv/demo", "dir_info": {"editable": true}}'
    gpu_machine.write(f"{gpu_machine.site}/demo-0.1.dist-info/direct_url.json", origin)
    assert project.content("plan", "torch==2.8.0")["project"]["dependencies"] == ["torch==2.8.0"]


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        (f'{HEAD}dependencies = ["torch (>=2,<3)"]\n', {"source": "pytorch-cu128"}),
        ('[tool.poetry.dependencies]\ntorch = "^2.9"\n', {"version": "==2.9.1", "source": "pytorch-cu128"}),
    ],
)
def test_poetry_gets_an_explicit_source(gpu_machine, text, entry):
    settings = Project(gpu_machine, "poetry", text).content()["tool"]["poetry"]
    assert settings["source"] == [{"name": "pytorch-cu128", "url": INDEX, "priority": "explicit"}]
    assert settings["dependencies"] == {"torch": entry}


def test_pixi_keeps_what_macos_gets(gpu_machine):
    text = '[workspace]\nplatforms = ["linux-64", "osx-arm64"]\n[pypi-dependencies]\ntorch = "*"\n'
    content = Project(gpu_machine, "pixi", text, "pixi.toml").content()
    assert content["pypi-dependencies"] == {"torch": "*"}
    assert content["target"]["linux-64"]["pypi-dependencies"] == {"torch": {"version": "==2.9.1", "index": INDEX}}


def test_without_its_tool_the_edit_and_the_commands_are_shown(gpu_machine):
    project = Project(gpu_machine, "poetry", f'{HEAD}dependencies = ["torch"]\n')
    gpu_machine.remove("/usr/bin/poetry")
    assert project.step()["manual"]
    said = gpu_machine.run("plan").words
    assert "poetry, which is not on PATH" in said and '+dependencies = ["torch==2.9.1"]' in said
    assert "poetry --directory /srv/demo lock" in said


@pytest.mark.parametrize(
    "text",
    [
        "[project",
        "project = 3",
        f"{HEAD}dependencies = 3",
        f'{HEAD}dependencies = ["torch"]\n[tool.uv.sources]\ntorch = 3',
        f'{HEAD}dynamic = ["dependencies"]',
        f'{HEAD}dependencies = ["torch"]\n[tool.uv.sources]\ntorch = {{path = "mine"}}',
        f'{HEAD}optional-dependencies.cpu = ["torch"]\n[tool.uv]\nconflicts = [[{{extra = "cpu"}}]]',
    ],
)
def test_what_cannot_be_edited_is_left_to_the_user(gpu_machine, text):
    step = Project(gpu_machine, "uv", text).step()
    assert step["manual"]
    assert "torch==2.9.1" in step["reason"] and "/srv/demo/pyproject.toml" in step["reason"]


@pytest.mark.parametrize(
    ("declared", "wanted", "result"),
    [
        (">=1.20", "<2", ">=1.20,<2"),
        (">=2", "<2", "<2"),
        (">=2.1,<3", "<2", "<2"),
        ("==1.26.4", "<2", "==1.26.4"),
        ("==2.9.1+cpu", "==2.9.1", "==2.9.1"),
        ("<9,!=9.2", ">=9.1", ">=9.1,!=9.2"),
        ("^2.1", "<2", "<2"),
        (">=1", "", ">=1"),
    ],
)
def test_declared_bounds_stay_where_they_leave_room(declared, wanted, result):
    assert narrowed(declared, SpecifierSet(wanted)) == result


def lock(machine, **versions):
    entries = [f'[[package]]\nname = "{name}"\nversion = "{version}"\n' for name, version in versions.items()]
    machine.write("/srv/demo/uv.lock", "#" * (1 << 20) + "\n" + "\n".join(entries))


@pytest.fixture
def installed_by_hand(gpu_machine):
    """A PyTorch that works, in place of the locked one."""
    project = Project(gpu_machine, "uv", f'{HEAD}dependencies = ["torch"]\n', cuda=("12.8.90", "9.10.2.21"))
    lock(gpu_machine, torch="2.10.0")
    return project


@pytest.mark.parametrize("specs", [["torch"], ["torch", "tqdm"]])
def test_a_framework_that_was_installed_by_hand_enters_the_project(installed_by_hand, specs):
    assert installed_by_hand.content("plan", *specs)["project"]["dependencies"] == ["torch==2.9.1", *specs[1:]]


def test_what_is_locked_as_it_is_installed_needs_no_step(installed_by_hand):
    lock(installed_by_hand.machine, torch="2.9.1+cu128")
    assert installed_by_hand.machine.run("plan", "torch", "--json").json["steps"] == []


LOCK = """version = 1
requires-python = ">=3.10"

[[package]]
name = "demo"
version = "0.1"
source = { virtual = "." }
dependencies = [{ name = "torch" }, { name = "tqdm" }]

[[package]]
name = "torch"
version = "2.9.1+cu128"
source = { registry = "https://download.pytorch.org/whl/cu128" }

[[package]]
name = "tqdm"
version = "4.67.1"
source = { registry = "https://pypi.org/simple" }
"""


@pytest.mark.parametrize("given", ["/srv/demo", "/srv/demo/uv.lock"])
def test_the_projects_own_lock_file_is_only_synced(installed_by_hand, given):
    installed_by_hand.machine.write("/srv/demo/uv.lock", LOCK)
    given = installed_by_hand.machine / given
    assert installed_by_hand.edited("plan", "-r", given) == {}
    assert "sync" in installed_by_hand.step("plan", "-r", given)["commands"][-1]


def test_another_lock_file_is_not_poured_into_the_project(installed_by_hand):
    installed_by_hand.machine.write("/srv/other/uv.lock", LOCK)
    assert installed_by_hand.step("plan", "-r", installed_by_hand.machine / "/srv/other/uv.lock")["manual"]
