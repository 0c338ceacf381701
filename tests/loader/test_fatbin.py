"""The reader of fat binaries, on small made files. tests/lab/test_kernels.py holds it to cuobjdump."""

import io
import struct

import pytest

from cudafix.frameworks.kernel_fit import bulk_targets
from cudafix.loader.elf import random_access
from cudafix.loader.fatbin import UnreadableKernels, read_kernels
from tests.support.machines.linux_parts import kernel_bundle, with_kernels


def in_dll(code):
    header = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I4sHH12xHH", 64, b"PE\0\0", 0x8664, 1, 0, 0x2000)
    section = struct.pack("<8sIIII16x", b".nv_fatb", len(code), 0x1000, len(code), 512)
    return (header + section).ljust(512, b"\0") + code


def kernels_of(data):
    return read_kernels(*random_access(io.BytesIO(data)))


def test_bundles_are_grouped_by_their_targets():
    hopper = kernel_bundle("sm_100f sm_90a")
    code = kernel_bundle("compute_80 sm_80 lto_90", isa="8.10") + bytes(8) + hopper * 2
    groups = kernels_of(with_kernels("", [], code).read_bytes())
    assert [(group.targets, group.bundles, group.ptx_isa) for group in groups] == [
        (("sm_90a", "sm_100f"), 2, ""),
        (("sm_80", "compute_80"), 1, "8.10"),
    ]
    assert groups[0].size == 2 * (len(hopper) - 16)
    assert kernels_of(in_dll(code)) == groups


@pytest.mark.parametrize("data", [b"", b"MZ", b"MZ" + b"\xff" * 200, b"\x7fELF", b"text"])
def test_other_files_have_no_kernels(data):
    assert kernels_of(data) == ()


@pytest.mark.parametrize(
    "code",
    [
        kernel_bundle("sm_80") + kernel_bundle("sm_90")[:-8],
        kernel_bundle("sm_80") + b"not a bundle at all",
        struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 64) + bytes(64),  # an entry of no length
        struct.pack("<IHHQ", 0xBA55ED50, 1, 0, 0),
        struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 8) + bytes(8),
        bytes(500_000),
    ],
    ids=["cut", "foreign", "empty-entry", "empty-header", "short-entry", "endless"],
)
def test_no_partial_list_is_given(code):
    with pytest.raises(UnreadableKernels):
        kernels_of(in_dll(code))


def test_only_headers_are_read():
    read, size = random_access(io.BytesIO(in_dll(kernel_bundle("sm_80 sm_90", payload=100_000) * 10)))
    lengths = []

    def counting(offset, length):
        lengths.append(length)
        return read(offset, length)

    assert read_kernels(counting, size)[0].bundles == 10
    assert sum(lengths) < 2000


def test_a_stray_kernel_is_not_among_the_targets():
    groups = kernels_of(in_dll(kernel_bundle("sm_100 sm_80") * 12 + kernel_bundle("sm_52 compute_52")))
    assert bulk_targets(groups) == ("sm_80", "sm_100")
