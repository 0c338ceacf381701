"""The kernels of the packages on top of PyTorch, for each GPU and against the driver."""

import pytest

from tests.support.commands import cudafix
from tests.support.machines.gpus import A100, H100, RTX_3090, RTX_4090, RTX_5090, T4
from tests.support.machines.linux_parts import equip, kernel_bundle, with_kernels

ARCH, TOO_OLD = "gpu.arch-unsupported", "driver.too-old"
FROM_AMPERE = kernel_bundle("sm_80 sm_90 sm_120")
NEW_PTX = kernel_bundle("sm_80 compute_80", isa="8.8")
ATTENTION = "vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so"


def with_torch(machine, *gpus, driver="570.133.07"):
    equip(machine, *gpus, driver=driver).torch("2.8.0", "12.8.90", "9.10.2.21", "sm_75 sm_80 sm_90 sm_100 sm_120")


def install(machine, name, code):
    """Install a package with one library of GPU code, or with a library for each path in a dict."""
    libraries = code if isinstance(code, dict) else {f"{name.replace('-', '_')}/ops.abi3.so": code}
    needs = ["libtorch_python.so", "libcudart.so.12"]
    machine.wheel(name, "1.0", {path: with_kernels("", needs, bundles) for path, bundles in libraries.items()})


@pytest.mark.parametrize(
    ("gpu", "code", "runs"),
    [
        (T4, FROM_AMPERE, False),
        (T4, FROM_AMPERE * 12 + kernel_bundle("sm_52 compute_52"), False),
        (T4, FROM_AMPERE * 2 + kernel_bundle("sm_75"), True),
        (RTX_4090, FROM_AMPERE, True),
        (A100, kernel_bundle("sm_86 compute_86"), False),
        (RTX_5090, kernel_bundle("sm_80 compute_80"), True),
        (RTX_5090, kernel_bundle("sm_90a compute_90a sm_100f"), False),
        (RTX_5090, kernel_bundle("sm_120f"), True),
        (A100, kernel_bundle("sm_90a") * 40 + kernel_bundle("sm_80", payload=900), True),
    ],
    ids=["older", "stray", "some", "lower-minor", "higher-minor", "ptx", "one-chip", "family", "few-but-large"],
)
def test_a_library_is_judged_by_the_bulk_of_its_kernels(machine, gpu, code, runs):
    with_torch(machine, gpu)
    install(machine, "fused-ops", code)
    assert machine.faults() == ([] if runs else [(ARCH, "error")])


def test_the_plan_names_the_package_and_leaves_the_driver(machine):
    with_torch(machine, T4)
    install(machine, "fused-ops", FROM_AMPERE)
    assert "has code for sm_80, sm_90 and sm_120" in machine.said()
    (step,) = machine.steps()
    assert "fused-ops" in step["title"] + step["reason"] and not any("driver" in line for line in machine.commands())


def test_each_gpu_is_judged_unless_it_may_be_hidden(machine):
    with_torch(machine, RTX_3090, T4)
    install(machine, "fused-ops", FROM_AMPERE)
    assert machine.faults() == [(ARCH, "error")]
    machine.variables["CUDA_VISIBLE_DEVICES"] = "0"
    assert machine.faults() == []


@pytest.mark.parametrize(("main", "other", "faults"), [("sm_80", "sm_90a", []), ("sm_90", "sm_80", [(ARCH, "error")])])
def test_the_main_library_decides(machine, main, other, faults):
    with_torch(machine, A100)
    install(machine, "fused", {"fused/_C.abi3.so": kernel_bundle(main), "fused/_more.so": kernel_bundle(other) * 30})
    assert machine.faults() == faults


def test_a_library_for_hopper_is_no_fault_where_it_came_as_a_dependency(machine):
    with_torch(machine, A100)
    install(machine, "fused-ops", kernel_bundle("sm_90a"))
    machine.wheel("server", "1.0", {}, ['fused-ops; extra == "fast"'])
    assert machine.faults() == [(ARCH, "error")]
    machine.wheel("server", "1.0", {}, ["fused-ops"])
    assert machine.faults() == []


