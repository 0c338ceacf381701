"""The release, or the PyTorch, that a repair gives a package which does not fit."""

import json
import re

import pytest

from tests.support.compiling import shared_object
from tests.support.machines.gpus import A100, RTX_5090, T4
from tests.support.machines.linux_parts import FROM_VOLTA, equip, with_kernels

PIP = "/srv/env/bin/python -m pip"
MSLK = f"{PIP} install --force-reinstall --no-deps --index-url https://download.pytorch.org/whl/cu130 mslk"
TORCH = "torch==2.7.1+cu126"


def extension(machine, name, version, *requires, cudart="12"):
    binary = shared_object("_C.so", ["libtorch_python.so", f"libcudart.so.{cudart}"])
    machine.wheel(name, version, {f"{name.replace('-', '_')}/_C.so": binary}, requires)


def text_of_plan(machine):
    return " ".join(f"{step['title']} {step['reason']}" for step in machine.steps())


@pytest.fixture
def beside_torch(venv_machine):
    venv_machine.torch()
    return venv_machine


@pytest.mark.parametrize(("version", "pin"), [("0.0.28.post3", "2.5.1"), ("0.0.33.post2", "2.9.1")])
def test_an_extension_moves_up_or_down_to_its_release_for_this_torch(beside_torch, version, pin):
    extension(beside_torch, "xformers", version, f"torch=={pin}")
    beside_torch.wheel("trainer", "1.0", requires=["xformers<0.0.35"])
    assert beside_torch.commands() == [f"{PIP} install xformers==0.0.31.post1 {TORCH}"]


def test_another_packages_bound_narrows_the_choice(beside_torch):
    extension(beside_torch, "xformers", "0.0.28.post3", "torch==2.5.1")
    beside_torch.wheel("trainer", "1.0", requires=["xformers<=0.0.31"])
    assert beside_torch.commands() == [f"{PIP} install xformers==0.0.31 {TORCH}"]


def test_torch_moves_when_the_extension_is_held(beside_torch):
    extension(beside_torch, "xformers", "0.0.28.post3", "torch==2.5.1")
    beside_torch.wheel("trainer", "1.0", requires=["xformers==0.0.28.post3"])
    assert beside_torch.commands() == [f"{PIP} install torch==2.5.1"]


def test_nothing_moves_when_both_are_held(beside_torch):
    extension(beside_torch, "xformers", "0.0.28.post3", "torch==2.5.1")
    beside_torch.wheel("trainer", "1.0", requires=["xformers==0.0.28.post3", "torch>=2.7"])
    assert beside_torch.commands() == []
    assert "trainer 1.0 requires xformers==0.0.28.post3" in text_of_plan(beside_torch)


def test_torch_does_not_move_to_a_release_without_the_gpus_kernels(machine):
    equip(machine, RTX_5090).torch("2.7.1", "12.8.57", "9.7.1.26", FROM_VOLTA)
    extension(machine, "xformers", "0.0.28.post3", "torch==2.5.1")
    machine.wheel("trainer", "1.0", requires=["xformers==0.0.28.post3"])
    assert machine.commands() == []


def test_torch_goes_back_when_it_alone_was_upgraded(machine):
    equip(machine, A100).torch()
    extension(machine, "vllm", "0.8.3", "torch==2.6.0", "xformers==0.0.29.post2", "torchvision==0.21.0")
    extension(machine, "xformers", "0.0.29.post2", "torch==2.6.0")
    extension(machine, "torchvision", "0.21.0", "torch==2.6.0")
    extension(machine, "torchaudio", "2.6.0", "torch==2.6.0")
    assert machine.commands()[-1] == f"{PIP} install torch==2.6.0 torchvision==0.21.0 torchaudio==2.6.0"
    assert not any("vllm" in command or "xformers" in command for command in machine.commands())


