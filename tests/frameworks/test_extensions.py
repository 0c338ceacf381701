"""Which binaries a GPU package opens, and what supplies the libraries that they miss."""

import posixpath

import pytest

from cudafix.rules.engine import diagnose
from tests.support.compiling import shared_object
from tests.support.machines.linux import SYSTEM_LIBRARIES
from tests.support.machines.linux_parts import onnxruntime, with_kernels

MISSING, OFF_PATH = [("library.missing", "error")], [("library.not-on-path", "error")]
TORCH = ["libtorch_python.so", "libcudart.so.12"]


@pytest.fixture
def torch_machine(venv_machine):
    """A T4, and PyTorch for CUDA 12.6 on Python 3.11."""
    venv_machine.torch()
    return venv_machine


def ops(*needs):
    return shared_object("ops.so", [*TORCH, *needs])


def in_use(machine, name):
    """Map each binary that a package opens, by its path in the wheel, to whether it is essential."""
    [workload] = [each for each in machine.context().snapshot.workloads if each.name == name]
    return {posixpath.relpath(binary.path, machine.site): binary.essential for binary in workload.binaries}


def skips(machine):
    return " ".join(skip.reason for skip in diagnose(machine.context()).skipped if skip.id == "library.missing")


@pytest.mark.parametrize(
    ("system", "package"),
    [
        ("ID=ubuntu\nVERSION_ID=22.04", "libnuma1"),
        ("ID=pop\nVERSION_ID=24.04", "libnuma1"),
        ("ID=rocky\nVERSION_ID=9.4", "numactl-libs"),
    ],
)
def test_a_system_library_is_installed_by_its_name_here(torch_machine, system, package):
    torch_machine.write("/etc/os-release", system)
    torch_machine.wheel("fused", "1.0", {"fused/_C.so": ops("libnuma.so.1")})
    assert torch_machine.faults() == MISSING
    assert torch_machine.commands()[-1].endswith(f" {package}")
    torch_machine.library(SYSTEM_LIBRARIES, "libnuma.so.1", "1.0.0")
    assert torch_machine.faults() == []


@pytest.mark.parametrize(("runpath", "package"), [("", "libnuma"), ("$ORIGIN", "libnuma1")])
def test_conda_supplies_a_library_only_where_the_loader_would_find_it(venv_machine, runpath, package):
    venv_machine.conda()
    venv_machine.torch()
    venv_machine.wheel(
        "fused", "1.0", {"fused/_C.so": shared_object("_C.so", [*TORCH, "libnuma.so.1"], runpath=runpath)}
    )
    assert venv_machine.commands()[-1].endswith(f" {package}")


def test_a_library_that_the_matrix_lacks_is_left_to_the_user(torch_machine):
    torch_machine.wheel("fused", "1.0", {"fused/_C.so": ops("libinhouse.so.3")})
    assert torch_machine.faults() == MISSING
    assert torch_machine.commands() == []


@pytest.mark.parametrize("cuda", ["12.6.77", ""])
def test_pytorch_itself_misses_a_system_library(venv_machine, cuda):
    venv_machine.torch(cuda=cuda)
    library = shared_object("libtorch_python.so", ["libgomp.so.1"])
    venv_machine.place(f"{venv_machine.site}/torch/lib/libtorch_python.so", library)
    assert MISSING[0] in venv_machine.faults()
    assert any(command.endswith(" libgomp1") for command in venv_machine.commands())


@pytest.mark.parametrize(
    ("source", "is_essential"),
    [
        ("from . import fast", True),
        ("from .fast import (\n    add,\n)", True),
        ("import os, fused.fast as fast", True),
        ("from fused.layers import Linear", True),
        (
            "try:\n    from . import fast\nexcept ImportError as error:\n    raise RuntimeError('rebuild') from error",
            True,
        ),
        ("try:\n    from . import fast\nexcept ImportError:\n    fast = None", False),
        ("try:\r\n    from . import fast\r\nexcept ImportError:\r\n    raise\r\n", True),
        ("def load():\n    from . import fast", False),
        ('"""Usage:\nimport fused.fast\n"""', False),
    ],
)
def test_the_imports_tell_whether_a_binary_is_essential(torch_machine, source, is_essential):
    files = {
        "fused/__init__.py": source,
        "fused/layers/__init__.py": "from ..fast import add\n",
        "fused/fast.abi3.so": ops("libnuma.so.1"),
        "fused/other.abi3.so": ops(),
    }
    torch_machine.wheel("fused", "1.0", files)
    assert in_use(torch_machine, "fused") == {"fused/fast.abi3.so": is_essential, "fused/other.abi3.so": False}
    assert torch_machine.faults() == (MISSING if is_essential else [])


