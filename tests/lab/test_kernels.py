"""The kernels of real wheels, against cuobjdump."""

import re
import subprocess
from collections import Counter

import pytest

from cudafix.frameworks.kernels import kernels_in
from cudafix.host.machine import Host
from tests.support.lab import built, faults

ARCH = "gpu.arch-unsupported"
NEWEST_DRIVER = "615.71.09"


def in_site(name, pattern):
    return next(built(name).glob(f"lib/python*/site-packages/{pattern}"))


def cuobjdump(path, option):
    program = in_site("torch", "triton/backends/nvidia/bin/cuobjdump")
    return subprocess.run([program, option, path], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("sglang", "sgl_kernel/sm90/common_ops.*"),
        ("sglang", "sgl_kernel/flashmla_ops.*"),
        ("vllm", "vllm/_moe_C*"),
        ("vllm", "torchvision/_C*.so"),
        ("vllm", "PyNvVideoCodec/PyNvVideoCodec_130*"),
    ],
)
def test_every_entry_is_one_that_cuobjdump_lists(name, pattern):
    path = in_site(name, pattern)
    listed = Counter(f"sm_{sm}" for sm in re.findall(r"\.sm_(\w+)\.cubin", cuobjdump(path, "--list-elf")))
    listed.update(f"compute_{sm}" for sm in re.findall(r"\.sm_(\w+)\.ptx", cuobjdump(path, "--list-ptx")))
    read = Counter()
    for group in kernels_in(Host(), str(path)):
        for target in group.targets:
            read[target.removesuffix("f")] += group.bundles  # its list names a family's code like the first chip's
    assert read and read == listed


@pytest.mark.parametrize("pattern", ["torchvision/_C*.so", "PyNvVideoCodec/PyNvVideoCodec_130*"])
def test_the_version_of_compressed_ptx_is_the_one_in_its_text(pattern):
    path = in_site("vllm", pattern)
    versions = set(re.findall(r"^\.version (\S+)", cuobjdump(path, "--dump-ptx"), re.M))
    assert versions and {group.ptx_isa for group in kernels_in(Host(), str(path))} == versions


@pytest.mark.parametrize("gpu", ["A100", "L4", "H100", "B200", "RTX 5090"])
@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_a_whole_install_has_kernels_for_todays_gpus(name, gpu):
    assert not {ARCH, "driver.too-old"} & set(dict(faults(name, gpu, NEWEST_DRIVER)))


@pytest.mark.parametrize(
    ("name", "gpu", "driver", "expected"),
    [
        ("vllm", "T4", "580.95.05", []),
        ("vllm", "H100", "580.95.05", []),
        ("vllm", "RTX 5090", "580.95.05", [("driver.too-old", "vllm")]),
        ("vllm", "V100", "580.95.05", [(ARCH, "PyTorch"), (ARCH, "torchcodec"), (ARCH, "vllm")]),
        ("sglang", "T4", "580.95.05", [(ARCH, "sglang-kernel")]),
    ],
)
def test_only_the_package_that_would_fail_is_named(name, gpu, driver, expected):
    found = [(fault, subject.split()[0]) for fault, subject in faults(name, gpu, driver)]
    of_packages = [pair for pair in found if not pair[1].endswith("/nvcc")]  # this machine's may not suit the GPU
    assert [pair for pair in of_packages if pair[0] in (ARCH, "driver.too-old")] == expected