def test_an_extension_is_chosen_by_the_pin_of_the_package_that_changes_with_it(machine):
    equip(machine, A100).torch()
    extension(machine, "vllm", "0.8.3", "torch==2.6.0", "xformers==0.0.29.post2")
    extension(machine, "xformers", "0.0.29.post2", "torch==2.6.0")
    assert machine.commands() == [f"{PIP} install vllm==0.10.1.1 {TORCH}", f"{PIP} install xformers==0.0.31 {TORCH}"]


def test_a_torch_that_the_matrix_lacks_is_never_downgraded(venv_machine):
    venv_machine.torch("2.99.0")
    extension(venv_machine, "vllm", "0.8.3", "torch==2.6.0")
    assert venv_machine.commands() == []


def test_torch_is_not_moved_for_a_package_that_the_matrix_lacks(beside_torch):
    extension(beside_torch, "fused-ops", "1.0", "torch==2.5.1")
    assert beside_torch.fault_ids() == ["framework.package-conflict"]
    assert beside_torch.commands() == []


def test_a_package_with_no_kernels_for_the_gpu_is_not_built_again(beside_torch):
    extension(beside_torch, "flash-attn", "2.8.3", "torch", cudart="11.0")
    assert beside_torch.commands() == [f"{PIP} uninstall --yes flash-attn"]


def test_a_build_follows_the_torch_that_the_repair_brings(machine):
    equip(machine, A100).torch()
    extension(machine, "xformers", "0.0.28.post3", "torch==2.5.1")
    machine.wheel("trainer", "1.0", requires=["xformers==0.0.28.post3"])
    extension(machine, "flash-attn", "2.8.3", "torch", cudart="11.0")
    steps = machine.plan().steps
    (torch,) = [step for step in steps if "torch==2.5.1" in getattr(step.action, "requirements", ())]
    (build,) = [step for step in steps if step.title == "Build flash-attn 2.8.3"]
    assert steps.index(torch) < steps.index(build) and not build.manual
    assert (build.action.built_for.torch, build.action.built_for.cuda) == ("2.5.1", "12.4")


def test_torch_does_not_move_from_under_a_sound_build(machine):
    equip(machine, A100).torch()
    extension(machine, "xformers", "0.0.28.post3", "torch==2.5.1")
    machine.wheel("trainer", "1.0", requires=["xformers==0.0.28.post3"])
    extension(machine, "flash-attn", "2.8.3", "torch")
    assert machine.commands() == []


def test_a_source_only_package_is_built_again(machine):
    equip(machine, A100).torch()
    extension(machine, "flash-attn", "2.8.3", "torch", cudart="11.0")
    *tools, build = machine.plan().steps
    assert not build.manual and any("CUDA 12.6" in step.title for step in tools)
    assert ("FLASH_ATTENTION_FORCE_BUILD", "TRUE") in build.action.settings.variables
    assert " ".join(build.action.installer_commands()[-1]) == (
        f"{PIP} install --force-reinstall --no-deps flash-attn==2.8.3 "
        "--no-build-isolation --no-binary flash-attn --no-cache-dir"
    )


@pytest.mark.parametrize(
    ("record", "source"),
    [
        ({"url": "file:///srv/my%20ops", "dir_info": {"editable": True}}, "-e /srv/my ops"),
        ({"url": "https://git.example/ops", "vcs_info": {"vcs": "git", "commit_id": "1a2b"}}, "git.example/ops@1a2b"),
        ({"url": "file:///srv/gone", "dir_info": {}}, ""),
        ({"url": "https://files.example/ops-1.0-py3-none-any.whl", "archive_info": {}}, ""),
        ({"url": 1, "dir_info": []}, ""),
    ],
)
def test_own_kernels_are_built_again_from_where_they_came(machine, tmp_path, record, source):
    equip(machine, A100).torch()
    library = with_kernels("_C.so", ["libtorch_python.so", "libcudart.so.12"], "sm_80")
    machine.wheel("ops", "1.0", {"ops/_C.so": library}, ["torch==2.5.1"])
    (folder,) = machine.root.glob("srv/env/lib/*/site-packages/ops-1.0.dist-info")
    (folder / "direct_url.json").write_text(json.dumps(record))
    machine.write("/srv/my ops/setup.py", "import torch\nTOKEN = 'private'\n")
    builds = [command for command in machine.commands() if "--no-build-isolation" in command]
    assert [source in command for command in builds] == ([True] if source else [])

    saved = machine.run("snapshot", "--output", tmp_path / "snapshot.json")
    assert saved.status == 0, saved.words
    assert not re.search("private'|git.example", (tmp_path / "snapshot.json").read_text())


