"""The right id is not enough: the fix must suit the case."""

import pytest

from cudafix.explain import diagnose_paste
from cudafix.explain.advice import advise
from cudafix.explain.diagnosis import merged
from cudafix.explain.logparse import read_paste_bytes
from cudafix.explain.view import without_a_fault
from cudafix.model.errors import UsageError
from cudafix.model.findings import Finding
from tests.support.pastes import MATRIX, NO_CUDNN, NO_DEVICE, NO_SMI, SMI, commands, first, raised, read

CPU_TORCH = "Torch not compiled with CUDA enabled\n"
NO_GPUS = "tf.config.list_physical_devices('GPU')\n[]\n"
MODULE = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05\n"


@pytest.mark.parametrize(
    ("text", "fault", "words"),
    [
        ("Bfloat16 is only supported on GPUs with 8.0", "gpu.arch-unsupported", "float16"),
        ("FlashAttention only supports Ampere GPUs or newer", "gpu.arch-unsupported", "Switch that feature off"),
        ("Cannot re-initialize CUDA in forked subprocess", "message.program-error", "spawn"),
        (f'File "/Users/a/b.py"\n{CPU_TORCH}', "framework.cpu-only", "mps"),
        (f"Windows 10, tensorflow 2.16.1\n{NO_GPUS}", "framework.platform-unsupported", "WSL 2"),
        ("Error while attaching to shared memory segment /dev/shm/nccl-a", "container.shm-too-small", "--shm-size"),
        ("libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent", "message.unrelated", "mkl<2024.1"),
        ("operator torchvision::nms does not exist", "framework.package-conflict", "uninstall torch torchvision"),
        ("a CUDA-enabled jaxlib is not installed", "framework.cpu-only", "jax[cuda12]"),
        ("torch 2.3.0+cpu\ntorch.cuda.is_available(): False", "framework.cpu-only", "GPU build of PyTorch"),
        ("The minimum required Nvidia driver for nvenc is 550.54.14", "driver.too-old", "driver to 550.54.14"),
        ("Unsupported gpu architecture 'compute_30'", "gpu.arch-unsupported", "Delete compute_30"),
        ("Unsupported gpu architecture 'compute_89'", "gpu.arch-unsupported", "a toolkit that targets it"),
        ("CUDA SETUP: WARNING! libcudart.so not found", "library.missing", "-U bitsandbytes"),
        (f"{NO_CUDNN}ctranslate2 4.3.1", "library.missing", "ctranslate2>=4.5"),
        ("[E:onnxruntime:] libcublas.so.11: cannot open shared", "library.missing", "CUDA 12 and cuDNN 9 from 1.19"),
        ("libcudnn.so.7: cannot open shared object file", "library.missing", "cudafix plan tensorflow=="),
        ("cuda_dnn.cc:329] CUDNN_STATUS_INTERNAL_ERROR", "gpu.out-of-memory", "TF_FORCE_GPU_ALLOW_GROWTH"),
    ],
)
def test_the_fix_names_what_the_text_names(text, fault, words):
    finding = first(text)
    assert finding.id == fault
    assert words in " ".join([*finding.evidence, finding.advice])


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("Assertion `srcIndex < srcSelectDimSize` failed.\nCUBLAS_STATUS_NOT_INITIALIZED", []),
        ("Can't find ptxas binary in bin. Will back to the GPU driver for PTX -> sass compilation.", []),
        (f"Windows 11 with WSL2, tensorflow 2.16.1\n{NO_GPUS}", ["library.missing"]),
        (f"{NO_DEVICE}That is in docker.", ["container.gpu-not-passed"]),
        (f"{NO_SMI}That is in WSL.", ["wsl.linux-driver-installed"]),
        ("CUDNN_STATUS_NOT_INITIALIZED\nMemory usage: 9000000 bytes free", ["gpu.out-of-memory"]),
        ("CUDNN_STATUS_NOT_INITIALIZED\nMemory usage: 9000000000 bytes free", ["cudnn.version-mismatch"]),
        ("On WSL2, I get: libcuda.so.1 is not a symbolic link", []),
        ("CUDA error: initialization error", ["driver.uvm-unavailable"]),
        ("Caught RuntimeError in DataLoader worker process 0.\nCUDA error: initialization error", []),
        ("torch 2.4.1+cu121\nIs CUDA available: False\nNvidia driver version: Could not collect", ["driver.missing"]),
        ("libnvidia-fatbinaryloader.so.390.48: cannot open shared object file", ["library.not-on-path"]),
        ("PS D:\\a> docker run --rm a\nlibcuda.so.1: cannot open shared object file", ["container.gpu-not-passed"]),
        ("my_service | no kernel image is\nmy_service | available for execution", ["gpu.arch-unsupported"]),
        ("Cannot create Cublas handle. Cublas won't be available", ["driver.not-loaded"]),
        ("Cannot create Cublas handle. Cublas won't be available\nCUDNN_STATUS_INTERNAL_ERROR", ["gpu.out-of-memory"]),
        ("CUBLAS_STATUS_EXECUTION_FAILED", ["gpu.arch-unsupported"]),
        ("- onnxruntime 1.18.0\n- onnxruntime-gpu 1.18.0", ["framework.package-conflict"]),
        (f"{MODULE}ii  libnvidia-compute-535:amd64  535.183.01-0ubuntu1  amd64", ["driver.version-mismatch"]),
        (f"{MODULE}ii  libnvidia-compute-535:amd64  535.104.05-0ubuntu1  amd64", []),
        ("'-lcuda', '-o', 'a.so']' returned non-zero exit status 1", ["link.missing"]),
        (
            "Python.h: No such file\n'-lcuda', '-o', 'a.so']' returned non-zero exit status 1",
            ["toolkit.headers-missing"],
        ),
    ],
)
def test_the_rest_of_the_text_counts(text, faults):
    assert raised(text) == faults