@pytest.mark.parametrize(
    ("name", "path", "requires"), [("vllm", "vllm/_C.abi3.so", []), ("fused", "fused_cuda.abi3.so", ["torch>=2"])]
)
@pytest.mark.parametrize("fault", ["library.missing", "library.corrupt"])
def test_the_only_binary_is_gone_or_empty(torch_machine, name, path, requires, fault):
    torch_machine.wheel(name, "0.5.99", {path: ops()}, requires)
    torch_machine.remove(f"{torch_machine.site}/{path}")
    if fault == "library.corrupt":
        torch_machine.write(f"{torch_machine.site}/{path}", "")
    assert torch_machine.faults() == [(fault, "error")]
    [step] = torch_machine.run("repair", "--dry-run", "--json").json["steps"]
    assert step["manual"]  # neither is known to be PyPI's, where anyone may have taken the name
    assert f"{name}==0.5.99" in step["commands"][0]


def test_a_published_wheel_that_lost_its_binary_is_reinstalled(torch_machine):
    torch_machine.wheel("vllm", "0.10.0", {"vllm/_C.abi3.so": ops()})
    torch_machine.remove(f"{torch_machine.site}/vllm/_C.abi3.so")
    [step] = torch_machine.run("repair", "--dry-run", "--json").json["steps"]
    assert not step["manual"] and "vllm==0.10.0" in step["commands"][0]


@pytest.mark.parametrize(("lost", "requires"), [("fused/_C.so", []), ("fused/libfused_rdma.so", ["torch"])])
def test_a_pruned_binary_that_no_gpu_work_needs_is_no_fault(torch_machine, lost, requires):
    files = {lost: ops(), "fused/_C.so": ops()}
    torch_machine.wheel("fused", "1.0", files, requires)
    torch_machine.remove(f"{torch_machine.site}/{lost}")
    assert torch_machine.faults() == []


def test_an_editable_install_is_listed_as_skipped(torch_machine):
    for name in ("vllm", "notes"):
        torch_machine.wheel(name, "0.5.0", {}, ["torch"])
        origin = '{"dir_info": {"editable": true}, "url": "file:///srv/code"}'
        torch_machine.write(f"{torch_machine.site}/{name}-0.5.0.dist-info/direct_url.json", origin)
    assert "vllm" in skips(torch_machine) and "notes" not in skips(torch_machine)


def test_an_install_by_setup_py_is_listed_as_skipped(torch_machine):
    for name in ("flash_attn", "notes"):
        torch_machine.write(f"{torch_machine.site}/{name}-2.8.3-py3.11.egg-info/PKG-INFO", f"Name: {name}")
    assert "flash-attn" in skips(torch_machine) and "notes" not in skips(torch_machine)


def test_an_optional_binary_that_would_not_load_is_a_skip(torch_machine):
    torch_machine.wheel("fused", "1.0", {"fused/_C.so": ops(), "fused/libfused_rdma.so": ops("libibverbs.so.1")})
    assert torch_machine.faults() == []
    assert "libfused_rdma.so" in skips(torch_machine) and "libibverbs.so.1" in skips(torch_machine)


def test_what_every_binary_needs_is_needed_whichever_is_used(torch_machine):
    torch_machine.wheel(
        "fused", "1.0", {"fused/send.so": ops("libnuma.so.1"), "fused/store.so": ops("libnuma.so.1", "libaio.so.1")}
    )
    [finding] = torch_machine.findings()
    assert finding["summary"] == "libnuma.so.1 is not installed"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("_C.cpython-311-x86_64-linux-gnu.so", "_C.cpython-39-x86_64-linux-gnu.so"),
        ("sm75/_C.so", "sm90/_C.so"),
        ("cu12/_C.so", "cu13/_C.so"),
        ("torch27/_C.so", "torch29/_C.so"),
    ],
)
def test_a_binary_for_another_machine_is_left_out(torch_machine, ours, theirs):
    torch_machine.wheel("fused", "1.0", {f"fused/{ours}": ops(), f"fused/{theirs}": ops("libnuma.so.1")})
    assert in_use(torch_machine, "fused") == {f"fused/{ours}": True}
    assert (torch_machine.faults(), skips(torch_machine)) == ([], "")


