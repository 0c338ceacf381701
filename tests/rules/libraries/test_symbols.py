import json

import msgspec
import pytest

from cudafix.rules.context import CheckContext
from cudafix.rules.engine import diagnose
from cudafix.rules.libraries.linking import links
from tests.support.compiling import compiled, program, shared_object
from tests.support.linking import library
from tests.support.machines.linux import SYSTEM_LIBRARIES
from tests.support.round_trip import assert_round_trip

MODULE = "cpython-310-x86_64-linux-gnu.so"
OLD_ABI = "_ZN3c105ErrorC2ENS_14SourceLocationESs"
NEW_ABI = "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
NCCL = "nvidia/nccl/lib/libnccl.so.2"
NEW_NCCL = {"soname": "libnccl.so.2", "defines": ["ncclSend", "ncclCommResume"], "reads": ["ncclSend"] * 999}
OLD_NCCL = {"soname": "libnccl.so.2", "defines": ["ncclSend"]}


@pytest.fixture
def linked(gpu_machine):
    """A PyTorch with the old C++ ABI, which calls NCCL."""
    machine = gpu_machine
    machine.venv()
    machine.torch()
    c10, nccl = library("libc10.so", defines=[OLD_ABI]), library(**NEW_NCCL)
    core = library(
        "libtorch_cuda.so", uses=["ncclCommResume"], against=[c10, nccl], rpath="$ORIGIN:$ORIGIN/../../nvidia/nccl/lib"
    )
    module = library("", against=[shared_object("libtorch_python.so"), core], rpath="$ORIGIN/lib")
    files = {"torch/lib/libc10.so": c10, "torch/lib/libtorch_cuda.so": core, f"torch/_C.{MODULE}": module}
    metadata = f"{machine.site}/torch-2.7.1+cu126.dist-info"
    for path, built in files.items():
        machine.place(f"{machine.site}/{path}", built)
        machine.append(f"{metadata}/RECORD", f"{path},sha256=x,{built.stat().st_size}\n")
    machine.append(f"{metadata}/METADATA", "Requires-Dist: nvidia-nccl-cu12==2.26.2\n")
    machine.wheel("nvidia-nccl-cu12", "2.26.2", {NCCL: nccl})
    return machine


def extension(machine, *, against=(), further=None, **symbols):
    needs = [library("libc10.so"), shared_object("libcudart.so.12"), *against]
    module = library("", against=needs, **symbols)
    files = {"fast_ops/__init__.py": "from . import _C\n", f"fast_ops/_C.{MODULE}": module, **(further or {})}
    machine.wheel("fast-ops", "1.0", files, ["torch"])


def libstdcxx(*numbers):
    return library("libstdc++.so.6", versions={f"GLIBCXX_3.4.{number}": [f"since{number}"] for number in numbers})


def test_binaries_that_link(linked):
    extension(linked, uses=[OLD_ABI], weak=["_ZN3c108optionalEv"])
    assert linked.faults() == []
    assert links(linked.context(), "fast-ops") is True
    answer = linked.run("why", "--json", "ncclCommResume").json
    assert answer["resolved"] == f"{linked.site}/{NCCL}" and answer["needed_by"].endswith("/libtorch_cuda.so")


@pytest.mark.parametrize(
    ("symbol", "said", "cause"),
    [
        (NEW_ABI, "built for the other C++ ABI", "abi"),
        ("_ZN3c104cuda9SetDeviceEi", "c10::cuda::SetDevice", "torch"),
        ("aoti_torch_new_thing", "is not built for PyTorch 2.7.1", "torch"),
    ],
)
def test_an_extension_for_another_pytorch(linked, symbol, said, cause):
    extension(linked, uses=[symbol])
    assert linked.faults() == [("framework.package-conflict", "error")]
    assert said in linked.said()
    context = linked.context()
    assert diagnose(context).findings[0].detail.cause == cause
    assert (links(context, "fast-ops"), links(context, "torch")) == (False, True)
    result = linked.run("why", symbol)
    assert result.status == 1 and "cannot find" in result.words and "framework.package-conflict" in result.words


@pytest.mark.parametrize(
    ("second", "source", "faults"),
    [
        (NEW_ABI, "", [("framework.package-conflict", "error")]),
        (
            NEW_ABI,
            "try:\n    from . import scan\nexcept ImportError:\n    pass\n",
            [("framework.package-conflict", "warning")],
        ),
        (OLD_ABI, "", []),
    ],
)
def test_optional_binaries_count_only_if_none_suits_this_pytorch(linked, second, source, faults):
    needs = [library("libc10.so"), shared_object("libcudart.so.12")]
    symbols = {"scan": NEW_ABI, "sort": second}
    files = {f"fast_ops/{name}.{MODULE}": library("", uses=[used], against=needs) for name, used in symbols.items()}
    linked.wheel("fast-ops", "1.0", {"fast_ops/__init__.py": source, **files}, ["torch"])
    assert linked.faults() == faults


