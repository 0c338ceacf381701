"""Devices, Pythons, builds and compilers on Windows, and judging all that again from a snapshot."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudafix.loader.windows.names import dll_of, soname_of
from cudafix.loader.windows.pe import read_pe
from cudafix.model import codec
from cudafix.model.errors import UsageError
from cudafix.model.snapshot import Snapshot
from cudafix.probes.windows.devices import nvidia_version
from cudafix.probes.windows.python import probe_other_environments
from cudafix.rules.context import CheckContext
from cudafix.rules.engine import diagnose
from tests.support.machines import text_of
from tests.support.machines.windows import HOME, MATRIX, TOOLKITS
from tests.support.pe_files import pe

STUDIO = r"C:\Program Files\Microsoft Visual Studio\2022\Community\VC\Tools\MSVC"


@pytest.mark.parametrize(
    ("stored", "version"),
    [("31.0.15.5161", "551.61"), ("8.17.12.6830", "268.30"), ("32.0.16.47", "600.47"), ("10.0", ""), ("", "")],
)
def test_driver_versions(stored, version):
    assert nvidia_version(stored) == version


def test_every_library_of_the_matrix_has_a_dll_that_leads_back_to_it():
    sonames = {name for row in MATRIX.cuda_releases() for name in MATRIX.sonames(row.cuda).values()}
    assert {soname_of(dll_of(name)) for name in sonames} == sonames
    assert (dll_of("libcudart.so.11.0"), dll_of("libnvrtc.so.12")) == ("cudart64_110.dll", "nvrtc64_120_0.dll")
    assert soname_of("libgfortran64_3.dll") == ""


@given(st.integers(0, 1023), st.binary(max_size=8), st.booleans())
def test_a_damaged_dll_never_raises(tmp_path, at, junk, cut):
    sound = pe(["a.dll"], delayed=["b.dll"])
    (tmp_path / "x.dll").write_bytes(sound[:at] if cut else sound[:at] + junk + sound[at + len(junk) :])
    with open(tmp_path / "x.dll", "rb") as file:
        assert read_pe(file).defect or not cut


def test_a_laptops_second_gpu_without_a_driver(bare_windows):
    bare_windows.gpu("1c8d", problem=28)
    assert bare_windows.fault_ids() == ["driver.missing"]
    assert "580 branch" in bare_windows.plan().steps[0].title


def test_a_card_that_was_taken_out_is_not_judged(gpu_windows):
    gpu_windows.gpu("0df5", problem=45)
    gpu_windows.driver("268.30")
    snapshot = gpu_windows.context().snapshot
    assert [gpu.sm for gpu in snapshot.gpus.value] == [75] and snapshot.driver.loaded.value == "551.61"
    assert gpu_windows.fault_ids() == []


def test_a_gpu_in_eco_mode_is_not_sent_a_driver(bare_windows):
    bare_windows.gpu(problem=45)
    bare_windows.driver()
    assert bare_windows.fault_ids() == []
    bare_windows.venv()
    bare_windows.torch(cuda="12.4")
    assert bare_windows.fault_ids() == ["gpu.switched-off"]


def test_a_second_card_that_fails_is_a_warning_and_a_damaged_driver_is_installed_again(gpu_windows):
    gpu_windows.gpu("2684", problem=39)
    gpu_windows.driver()
    (finding,) = gpu_windows.findings()
    assert (finding["id"], finding["severity"]) == ("gpu.device-problem", "warning") and "clean install" in finding[
        "advice"
    ]


def test_no_pci_entries_means_unknown(bare_windows):
    bare_windows.registry.keys = {key: values for key, values in bare_windows.registry.keys.items() if "PCI" not in key}
    diagnosis = diagnose(bare_windows.context())
    assert not diagnosis.findings and "gpu.absent" in [skip.id for skip in diagnosis.skipped]


def test_a_lost_nvcuda_and_a_hidden_gpu(gpu_windows):
    gpu_windows.remove(r"C:\Windows\System32\nvcuda.dll")
    gpu_windows.variables["CUDA_VISIBLE_DEVICES"] = "-1"
    assert gpu_windows.fault_ids() == ["gpu.hidden", "library.missing"]


def test_pypis_torch_in_a_portable_app_is_replaced_from_pytorchs_index(gpu_windows):
    folder = gpu_windows.python(r"D:\ComfyUI\python_embeded", "3.11")
    gpu_windows.write(rf"{folder}\python311._pth", "../ComfyUI\r\npython311.zip\r\n.\r\nimport site\r\n")
    gpu_windows.torch(cuda="")
    (finding,) = gpu_windows.findings("--python", r"D:\ComfyUI")
    assert finding["id"] == "framework.cpu-only" and "PyPI" in text_of(finding) and "/" not in text_of(finding)
    step = gpu_windows.plan(python=r"D:\ComfyUI").automatic[-1]
    assert step.action.python == rf"{folder}\python.exe" and step.privilege == "user"
    assert step.action.requirements[0].startswith("torch==2.5.1+cu12") and "pytorch.org" in step.action.index_url
    assert gpu_windows.plan(python=r"D:\ComfyUI", specs=("torch",)).automatic[-1].action.python == step.action.python


def test_torch_brings_its_own_cuda(gpu_windows):
    gpu_windows.toolkit("11.2")
    gpu_windows.venv()
    gpu_windows.torch(cuda="12.4")
    assert gpu_windows.fault_ids() == []
    gpu_windows.remove(rf"{gpu_windows.site}\torch\lib\c10.dll")
    (step,) = gpu_windows.plan().steps
    assert (step.action.verb, step.action.requirements) == ("reinstall", ("torch==2.5.1+cu124",))


def test_torch_without_kernels_for_the_card(gpu_windows):
    gpu_windows.venv()
    gpu_windows.torch(cuda="12.4", architectures="sm_80 sm_86 sm_90")
    assert gpu_windows.fault_ids() == ["gpu.arch-unsupported"]


def test_the_floor_is_the_one_for_windows(bare_windows):
    bare_windows.gpu()  # above Linux's floor for CUDA 12
    bare_windows.driver("526.98")
    bare_windows.venv()
    bare_windows.torch(cuda="12.4")
    assert "CUDA 12.4, which needs driver 527.41" in text_of(*bare_windows.findings())
    assert "cu118" in bare_windows.plan().automatic[-1].action.index_url


def test_tensorflow_after_2_10_is_offered_both_ways_and_not_downgraded(gpu_windows):
    gpu_windows.venv()
    gpu_windows.wheel("tensorflow", "2.15.0")
    gpu_windows.tensorflow("2.15.0", "tensorflow-intel")
    assert gpu_windows.fault_ids() == ["framework.platform-unsupported"]
    (step,) = gpu_windows.plan().steps
    assert step.manual and all(
        words in f"{step.title} {step.reason}" for words in ("WSL 2", "2.10", "CUDA 11.2", "cuDNN 8.1")
    )


def test_a_stack_is_planned_for_this_windows(gpu_windows):
    gpu_windows.conda()
    plan = gpu_windows.plan(specs=("tensorflow",))
    assert plan.stack["tensorflow"].startswith("2.10") and plan.automatic == plan.steps
    assert "cudatoolkit=11.2" in plan.steps[0].action.specs


def test_a_stack_from_zip_files_goes_on_path(gpu_windows):
    gpu_windows.venv()
    plan = gpu_windows.plan(specs=("cuda==11.4",))
    unpack, path = (step.action for step in plan.automatic)
    assert path.after.text == rf"{unpack.home}\bin" and "cudafix env" in plan.steps[-1].reason


def test_cudafixs_own_environment_is_not_suggested(gpu_windows, monkeypatch):
    own = rf"{HOME}\miniconda3\envs\tools"
    gpu_windows.python(own)
    host = gpu_windows.host()
    assert [other.python for other in probe_other_environments(host, None)] == [rf"{own}\python.exe"]
    monkeypatch.setattr(sys, "prefix", own.upper())
    assert probe_other_environments(host, None) == []


def test_other_environments_are_suggested_and_a_wrong_one_is_refused(gpu_windows):
    gpu_windows.python(rf"{HOME}\miniconda3\envs\vision")
    gpu_windows.torch(cuda="")
    gpu_windows.put_on_path(rf"{HOME}\AppData\Local\Microsoft\WindowsApps")
    gpu_windows.write(rf"{HOME}\AppData\Local\Microsoft\WindowsApps\python.exe", "")  # it only opens the Store
    snapshot = gpu_windows.context().snapshot
    assert snapshot.python.is_absent and snapshot.other_environments[0].frameworks == ("torch 2.5.1",)
    for flag in ("python", "app", "caffe"):
        with pytest.raises(UsageError, match="There is no"):
            gpu_windows.context(**{flag: r"C:\nowhere"})


def test_visual_studio_against_nvccs_header(gpu_windows):
    gpu_windows.toolkit("12.1")
    guard = "#if _MSC_VER < 1910 || _MSC_VER >= 1940\r\n\r\n#error -- unsupported Microsoft Visual Studio version!"
    gpu_windows.write(rf"{TOOLKITS}\v12.1\include\crt\host_config.h", guard)
    newest = gpu_windows.write(rf"{STUDIO}\14.40.33807\bin\Hostx64\x64\cl.exe", pe(program=True))
    assert "_MSC_VER 1910 to 1939" in text_of(*gpu_windows.findings())
    gpu_windows.write(rf"{STUDIO}\14.38.33130\bin\Hostx64\x64\cl.exe", pe(program=True))
    assert gpu_windows.fault_ids() == []
    gpu_windows.put_on_path(newest.rpartition("\\")[0])
    assert gpu_windows.plan().steps[0].action.commands("/")[0][-1] == "-vcvars_ver=14.38"


def test_cuda_path_left_by_an_uninstalled_toolkit(gpu_windows):
    gpu_windows.toolkit("12.4")
    gpu_windows.store("machine", "CUDA_PATH", rf"{TOOLKITS}\v12.6")
    assert gpu_windows.fault_ids() == ["toolkit.missing"]
    gpu_windows.repair()
    assert gpu_windows.stored("machine", "CUDA_PATH").text == rf"{TOOLKITS}\v12.4" and gpu_windows.fault_ids() == []


def test_nvcc_on_path_is_made_to_agree_with_cuda_path(gpu_windows):
    gpu_windows.toolkit("12.4")
    gpu_windows.toolkit("11.8")
    gpu_windows.store("machine", "CUDA_PATH", rf"{TOOLKITS}\v12.4")
    assert [finding["summary"] for finding in gpu_windows.findings()] == ["CUDA 11.8 shadows 12.4 on PATH"]
    gpu_windows.repair()
    assert gpu_windows.fault_ids() == []


def test_a_snapshot_is_judged_alike_without_the_machine_and_holds_no_other_variable(gpu_windows):
    gpu_windows.toolkit("11.2", cudnn="8.1.1", on_path=False)
    gpu_windows.venv()
    gpu_windows.tensorflow()
    gpu_windows.store("user", "HF_TOKEN", "hf_secret")
    context = gpu_windows.context()
    live, text = diagnose(context), codec.encode(context.snapshot)
    assert diagnose(CheckContext(codec.decode(text, Snapshot), MATRIX)) == live and live.findings
    assert "hf_secret" not in text


def test_a_check_on_linux_imports_none_of_it(machine):
    code = "import sys\nfrom cudafix.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "--root", machine.root], capture_output=True, text=True)
    modules = done.stdout.splitlines()[-1].split()
    assert [name for name in modules if re.search("windows|pefile|dll|msvc|device_manager", name)] == [
        "cudafix.model.windows"
    ]