def test_sglangs_kernels_for_blackwell_serve_every_gpu_but_hopper(torch_machine):
    torch_machine.wheel("sgl-kernel", "0.3.21", {f"sgl_kernel/sm{sm}/common_ops.abi3.so": ops() for sm in (90, 100)})
    assert in_use(torch_machine, "sgl-kernel") == {"sgl_kernel/sm100/common_ops.abi3.so": True}


def test_a_library_of_a_required_wheel_counts_as_loaded(torch_machine):
    torch_machine.wheel("runtime", "1.0", {"runtime/lib/libruntime.so": shared_object("libruntime.so")})
    torch_machine.wheel("fused", "1.0", {"fused/_C.so": ops("libruntime.so")}, ["Runtime>=1"])
    assert torch_machine.faults() == []


@pytest.mark.parametrize("rpath", ["", "$ORIGIN/lib"])
def test_what_its_own_libraries_need_is_followed(torch_machine, rpath):
    files = {
        "fused/_C.so": shared_object("_C.so", ["libfused.so"], rpath=rpath),
        "fused/lib/libfused.so": shared_object("libfused.so", [*TORCH, "libnuma.so.1"]),
    }
    torch_machine.wheel("fused", "1.0", files)
    assert [(each["subject"], each["severity"]) for each in torch_machine.findings()] == [("libnuma.so.1", "error")]


def test_an_extension_without_pytorch_is_a_skip(venv_machine):
    venv_machine.wheel("fused", "1.0", {"fused/_C.so": ops()})
    assert "what fused loads was not followed" in skips(venv_machine)


def torchcodec(machine, **more):
    files = dict(more)
    for ffmpeg in (4, 5, 6):
        core = f"libtorchcodec_core{ffmpeg}.so"
        files[f"torchcodec/{core}"] = shared_object(core, [*TORCH, f"libavutil.so.{52 + ffmpeg}"])
        files[f"torchcodec/libtorchcodec_custom_ops{ffmpeg}.so"] = ops(core)
    machine.wheel("torchcodec", "0.5", files)


def test_one_ffmpeg_is_enough_for_torchcodec(torch_machine):
    torchcodec(torch_machine)
    torch_machine.library(SYSTEM_LIBRARIES, "libavutil.so.57", "57.28.100")
    assert torch_machine.faults() == []
    assert set(in_use(torch_machine, "torchcodec")) == {
        "torchcodec/libtorchcodec_core5.so",
        "torchcodec/libtorchcodec_custom_ops5.so",
    }


@pytest.mark.parametrize(("release", "soname"), [("22.04", "libavutil.so.56"), ("24.04", "libavutil.so.58")])
def test_with_no_ffmpeg_torchcodec_misses_that_of_the_distribution(torch_machine, release, soname):
    torch_machine.write("/etc/os-release", f"ID=ubuntu\nVERSION_ID={release}")
    torchcodec(torch_machine)
    assert [finding["subject"] for finding in torch_machine.findings()] == [soname]
    assert torch_machine.commands()[-1].endswith(" ffmpeg")


def test_a_torchcodec_that_decodes_images_imports_without_ffmpeg(torch_machine):
    torchcodec(torch_machine, **{"torchcodec/libtorchcodec_image.so": ops()})
    assert torch_machine.faults() == []
    assert "libavutil" in skips(torch_machine)


def bitsandbytes(machine, labels, source=""):
    files = {
        f"bitsandbytes/libbitsandbytes_cuda{label}.so": shared_object("libbnb.so", ["libcudart.so.12"])
        for label in labels
    }
    machine.wheel("bitsandbytes", "0.45.0", {**files, "bitsandbytes/cextension.py": source}, ["torch"])


def test_bitsandbytes_needs_the_library_for_pytorchs_cuda(torch_machine):
    bitsandbytes(torch_machine, [121, 124])
    [finding] = torch_machine.findings()
    assert finding["summary"] == "bitsandbytes 0.45.0 has no library for PyTorch's CUDA 12.6"


def test_a_recent_bitsandbytes_takes_the_nearest_library(torch_machine):
    bitsandbytes(torch_machine, [121, 124, 128], "def _find_cuda_libs(): ...")
    assert in_use(torch_machine, "bitsandbytes") == {"bitsandbytes/libbitsandbytes_cuda124.so": True}
    assert torch_machine.faults() == []


def test_bnb_cuda_version_chooses_the_library(torch_machine):
    bitsandbytes(torch_machine, [121, 124])
    torch_machine.variables["BNB_CUDA_VERSION"] = "121"
    assert in_use(torch_machine, "bitsandbytes") == {"bitsandbytes/libbitsandbytes_cuda121.so": True}
    assert torch_machine.faults() == []