def test_with_a_broken_pin_the_optional_binaries_are_linked_too(linked):
    needs = [library("libc10.so"), shared_object("libcudart.so.12")]
    symbols = {"_C": OLD_ABI, "experts": "_ZN3c104cuda9SetDeviceEi"}
    files = {f"fast_ops/{name}.{MODULE}": library("", uses=[used], against=needs) for name, used in symbols.items()}
    linked.wheel("fast-ops", "1.0", files, ["torch==2.6.0"])
    assert linked.faults() == [("framework.package-conflict", "warning")]
    assert "c10::cuda::SetDevice" in linked.run("check", "--json").json["findings"][0]["evidence"][0]
    assert links(linked.context(), "fast-ops") is False


def test_a_fault_of_pytorch_is_not_its_extensions(linked):
    extension(linked, uses=[OLD_ABI])
    linked.wheel("nvidia-nccl-cu11", "2.21.5", {NCCL: library(**OLD_NCCL)})
    assert linked.faults() == [("framework.package-conflict", "error")]
    assert links(linked.context(), "fast-ops") is None
    (answer,) = linked.run("why", "--json", "nccl").json["answers"]
    assert (answer["for"], answer["version"]) == ("PyTorch", "2.21.5")


def test_a_wheel_of_nvjitlink_that_is_older_than_its_caller(linked):
    symbol = "__nvJitLinkCreate_12_8"
    newer = library("libnvJitLink.so.12", versions={"libnvJitLink.so.12": [symbol]})
    extension(linked, uses=[symbol], against=[newer], rpath="$ORIGIN/../nvidia/nvjitlink/lib")
    assert linked.faults() == [("library.symbol-missing", "error")]
    assert linked.commands()[0].endswith("install nvidia-nvjitlink-cu12>=12.8,<13")


def test_an_extension_is_linked_where_the_driver_is_absent(linked):
    linked.remove(*(f"{SYSTEM_LIBRARIES}/{path.name}" for path in (linked / SYSTEM_LIBRARIES).glob("libcuda.*")))
    stated = ("--gpu", "T4", "--driver", "570.86.15")
    extension(linked, uses=["cuInit"], against=[library("libcuda.so.1")])
    assert linked.faults(*stated) == []
    extension(linked, uses=["cuInit", NEW_ABI], against=[library("libcuda.so.1")])
    assert linked.faults(*stated) == [("framework.package-conflict", "error")]


def test_a_wheel_that_overwrote_nccl(linked):
    linked.wheel("nvidia-nccl-cu11", "2.21.5", {NCCL: library(**OLD_NCCL)})
    assert linked.faults() == [("framework.package-conflict", "error")]
    assert "nvidia-nccl-cu11 overwrote the libnccl.so.2 of nvidia-nccl-cu12" in linked.said()
    removal, installation = linked.commands()
    assert "uninstall" in removal and "nvidia-nccl-cu11" in removal
    assert installation.endswith("install nvidia-nccl-cu12==2.26.2")
    assert "overwrote" in linked.run("why", "nccl").words
    assert_round_trip(linked.arguments(), [("check",), ("plan",), ("why", "nccl"), ("why", "ncclCommResume")])


def test_two_wheels_of_nccl_where_the_right_one_came_last(linked):
    linked.wheel("nvidia-nccl-cu11", "2.21.5", {NCCL: library(**OLD_NCCL)})
    linked.wheel("nvidia-nccl-cu12", "2.26.2", {NCCL: library(**NEW_NCCL)})
    assert linked.faults() == [("framework.package-conflict", "warning")]


def test_a_wheel_that_is_older_than_its_pin(linked):
    linked.remove(f"{linked.site}/nvidia_nccl_cu12-2.26.2.dist-info")
    linked.wheel("nvidia-nccl-cu12", "2.26.1", {NCCL: library(**OLD_NCCL)})
    assert linked.faults() == [("framework.package-conflict", "error")]
    assert linked.commands()[0].endswith("install nvidia-nccl-cu12==2.26.2")


def test_a_library_that_was_replaced_by_hand(linked):
    linked.place(f"{linked.site}/{NCCL}", library(**OLD_NCCL))
    assert linked.faults() == [("library.symbol-missing", "error")]
    assert linked.commands()[0].endswith("--force-reinstall --no-deps nvidia-nccl-cu12==2.26.2")


def test_a_copy_that_shadows_the_one_with_the_symbol(linked):
    linked.place("/opt/nccl/libnccl.so.2", library(**OLD_NCCL))
    linked.variables["LD_LIBRARY_PATH"] = "/opt/nccl"
    assert linked.faults() == [("library.shadowed", "error")]
    assert "ncclCommResume" in linked.said()
    assert "LD_LIBRARY_PATH" in json.dumps(linked.steps())
    assert_round_trip(linked.arguments(), [("check",), ("plan",)])


