"""No removal without its replacement, and PyTorch's index through a mirror."""

import pytest
from msgspec.structs import replace

from cudafix.actions.packages import TORCH_INDEX
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import UsageError
from cudafix.planning.mirror import from_mirror
from tests.support.environments import execute, fingerprint, simulate, undo, with_both
from tests.support.package_index import Index


@pytest.fixture
def after_removal(monkeypatch):
    def arrange(event):
        do = CommandRunner.run

        def do_and_then(self, command, **options):
            do(self, command, **options)
            if "uninstall" in command:
                event()

        monkeypatch.setattr(CommandRunner, "run", do_and_then)

    return arrange


def test_a_removal_is_held_back_with_an_install_that_serves_a_second_fault(environment, index):
    environment.unpack(index.wheel("torchlet", "1.0"))
    index.wheel("helper", "1.0")
    steps = (
        replace(environment.step("remove", "torchlet"), fixes=("a",)),
        replace(environment.step("install", "torchlet==2.0"), fixes=("a", "b")),
        replace(environment.step("install", "helper"), fixes=("c",)),
    )
    assert simulate(*steps).plan.automatic == steps[2:]


@with_both
def test_a_connection_lost_after_the_removal_costs_no_framework(environment, index, after_removal):
    environment.unpack(index.wheel("onnxruntime", "1.0"))
    for name in ("torchlet", "onnxruntime-gpu", "helper"):
        index.wheel(name, "1.0")
    before = fingerprint(environment.prefix)
    after_removal(index.close)
    steps = (("remove", "onnxruntime"), ("install", "torchlet"), ("install", "torchlet", "onnxruntime-gpu", "helper"))
    assert execute(*(environment.step(*step) for step in steps)).failure
    assert fingerprint(environment.prefix) == before


@with_both
def test_a_mirror_stands_in_for_pytorchs_index_in_a_run(environment, index):
    builds = {}
    for label in ("cu118", "cu126"):
        builds[label] = Index(index.folder / label)
        builds[label].close()
    environment.unpack(builds["cu118"].wheel("torchlet", "1.0+cu118"))
    builds["cu126"].wheel("torchlet", "1.0+cu126")
    planned = environment.step("install", "torchlet==1.0+cu126", index_url=f"{TORCH_INDEX}/cu126")
    (step,) = from_mirror([planned], {"CUDAFIX_TORCH_MIRROR": f"{index.address}/"})
    assert step.action.index_url == f"{index.address}/cu126"

    assert execute(step).failure == ""
    assert environment.packages == ["torchlet-1.0+cu126"]
    assert undo().problems == []
    assert environment.packages == ["torchlet-1.0+cu118"]


def test_a_mirror_with_a_password_is_refused_and_not_shown(environment):
    step = environment.step("install", "torch", index_url=f"{TORCH_INDEX}/cu126")
    with pytest.raises(UsageError, match="CUDAFIX_TORCH_MIRROR") as refused:
        from_mirror([step], {"CUDAFIX_TORCH_MIRROR": "https://me:secret@mirror.example/whl"})
    assert "secret" not in str(refused.value)
