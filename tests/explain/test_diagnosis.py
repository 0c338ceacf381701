import random
import textwrap

import pytest

from cudafix.explain.advice import advise
from cudafix.explain.logparse import MOST_BYTES
from cudafix.explain.logparse.signatures import signatures
from cudafix.model.errors import UsageError
from tests.support.pastes import FILE, LINK, NO_CUDNN, NO_DEVICE, NO_SMI, SMI, commands, first, raised, read


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (NO_SMI, "driver.not-loaded"),
        (NO_SMI + "SecureBoot enabled", "driver.secure-boot"),
        (NO_SMI + "nouveau  2306048  4", "driver.nouveau"),
        (NO_SMI + "Linux version 5.15.90.1-microsoft-standard-WSL2", "wsl.linux-driver-installed"),
        (NO_SMI + "uname -r\n6.8.0-45\nnvidia/550.90.07, 6.8.0-40, x86_64: installed", "driver.module-not-built"),
        (NO_DEVICE + "CUDA_VISIBLE_DEVICES=-1", "gpu.hidden"),
        (NO_DEVICE + "crw-rw---- 1 root video 195, 255 May 1 09:00 /dev/nvidiactl", "driver.device-permissions"),
        (NO_DEVICE + "root@0123456789ab:/app# python", "container.gpu-not-passed"),
        (NO_DEVICE + "00:02.0 VGA compatible controller: Intel Corporation UHD", "gpu.absent"),
        (NO_CUDNN, "library.missing"),
        (NO_CUDNN + f"{FILE}/opt/x/libcudnn.so.8", "library.not-on-path"),
        (NO_CUDNN + f"{FILE}libcudnn.so.8.9.7", "link.missing"),
        (NO_CUDNN + f"{FILE}libcudnn.so.9.1.0", "cudnn.version-mismatch"),
        (NO_CUDNN + f"{LINK}libcudnn.so.8 -> libcudnn.so.8.1.1\n{FILE}libcudnn.so.8.9.7", "link.dangling"),
        (f"{FILE}libcudnn.so.8\n{FILE}libcudnn.so.8.9.7", "link.not-symlink"),
        (f"{LINK}libcudart.so.11.0 -> libcudart.so.12", "link.wrong-target"),
        ("/opt/lib/libcudnn.so.7 ist kein symbolischer Link", "link.not-symlink"),
        ("libcuda.so.1 => /opt/cuda/lib64/stubs/libcuda.so.1 (0x7f00)", "driver.stub-loaded"),
        ("nvmlInit_v2 err: 18", "driver.version-mismatch"),
        ("Xid (PCI:0000:3b:00): 79, pid=0", "gpu.fell-off-bus"),
        (r'[WinError 126] Fehler. Error loading "D:\e\cublas64_12.dll" or one of its dependencies', "library.missing"),
        (r'[WinError 127] Fehler. Error loading "D:\e\cublas64_12.dll" or one of its dependencies', "library.shadowed"),
        (SMI + "torch  2.4.1+cu121", "driver.too-old"),
        (SMI + "torch  2.4.1+cpu", "framework.cpu-only"),
        ("onnxruntime 1.18.0\nonnxruntime-gpu 1.18.0", "framework.package-conflict"),
        ("torch 2.4.1+cu121\ntorchvision 0.19.1+cu118", "framework.package-conflict"),
        ("GPU 0: NVIDIA GeForce RTX 5090 (UUID: 0)\ntorch==2.4.1+cu121", "gpu.arch-unsupported"),
        ("tensorflow 2.16.1\ntensorflow-intel 2.16.1\nNum GPUs Available: 0", "framework.platform-unsupported"),
    ],
)
def test_the_rest_of_the_text_decides_the_cause(text, fault):
    assert raised(text) == [fault]