def test_a_second_copy_that_is_opened_by_path_does_not_supply_the_symbol(linked):
    preloading = """open("/proc/self/maps")\n_preload_cuda_deps("nccl", "libnccl.so.*[0-9]")\nexcept OSError\n"""
    linked.append(f"{linked.site}/torch/__init__.py", preloading)
    linked.place("/opt/nccl/libnccl.so.2", library(**OLD_NCCL))
    linked.variables["LD_PRELOAD"] = "/opt/nccl/libnccl.so.2"
    ((_, process),) = linked.context().processes
    assert [binary.elf.soname for binary in process.binaries].count("libnccl.so.2") == 2
    assert linked.faults() == [("library.shadowed", "error")]
    assert "ncclCommResume" in linked.said()


def test_a_symbol_that_the_packages_own_code_may_supply(linked):
    extension(linked, uses=["helper"])
    assert linked.faults() == [("library.symbol-missing", "error")]
    extension(linked, uses=["helper"], further={"fast_ops/libhelper.so": library("libhelper.so", defines=["helper"])})
    assert linked.faults() == []


def test_condas_old_libstdcxx(gpu_machine):
    gpu_machine.conda()
    gpu_machine.place("/usr/bin/micromamba", program())
    gpu_machine.torch()
    gpu_machine.place("/srv/conda/lib/libstdc++.so.6", libstdcxx(26, 28))
    gpu_machine.place(f"{SYSTEM_LIBRARIES}/libstdc++.so.6", libstdcxx(26, 28, 29, 30))
    needs = [shared_object("libcudart.so.12"), libstdcxx(26, 28, 29, 30)]
    module = library("", uses=["since29", "since30"], against=needs)
    gpu_machine.wheel(
        "fast-ops", "1.0", {"fast_ops/__init__.py": "from . import _C\n", f"fast_ops/_C.{MODULE}": module}
    )
    assert gpu_machine.faults() == [("library.version-too-old", "error")]
    assert "needs GLIBCXX_3.4.30" in gpu_machine.said() and "stops at GLIBCXX_3.4.28" in gpu_machine.said()
    (step,) = gpu_machine.steps()
    assert not step["manual"] and step["commands"][0][-1] == "libstdcxx-ng>=12"


def test_an_old_libstdcxx_on_the_search_path(linked):
    linked.place("/opt/suite/libstdc++.so.6", libstdcxx(28))
    linked.place(f"{SYSTEM_LIBRARIES}/libstdc++.so.6", libstdcxx(28, 30))
    extension(linked, uses=["since30"], against=[libstdcxx(28, 30)])
    assert linked.faults() == []
    linked.variables["LD_LIBRARY_PATH"] = "/opt/suite"
    assert linked.faults() == [("library.version-too-old", "error")]
    assert linked.commands()[-1] == "unset LD_LIBRARY_PATH"


def test_too_old_a_glibc(linked):
    extension(linked, uses=["future"], against=[library("libc.so.6", versions={"GLIBC_2.99": ["future"]})])
    assert linked.faults() == [("library.version-too-old", "error")]
    assert "fast-ops 1.0 needs glibc 2.99" in linked.said()


def test_a_plugin_that_needs_a_newer_glibc_is_no_fault(linked):
    needs = [shared_object("libcudart.so.12"), library("libc.so.6", versions={"GLIBC_2.99": ["future"]})]
    extension(linked, further={"fast_ops/plugins/libextra.so": library("", uses=["future"], against=needs)})
    assert linked.faults() == []
    assert not any(each.lookup.missing_version for each in linked.context().dependencies())


@pytest.mark.parametrize(("binding", "severity"), [("lazy", "warning"), ("now", "error")])
def test_a_program_whose_library_lost_a_function(gpu_machine, binding, severity):
    built_with = library("libmodel.so.1", defines=["model_run"])
    source = "int model_run(void); int main(void) { return model_run(); }"
    gpu_machine.place("/opt/app/server", compiled(source, str(built_with), f"-Wl,-z,{binding}"))
    gpu_machine.place(f"{SYSTEM_LIBRARIES}/libmodel.so.1", library("libmodel.so.1", defines=["model_load"]))
    assert gpu_machine.faults("--app", "/opt/app/server") == [("library.symbol-missing", severity)]
    assert gpu_machine.run("why", "model_run", "--for", "/opt/app/server").status == 1


def test_a_record_without_symbols_skips_only_that_check(linked):
    context = linked.context()
    live = diagnose(context).skipped
    snapshot = context.snapshot
    snapshot.files = msgspec.structs.replace(snapshot.files, linkings={}, definitions={})
    replayed = CheckContext(snapshot, context.matrix)
    assert [skip.id for skip in diagnose(replayed).skipped if skip not in live] == ["library.symbol-missing"]
    assert links(replayed, "torch") is None


def test_an_optional_binarys_warning_does_not_hide_an_error_of_its_package(linked):
    c10 = library("libc10.so")
    files = {
        "torchvision/_C.so": library("", against=[c10, shared_object("libcudart.so.11.0")]),
        "torchvision/image.so": library("", uses=["_ZN3c104cuda9SetDeviceEi"], against=[c10]),
    }
    linked.wheel("torchvision", "0.19.0", files, ["torch==2.4.0"])
    assert linked.faults() == [("framework.package-conflict", "error")]
    assert "The same fix covers this: libcudart.so.11.0" in linked.said()
    assert len(linked.commands()) == 1
