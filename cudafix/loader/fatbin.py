"""Read which GPUs a binary has code for, from the headers of the fat binaries that nvcc left in it.

nvcc leaves one bundle for each source file, with one entry for each target. An entry is machine code or PTX. Only an
entry's payload is ever compressed, so the headers tell all of this and no payload is read.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from cudafix.loader.elf import Read, find_section
from cudafix.model.kernels import KernelGroup

_BUNDLE = struct.Struct("<IHHQ")  # magic, version, header size, size of its entries
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, payload size, minor, major, capability, flags
_MAGIC = 0xBA55ED50
_PTX, _MACHINE_CODE = 1, 2  # other kinds, such as link-time IR, are nothing that a driver runs
_ONE_CHIP, _ONE_FAMILY = 0x100000, 0x200000  # the flags of sm_90a and sm_100f
_MOST_HEADERS = 50_000  # PyTorch's CUDA library has about 4,000
_PE_SECTION = struct.Struct("<8sI4xII16x")  # name, size in memory, size in the file, offset


class UnreadableKernels(Exception):
    """The binary has GPU code that could not be read to its end. A part of the list would raise false alarms."""


class _Entry(NamedTuple):
    is_ptx: bool
    sm: int
    suffix: str
    version: tuple[int, int]

    @property
    def target(self) -> str:
        kind = "compute" if self.is_ptx else "sm"
        return f"{kind}_{self.sm}{self.suffix}"


def find_fatbin(read: Read, size: int) -> tuple[int, int] | None:
    """Return the offset and size of the GPU code in an ELF or a PE file, or None if it has none."""
    if read(0, 2) == b"MZ":
        return _find_pe_section(read, size, b".nv_fatb")  # a section's name is cut to eight bytes there
    return find_section(read, size, ".nv_fatbin")


def read_kernels(read: Read, size: int) -> tuple[KernelGroup, ...]:
    """Return a binary's bundles, grouped by their targets, the largest group first. Raises UnreadableKernels."""
    section = find_fatbin(read, size)
    if not section:
        return ()
    counts: Counter[frozenset[_Entry]] = Counter()
    sizes: Counter[frozenset[_Entry]] = Counter()
    try:
        for entries, length in _bundles(read, section[0], sum(section)):
            if entries:
                counts[entries] += 1
                sizes[entries] += length
    except struct.error:
        raise UnreadableKernels("its GPU code is cut short") from None
    return tuple(_group(entries, count, sizes[entries]) for entries, count in counts.most_common())


def _group(entries: frozenset[_Entry], bundles: int, size: int) -> KernelGroup:
    targets = tuple(dict.fromkeys(entry.target for entry in sorted(entries)))
    versions = [entry.version for entry in entries if entry.is_ptx and entry.version[0]]
    ptx_isa = ".".join(map(str, min(versions, default=())))
    return KernelGroup(targets, bundles, size, ptx_isa)


def _bundles(read: Read, at: int, end: int) -> Iterator[tuple[frozenset[_Entry], int]]:
    """Yield the entries and the size of each bundle."""
    budget = _MOST_HEADERS
    while at + _BUNDLE.size <= end:
        magic, _, header, length = _BUNDLE.unpack(read(at, _BUNDLE.size))
        if magic == 0:  # zeros pad one bundle to the next
            budget -= 1
            at += 8
        elif magic == _MAGIC and header >= _BUNDLE.size and at + header + length <= end:
            at += header
            entries = _entries(read, at, at + length, budget)
            budget -= 1 + len(entries)
            at += length
            yield frozenset(entry for entry in entries if entry), length
        else:
            raise UnreadableKernels("its GPU code is not in a known form")
        if budget < 0:
            raise UnreadableKernels(f"its GPU code has more than {_MOST_HEADERS:,} parts")


def _entries(read: Read, at: int, end: int, most: int) -> list[_Entry | None]:
    """Return one bundle's entries, with None for each that is neither machine code nor PTX. Stop after `most`."""
    entries: list[_Entry | None] = []
    while at < end and len(entries) <= most:
        kind, header, payload, minor, major, sm, flags = _ENTRY.unpack(read(at, _ENTRY.size))
        at += header + payload
        if header < _ENTRY.size or at > end:
            raise UnreadableKernels("its GPU code is not in a known form")
        if kind in (_PTX, _MACHINE_CODE):
            entries.append(_Entry(kind == _PTX, sm, _suffix(flags), (major, minor)))
        else:
            entries.append(None)
    return entries


def _suffix(flags: int) -> str:
    if flags & _ONE_CHIP:
        return "a"
    return "f" if flags & _ONE_FAMILY else ""


def _find_pe_section(read: Read, size: int, wanted: bytes) -> tuple[int, int] | None:
    try:
        (at,) = struct.unpack("<I", read(0x3C, 4))
        signature, count, optional_header = struct.unpack("<4s2xH12xH2x", read(at, 24))
        if signature != b"PE\0\0":
            return None
        table = read(at + 24 + optional_header, count * _PE_SECTION.size)
        for name, in_memory, in_file, offset in _PE_SECTION.iter_unpack(table):
            if name == wanted and offset + in_file <= size:
                return offset, min(in_memory, in_file)
    except struct.error:
        pass
    return None