@pytest.mark.parametrize("name", ["deep-ep", "torchao"])
def test_an_accelerator_that_callers_choose_is_only_mentioned(machine, name):
    with_torch(machine, A100)
    install(machine, name, kernel_bundle("sm_90"))
    assert machine.faults(info=True) == [(ARCH, "info")]


def test_a_plugin_that_the_import_does_not_load_is_no_fault(machine):
    with_torch(machine, T4)
    install(machine, "trainer", {"trainer/plugins/fast.so": FROM_AMPERE})
    assert machine.faults() == []


def test_kernels_that_cannot_be_read_are_skipped(machine):
    with_torch(machine, T4)
    install(machine, "fused-ops", FROM_AMPERE + b"something else altogether")
    report = machine.run("check", "--json").json
    assert not report["findings"]
    assert any(skip["id"] == ARCH and "fused-ops" in skip["reason"] for skip in report["skipped"])


@pytest.mark.parametrize(
    ("gpu", "driver", "faults"),
    [(H100, "570.133.07", [(TOO_OLD, "error")]), (H100, "575.57.08", []), (RTX_3090, "570.133.07", [])],
)
def test_ptx_needs_a_driver_that_knows_its_version(machine, gpu, driver, faults):
    with_torch(machine, gpu, driver=driver)
    install(machine, "fused-ops", NEW_PTX)
    assert machine.faults() == faults


@pytest.mark.parametrize(
    ("gpu", "more", "fault"),
    [
        (H100, {}, (TOO_OLD, "error")),
        (H100, {ATTENTION.replace("fa2", "fa3"): kernel_bundle("sm_90a")}, ("driver.minor-compatibility", "info")),
        (RTX_5090, {ATTENTION.replace("fa2", "fa3"): kernel_bundle("sm_90a")}, (TOO_OLD, "error")),
    ],
)
def test_vllms_attention_counts_where_it_is_the_default(machine, gpu, more, fault):
    with_torch(machine, gpu)
    install(machine, "vllm", {"vllm/_C.abi3.so": FROM_AMPERE, ATTENTION: NEW_PTX, **more})
    assert machine.faults(info=True) == [fault]


def test_a_data_centre_card_gets_the_compat_package_and_keeps_its_driver(machine):
    with_torch(machine, H100)
    install(machine, "fused-ops", NEW_PTX)
    assert any("cuda-compat-12-9" in line for line in machine.commands())
    assert not any(step["title"] == "Reboot" for step in machine.steps())
    folder = "/usr/local/cuda-12.9/compat"
    machine.library(folder, "libcuda.so.1", "575.57.08")
    assert not any("cuda-compat" in line for line in machine.commands())
    assert any(folder in step["reason"] + step["title"] for step in machine.steps())
    machine.variables["LD_LIBRARY_PATH"] = folder
    assert machine.faults() == []


def test_a_geforce_gets_a_newer_driver(machine):
    with_torch(machine, RTX_5090)
    install(machine, "fused-ops", NEW_PTX)
    assert not any("cuda-compat" in line for line in machine.commands())
    assert any(step["title"].startswith("Install driver") for step in machine.steps())


def test_a_snapshot_carries_the_kernels(machine, tmp_path):
    with_torch(machine, T4)
    install(machine, "fused-ops", FROM_AMPERE)
    machine.run("snapshot", "-o", tmp_path / "t4.json")
    report = cudafix("check", "--json", "--from", tmp_path / "t4.json").json
    assert [finding["id"] for finding in report["findings"]] == [ARCH]


def test_a_release_with_older_ptx_comes_before_any_change_of_driver(machine):
    equip(machine, H100, driver="550.144.03").torch("2.5.1", "12.4.127", "9.1.0.70", "sm_80 sm_90")
    library = with_kernels("", ["libcudart.so.12"], kernel_bundle("sm_86 compute_86", isa="8.7"))
    machine.wheel("ctranslate2", "4.8.5", {"ctranslate2/_ext.cpython-311-x86_64-linux-gnu.so": library})
    assert machine.faults() == [(TOO_OLD, "error")]
    (command,) = machine.commands()
    assert "ctranslate2==4.5.0" in command
