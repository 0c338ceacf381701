"""Imports that fail in a package's Python code. A real import of the same files is the judge."""

import py_compile
import subprocess
import sys

import pytest

from tests.support.compiling import shared_object

FILES = {
    "torch/__init__.py": '"""Use:\nimport absent_in_docs\n"""\nfrom . import nn\ntry:\n    import absent_extra\nexcept ImportError:\n    pass\n',  # noqa: E501
    "torch/version.py": "__version__ = '2.7.1+cpu'\ncuda = None\n",
    "torch/nn/__init__.py": "from .modules import (\n    Linear,\n)\n",
    "torch/nn/modules.py": "from ..version import cuda\nimport absent_helper.types, torchgen.model\nLinear = int\n",
    "torchgen/api/types/base.py": "",
    "torchgen/api/types/lazy.py": "",
    "torchgen/__init__.py": "",
    "torchgen/model.py": "from .api.types import base\n",
    "torchgen/unused.py": "",
    "torch/testing/__init__.py": "import absent_tester\n",
}
REQUIRES = ["absent-helper>=4.10", "absent-in-docs", "absent-extra", "absent-tester"]


@pytest.fixture
def installed(machine):
    """A CPU build of PyTorch on a machine without a GPU, with only the requirement that its import needs."""
    machine.venv()
    machine.wheel("torch", "2.7.1", FILES, REQUIRES)
    machine.write(f"{machine.site}/torch-2.7.1.dist-info/RECORD", "".join(f"{p},,{len(t)}\n" for p, t in FILES.items()))
    machine.write(f"{machine.site}/absent_helper/types.py", "")
    return machine


def imports(machine):
    command = [sys.executable, "-B", "-S", "-c", "import torch; torch.nn.Linear"]
    return subprocess.run(command, cwd=machine / machine.site, capture_output=True).returncode == 0


def test_what_the_import_does_not_reach_may_be_absent(installed):
    installed.remove(f"{installed.site}/torch/testing")
    installed.remove(f"{installed.site}/torchgen/unused.py")
    installed.remove(f"{installed.site}/torchgen/__init__.py")
    assert imports(installed)
    assert installed.faults() == []


def test_a_requirement_that_the_import_needs_is_installed(installed):
    installed.remove(f"{installed.site}/absent_helper")
    assert not imports(installed)
    assert installed.faults() == [("framework.package-conflict", "error")]
    assert installed.run("check").status == 1
    assert "absent-helper>=4.10" in " ".join(installed.commands())


@pytest.mark.parametrize(
    ("version", "source", "works"),
    [
        ("4.5.0", "Self = 1\n", False),
        ("4.5.0", "TypeIs = 1\n", True),
        ("4.5.0", "from _thread import *\nglobals()['Type' + 'Is'] = 1\n", True),
        ("4.5.0", "def __getattr__(name):\n    return []\n", True),
        ("4.10", "TypeIs = 1\n", True),
    ],
)
def test_an_old_requirement_counts_if_it_lacks_an_imported_name(installed, version, source, works):
    installed.append(f"{installed.site}/torch/nn/modules.py", "from typing_extensions import TypeIs\n")
    installed.append(f"{installed.site}/torch-2.7.1.dist-info/METADATA", "Requires-Dist: typing-extensions>=4.10.0\n")
    installed.wheel("typing-extensions", version, {"typing_extensions.py": source})
    assert imports(installed) is works
    assert installed.faults() == ([] if works else [("framework.package-conflict", "error")])
    if not works:
        assert "typing_extensions.TypeIs" in installed.said()
        assert "typing-extensions>=4.10.0" in " ".join(installed.commands())


@pytest.mark.parametrize(
    "lost",
    [
        "torch",
        "torch/__init__.py",
        "torch/version.py",
        "torch/nn",
        "torch/nn/modules.py",
        "torchgen",
        "torchgen/model.py",
        "torchgen/api/types/base.py",
    ],
)
def test_a_lost_file_is_reinstalled(installed, lost):
    installed.remove(f"{installed.site}/{lost}")
    assert not imports(installed)
    assert installed.faults() == [("library.missing", "error")]
    assert "torch==2.7.1" in " ".join(installed.commands())


@pytest.mark.parametrize("module", ["torch/__init__", "torch/nn/modules"])
def test_bytecode_may_stand_in_for_a_source(installed, module):
    source = installed / f"{installed.site}/{module}.py"
    py_compile.compile(source, f"{source}c")
    source.unlink()
    assert imports(installed)
    assert installed.faults() == []


def test_an_emptied_file_is_an_error(installed):
    installed.write(f"{installed.site}/torch/__init__.py", "")
    assert not imports(installed)
    assert installed.faults() == [("library.corrupt", "error")]


def test_a_build_for_another_python_is_an_error(installed):
    installed.wheel("torch", "2.7.1", {**FILES, "torch/_C.cpython-39-x86_64-linux-gnu.so": shared_object("_C.so")})
    assert installed.faults() == [("framework.package-conflict", "error")]


def test_a_build_for_other_gpus_is_listed_as_skipped(installed):
    installed.write(f"{installed.site}/torch/version.py", "__version__ = '2.7.1+rocm6.3'\nhip = '6.3'\n")
    assert any("AMD" in skip["reason"] for skip in installed.run("check", "--json").json["skipped"])