def test_a_gpu_that_no_release_has_kernels_for_is_said_plainly(machine):
    equip(machine, T4).torch()
    library = with_kernels("common_ops.so", ["libtorch_python.so", "libcudart.so.12"], "sm_80 sm_90")
    machine.wheel("sglang-kernel", "0.4.10", {"sgl_kernel/common_ops.abi3.so": library})
    assert machine.commands() == []
    assert "it has no kernels for the" in text_of_plan(machine)


def linking_extension(machine, name, version, pin):
    binary = shared_object("_C.so", ["libtorch_python.so", "libcudart.so.12"])
    files = {f"{name}/__init__.py": "from . import _C\n", f"{name}/_C.abi3.so": binary}
    machine.wheel(name, version, files, [f"torch=={pin}"])


def test_a_pin_of_another_patch_release_is_no_fault_if_the_binaries_link(beside_torch):
    linking_extension(beside_torch, "vllm", "0.9.2", "2.7.0")
    assert beside_torch.faults(info=True) == [("framework.package-conflict", "info")]
    assert "undefined" not in beside_torch.said()
    assert beside_torch.commands() == []


def test_a_pin_of_another_minor_release_is_a_warning_if_the_binaries_link(beside_torch):
    linking_extension(beside_torch, "vllm", "0.8.3", "2.6.0")
    assert beside_torch.faults() == [("framework.package-conflict", "warning")]
    assert "find every symbol" in beside_torch.said()


def test_a_cuda_that_only_outgoing_builds_miss_is_not_installed(beside_torch):
    extension(beside_torch, "xformers", "0.0.22", "torch==2.0.1", cudart="11.0")
    extension(beside_torch, "torchvision", "0.15.2", "torch==2.0.1", cudart="11.0")
    assert beside_torch.fault_ids() == ["framework.package-conflict"] * 2


def test_a_package_that_does_not_load_is_judged_by_the_matrix(beside_torch):
    binary = shared_object("libtorchcodec_core7.so", ["libtorch_python.so", "libavutil.so.59"])
    beside_torch.wheel("torchcodec", "0.7.0", {"torchcodec/libtorchcodec_core7.so": binary})
    assert beside_torch.fault_ids() == ["framework.package-conflict", "library.missing"]
    assert f"{PIP} install torchcodec==0.5 {TORCH}" in beside_torch.commands()


def test_a_release_that_pypi_can_complete_comes_first(machine):
    equip(machine, A100).torch("2.10.0", "12.8.90", "9.10.2.21", FROM_VOLTA)
    extension(machine, "xformers", "0.0.30", "torch==2.7.0")
    assert machine.commands() == [f"{PIP} install xformers==0.0.35 torch==2.10.0+cu128"]


def test_an_empty_placeholder_is_reported(machine):
    equip(machine, A100, driver="580.95.05").torch("2.14.1", "13.0.96", "9.24.0.43", FROM_VOLTA)
    machine.wheel("xformers", "0.0.36", requires=["torch>=2.10", "mslk"])
    machine.wheel("mslk", "0.0.0")
    assert machine.faults() == [("framework.package-conflict", "warning")]
    assert machine.commands() == [MSLK]


def test_the_plan_that_brings_a_placeholder_says_how_to_replace_it(machine):
    equip(machine, A100, driver="580.95.05").torch("2.14.1", "13.0.96", "9.24.0.43", FROM_VOLTA)
    extension(machine, "xformers", "0.0.30", "torch==2.7.0")
    assert machine.commands() == [f"{PIP} install xformers==0.0.36 torch==2.14.1+cu130", MSLK]