@pytest.mark.parametrize("value", ["122", "12.6", "cu126", "126.1", "../126", "118"])
def test_a_bnb_cuda_version_that_leads_nowhere_is_to_be_unset(torch_machine, value):
    files = {
        "bitsandbytes/libbitsandbytes_cuda118.so": shared_object("libbnb.so", ["libcudart.so.11.0", "libcublas.so.11"]),
        "bitsandbytes/libbitsandbytes_cuda126.so": shared_object("libbnb.so", ["libcudart.so.12"]),
    }
    torch_machine.wheel("bitsandbytes", "0.45.0", files, ["torch"])
    assert torch_machine.faults() == []
    torch_machine.variables["BNB_CUDA_VERSION"] = value
    [finding] = torch_machine.findings()
    assert (finding["subject"], finding["severity"]) == ("BNB_CUDA_VERSION", "error")
    assert torch_machine.commands() == []


@pytest.mark.parametrize("name", ["tensorrt-llm", "nvidia-dali-cuda120", "onnxruntime-genai-cuda", "tensorflow-addons"])
def test_a_package_that_only_shares_a_frameworks_name_is_listed_as_skipped(torch_machine, name):
    torch_machine.wheel(name, "1.0", {"addon/_C.so": ops("libabsent.so.1")})
    assert torch_machine.faults() == []
    assert name in skips(torch_machine)


def ctranslate2(machine, cudnn):
    front = f"libcudnn-0123abcd.so.{cudnn}"
    link = ("-Wl,--no-as-needed", str(shared_object("libct2.so")))
    module = shared_object("_ext.so", rpath="$ORIGIN/../ctranslate2.libs", flags=link)
    files = {
        "ctranslate2/_ext.cpython-311-x86_64-linux-gnu.so": module,
        "ctranslate2.libs/libct2.so": with_kernels(
            "libct2.so", [front], "sm_75", note="libcublas.so.12", padding=1 << 20
        ),
        f"ctranslate2.libs/{front}": shared_object(front),
    }
    machine.wheel("ctranslate2", "4.5.0" if cudnn.startswith("9") else "4.4.0", files)


def test_a_renamed_cudnn_needs_its_parts(venv_machine):
    ctranslate2(venv_machine, "9.1.0")
    [finding] = venv_machine.findings()
    assert "libcublas.so.12" in finding["evidence"][0] and "libcudnn_ops.so.9" in finding["evidence"][0]
    assert "nvidia-cudnn-cu12==9." in " ".join(venv_machine.commands())
    venv_machine.nvidia_wheels()
    assert venv_machine.faults() == OFF_PATH


def test_beside_pytorch_a_renamed_cudnn_depends_on_the_order_of_imports(torch_machine):
    ctranslate2(torch_machine, "9.1.0")
    diagnosis = diagnose(torch_machine.context())
    [skip] = [each for each in diagnosis.skipped if each.id == "library.not-on-path"]
    assert f"add {torch_machine.site}/nvidia/cudnn/lib to" in skip.reason
    assert torch_machine.faults() == []


def test_a_renamed_cudnn_of_an_older_major_is_the_packages_fault(torch_machine):
    ctranslate2(torch_machine, "8.9.7")
    assert [(each["id"], each["subject"]) for each in torch_machine.findings()] == [
        ("cudnn.version-mismatch", "ctranslate2")
    ]


def test_cublas_is_put_on_the_search_path_beside_a_pytorch_for_another_cuda(venv_machine):
    venv_machine.torch(cuda="11.8.89")
    ctranslate2(venv_machine, "9.1.0")
    assert venv_machine.faults() == MISSING
    assert "cublas" in venv_machine.commands()[0]
    activation = venv_machine.plan().steps[-1].action
    assert activation.edits[0].prepend == (f"{venv_machine.site}/nvidia/cublas/lib",)


def test_onnxruntimes_import_comes_before_its_preloading(venv_machine):
    venv_machine.nvidia_wheels()
    onnxruntime(venv_machine, preloads=True)
    module = shared_object("state.so", ["libcudart.so.12"])
    venv_machine.place(f"{venv_machine.site}/onnxruntime/capi/onnxruntime_pybind11_state.so", module)
    assert venv_machine.faults() == OFF_PATH


def test_a_driver_that_is_too_old_is_reported_once(torch_machine):
    torch_machine.wheel("fused", "1.0", {"fused/_C.so": ops()})
    assert torch_machine.faults("--driver", "470.256.02") == [("driver.too-old", "error")]