@pytest.mark.parametrize(
    "text",
    [
        SMI + "Cuda compilation tools, release 10.2, V10.2.89",
        SMI + "torch 2.1.0+cu118\ncuDNN version: Could not collect",
        "successful NUMA node read from SysFS had negative value (-1)",
        "dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'",
        "Unable to register cuFFT factory: one has already been registered",
        "libGL.so.1: cannot open shared object file",
        "could not insert 'vboxdrv': Key was rejected by service",
        "/usr/lib/wsl/lib/libcuda.so.1 is not a symbolic link",
        "CUDA error: device-side assert triggered",
        r'[WinError 126] No module. Error loading "D:\e\fbgemm.dll" or one of its dependencies',
        f"{LINK}libcudart.so.11.0 -> libcudart.so.11.2.72\n{FILE}libcudart.so.11.2.72",
    ],
)
def test_harmless_text_raises_nothing(text):
    assert raised(text) == []


def test_nothing_recognised_is_not_called_healthy():
    finding = first("It worked yesterday.")
    assert finding.id == "message.unrecognised"
    assert "not the same as healthy" in finding.evidence[0]


@pytest.mark.parametrize(("old", "new"), [(38, 100), (30, 999), (48, 209), (8, 98)])
def test_both_series_of_error_numbers_are_one_error(old, new):
    before, after = (first(f"cuda runtime error ({code})") for code in (old, new))
    assert before.severity == "error"
    assert (before.id, before.alternatives) == (after.id, after.alternatives)


def test_an_ambiguous_message_has_alternatives_and_one_command():
    finding = first(NO_CUDNN)
    assert [other.id for other in finding.alternatives] == ["library.not-on-path"]
    assert "libcudnn.so.8" in finding.test


def test_a_windows_text_gets_a_windows_command():
    assert first("Could not load dynamic library 'cudnn64_8.dll'").test.startswith("where.exe")


def test_the_fix_keeps_the_framework_and_fits_the_driver():
    assert any("torch==2.4.1" in command and "cu118" in command for command in commands(SMI + "torch 2.4.1+cu121"))


def test_no_libraries_are_fetched_for_a_build_that_has_to_go():
    assert all("cudnn" not in command for command in commands(f"{SMI}torch 2.4.1+cu121\n{NO_CUDNN}"))


def test_no_build_is_chosen_for_an_unnamed_gpu():
    assert commands("torch 2.4.1+cu121\nno kernel image is available for execution") == []


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.replace("\n", "\\n"),
        lambda text: textwrap.indent(text, "> > "),
        lambda text: textwrap.indent(text, "2026-01-02T03:04:05.678Z \x1b[1;31m"),
        lambda text: textwrap.indent(text, "May  1 09:00:00 node7 job[41]: "),
        lambda text: f"救命。\n{text}\n\xe9".encode("gbk", "ignore"),
    ],
)
def test_the_form_of_the_text_changes_nothing(form):
    text = SMI + "torch  2.4.1+cu121\n"
    assert read(form(text))[1] == read(text)[1]


def test_a_wrapped_last_line_needs_no_line_end():
    assert raised("#error -- unsupported \nGNU version!") == ["toolkit.compiler-unsupported"]


def test_a_flood_of_one_message_does_not_hide_another():
    flood = "".join(f"step {step}: TF-TRT Warning: nothing\n" for step in range(20_000))
    assert raised(f"{flood[:500_000]}\nRmInitAdapter failed\n{flood}\nCUDA out of memory") == [
        "driver.init-failed",
        "gpu.out-of-memory",
    ]


def test_a_short_message_at_the_end_of_a_long_log_is_found():
    assert raised(f"{'step done ' * 100}\n" * 3000 + "Xid (PCI:0000:3b:00): 79, pid=0") == ["gpu.fell-off-bus"]


def test_any_mixture_of_messages_gets_a_worded_answer():
    chance, samples = random.Random(0), list({each.kind: each.sample for each in signatures()}.values())
    chance.shuffle(samples)
    for start in range(0, len(samples), 3):
        paste, diagnosis = read("\n".join(samples[start : start + 3]))
        advise(paste, diagnosis)
        assert all(finding.summary and finding.advice for finding in diagnosis.findings), samples[start : start + 3]


@pytest.mark.parametrize("data", [b"\x89PNG\r\n", b"\x1f\x8b\x08", bytes(range(256)) * 9, bytes(900)])
def test_what_is_not_text_is_refused(data):
    with pytest.raises(UsageError, match="not text"):
        read(data)


def test_too_long_a_text_is_refused():
    with pytest.raises(UsageError, match="64 MiB"):
        read(bytes(MOST_BYTES + 1))