def test_a_drive_in_the_prompt_means_windows():
    assert "container.gpu-not-passed" not in [each.id for each in first(f"D:\\work> a.bat\n{NO_DEVICE}").alternatives]


def test_on_windows_a_text_that_shows_no_system_is_of_windows():
    def answer(text):
        return diagnose_paste(read_paste_bytes(text.encode(), MATRIX, on_windows=True)).findings[0]

    assert "Device Manager" in answer(NO_DEVICE).advice
    assert answer(f"lib/python3.11/site-packages\n{NO_DEVICE}").id == "driver.not-loaded"


def test_a_wrong_architecture_does_not_explain_a_missing_device():
    found = Finding(id="gpu.arch-unsupported", severity="error", subject="x", summary="s", evidence=(), advice="a")
    findings = merged(read(NO_DEVICE)[1].findings, [found])
    assert [each.id for each in findings] == ["driver.not-loaded", "gpu.arch-unsupported"]


def test_tensorflows_setting_is_not_offered_to_others():
    assert "TF_" not in first("CUBLAS_STATUS_NOT_INITIALIZED").advice


def test_no_build_is_offered_for_a_limit_of_the_card():
    assert commands(f"{SMI}site-packages/torch/a.py\nBfloat16 is only supported on GPUs with") == []


def test_an_unknown_driver_gets_a_build_that_older_drivers_run():
    text = "RTX 5090 with CUDA capability sm_120 is not compatible with the current PyTorch installation"
    plan = advise(*read(text))
    assert plan.stack["cuda"].startswith("12.")
    assert all(word in " ".join(plan.note_texts) for word in ("--driver", "torchvision"))


def test_a_quote_runs_to_the_end_of_its_sentence():
    assert first(NO_CUDNN).evidence[0] == f'The text says "{NO_CUDNN.strip()}".'


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Sorry, the installed NVIDIA graphics driver is outdated.", "driver.too-old"),
        ("fatal: this cuDNN release is incompatible with the plugin", "cudnn.version-mismatch"),
        ("render aborted: not enough free VRAM on the GPU", "gpu.out-of-memory"),
        ("warning: falling back to the CPU, as CUDA did not start", "framework.cpu-only"),
        ("setup: we were unable to locate nvcc anywhere", "toolkit.missing"),
    ],
)
def test_unknown_words_get_a_guess_that_raises_no_alarm(text, fault):
    finding = first(f"TF-TRT Warning\n{text}")
    assert (finding.id, finding.severity) == (fault, "info")
    assert "guess" in finding.evidence[-1]


@pytest.mark.parametrize(
    "text",
    [
        "If you run out of memory on the GPU, lower the batch size.",
        "Is CUDA available: True\nThe NVIDIA graphics driver is outdated.",
        "The NVIDIA driver's CUDA version is 12.2 which is older than the ptxas CUDA version (12.3)",
    ],
)
def test_advice_success_and_harmless_messages_get_no_guess(text):
    assert first(text).id.startswith("message.")


def test_a_crash_is_not_summed_up_as_no_fault():
    texts = ("Segmentation fault", "device-side assert triggered", "TF-TRT Warning")
    assert [without_a_fault(read(text)[1]) for text in texts] == [
        *("No known fault was recognised", "Not a fault of the CUDA stack", "No fault found in the text")
    ]


def test_a_snapshot_is_sent_to_check():
    with pytest.raises(UsageError, match="is a snapshot"):
        read('{"format": "cudafix snapshot", "schema": 1}')