@pytest.mark.parametrize(
    ("name", "version", "severity"),
    [("torchaudio", "2.7.1+cu128", "error"), ("torchvision", "0.22.1+cu128", "warning")],
)
def test_only_torchaudio_refuses_another_cuda_minor(torch_machine, name, version, severity):
    torch_machine.wheel(name, version)
    assert torch_machine.faults() == [("framework.package-conflict", severity)]


def test_a_cuda_torchvision_cannot_be_imported_beside_a_cpu_torch(installed):
    installed.wheel("torchvision", "0.22.1+cu126")
    assert installed.faults() == [("framework.package-conflict", "error")]


def skips(machine):
    return " ".join(skip["reason"] for skip in machine.run("check", "--json").json["skipped"])


@pytest.mark.parametrize(("lost", "is_skipped"), [("torchgen/api/types/lazy.py", True), ("torch/testing", False)])
def test_a_frameworks_lost_module_that_the_import_does_not_reach_is_listed_as_skipped(installed, lost, is_skipped):
    installed.remove(f"{installed.site}/{lost}")
    assert imports(installed)
    assert installed.faults() == []
    assert (lost in skips(installed)) == is_skipped


def test_a_short_init_that_is_gone_is_listed_as_skipped_since_it_may_have_held_only_a_licence(installed):
    installed.remove(f"{installed.site}/torch/nn/__init__.py")
    installed.remove(f"{installed.site}/torchgen/__init__.py")
    assert not imports(installed)
    assert installed.faults() == []
    assert "has lost torch/nn/__init__.py. " in skips(installed)


@pytest.mark.parametrize(
    ("lost", "is_error", "is_skipped"),
    [("a/b/c/deep.py", True, False), ("a/b/c", True, False), ("a/b/lazy.py", False, True), ("a/tests", False, False)],
)
def test_a_module_is_missed_at_any_depth_of_an_extension(torch_machine, lost, is_error, is_skipped):
    sources = {"__init__.py": "from .a.b.c import deep\n", "a/b/c/deep.py": "", "a/b/lazy.py": "", "a/tests/one.py": ""}
    files = {f"alpha/{name}": text for name, text in sources.items()}
    torch_machine.wheel(
        "alpha", "1.0", {**files, "alpha/_C.so": shared_object("_C.so", ["libcudart.so.12"])}, ["torch"]
    )
    torch_machine.remove(f"{torch_machine.site}/alpha/{lost}")
    assert torch_machine.faults() == [("library.missing", "error")] * is_error
    assert any("alpha==1.0" in command for command in torch_machine.commands()) == is_error
    assert (lost in skips(torch_machine)) == is_skipped


@pytest.mark.parametrize("lost", ["alpha/__init__.py", "alpha/ops/__init__.py"])
def test_an_empty_init_is_no_loss(torch_machine, lost):
    """Wheels that share a namespace each list one, and uninstalling any of them deletes it."""
    binary = shared_object("_C.so", ["libcudart.so.12"])
    torch_machine.wheel("alpha", "1.0", {"alpha/ops/_C.so": binary}, ["torch"])
    torch_machine.append(f"{torch_machine.site}/alpha-1.0.dist-info/RECORD", f"{lost},sha256=47DEQpj8,0\r\n")
    assert torch_machine.faults() == []
    assert lost not in skips(torch_machine)


def test_an_absent_requirement_that_nothing_is_seen_to_need_is_listed_as_skipped(torch_machine):
    extras = ["nvidia-used==1; extra == 'used'", "nvidia-unused==1; extra == 'unused'"]
    torch_machine.wheel("cuda-toolkit", "12.6", requires=extras)
    for line in ("sympy", "cuda-toolkit[used]; os_name == 'posix'", "nvidia-elsewhere; os_name == 'nt'"):
        torch_machine.append(f"{torch_machine.site}/torch-2.7.1+cu126.dist-info/METADATA", f"Requires-Dist: {line}\n")
    assert torch_machine.faults() == []
    assert "without sympy and nvidia-used," in skips(torch_machine)


def test_a_lost_init_that_held_code(installed):
    record = f"{installed.site}/torch-2.7.1.dist-info/RECORD"
    installed.append(record, "torch/nn/__init__.py,,5000\n")
    installed.remove(f"{installed.site}/torch/nn/__init__.py")
    assert not imports(installed)
    assert installed.faults() == [("library.missing", "error")]
    assert "torch/nn/__init__.py" in installed.said()


@pytest.mark.parametrize("name", ["torch.py", "torch/__init__.py"])
def test_a_namesake_on_pythonpath_hides_the_package(installed, name):
    installed.write(f"/srv/code/{name}", "")
    installed.variables["PYTHONPATH"] = "/srv/code"
    assert installed.faults() == [("framework.package-conflict", "warning")]
    assert "/srv/code/torch" in installed.said()
    assert not any(step["commands"] for step in installed.steps())


def test_a_namesake_in_the_working_folder_hides_the_package(installed):
    installed.write("/torch.py", "")  # under --root, that is the working folder
    assert installed.faults() == [("framework.package-conflict", "warning")]
    assert "in this folder" in installed.said()


def test_a_plain_folder_or_a_link_to_the_package_hides_nothing(installed):
    installed.write("/srv/notes/torch/ideas.py", "")
    installed.link("/srv/links/torch", f"{installed.site}/torch")
    installed.variables["PYTHONPATH"] = "/srv/notes:/srv/links"
    assert installed.faults() == []
