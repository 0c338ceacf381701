"""A reader for the little of an ELF file that the loader uses. Its cost does not grow with the file's size."""

import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

from cudafix.model.files import Elf

Read = Callable[[int, int], bytes]  # (offset, length)

MACHINES = {3: "i686", 21: "ppc64le", 40: "arm", 62: "x86_64", 183: "aarch64"}

_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_SYMBOLIC, _DT_RUNPATH = 1, 5, 14, 15, 16, 29
_DT_FLAGS_1, _DT_VERDEF, _DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_DF_1_NODEFLIB, _DF_1_PIE = 0x800, 0x8000000
_VER_FLG_WEAK = 2
# Bounds on what a damaged file can make us read; real files are far below them.
_MOST_ENTRIES, _LONGEST_STRING, _MOST_STRING_BYTES = 4096, 1 << 16, 1 << 22


class _Damaged(Exception):
    pass


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


class _Image:
    def __init__(self, read: Read, size: int, header: bytes) -> None:
        self._read, self.size = read, size
        self.bits = 32 if header[4] == 1 else 64
        self.order = ">" if header[5] == 2 else "<"
        layout = "HHIQQQIHHHHHH" if self.bits == 64 else "HHIIIIIHHHHHH"
        fields: tuple[int, ...] = struct.unpack_from(self.order + layout, header, 16)
        self.kind, self.machine, _, _, self._segments_at, self._sections_at = fields[:6]
        self._segment_count, self._section_count, self._section_names = fields[9], fields[11], fields[12]
        self._string_bytes = 0

    def bytes_at(self, offset: int, length: int) -> bytes:
        return self._read(offset, min(length, self.size - offset)) if offset < self.size else b""

    def table(self, layout: str, offset: int, count: int = 1) -> list[tuple[int, ...]]:
        row = struct.Struct(self.order + layout)
        data = self.bytes_at(offset, row.size * count)
        if len(data) < row.size * count:
            raise _Damaged
        return list(row.iter_unpack(data))

    def string(self, offset: int) -> str:
        for length in (256, _LONGEST_STRING):
            text, end, _ = self.bytes_at(offset, length).partition(b"\0")
            self._string_bytes += len(text)
            if end and self._string_bytes < _MOST_STRING_BYTES:
                return text.decode(errors="surrogateescape")
        raise _Damaged

    def segments(self) -> list[_Segment]:
        if self.bits == 64:
            rows = self.table("IIQQQQQQ", self._segments_at, self._segment_count)
            return [_Segment(row[0], row[2], row[3], row[5]) for row in rows]
        rows = self.table("IIIIIIII", self._segments_at, self._segment_count)
        return [_Segment(row[0], row[1], row[2], row[4]) for row in rows]

    def section(self, name: str) -> tuple[int, int] | None:
        rows = self.table("IIQQQQIIQQ" if self.bits == 64 else "IIIIIIIIII", self._sections_at, self._section_count)
        if self._section_names >= len(rows):
            return None
        names_at = rows[self._section_names][4]
        return next(((row[4], row[5]) for row in rows if self.string(names_at + row[0]) == name), None)

    def linked_list(self, layout: str, offset: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield each offset and record of a list in which a record's last field is the distance to the next."""
        row = struct.Struct(self.order + layout)
        for _ in range(_MOST_ENTRIES):
            if offset + row.size > self.size:
                raise _Damaged
            record = row.unpack(self._read(offset, row.size))
            yield offset, record
            if not record[-1]:
                return
            offset += record[-1]
        raise _Damaged


def random_access(file: BinaryIO) -> tuple[Read, int]:
    """Return a function that reads `file` at any offset, and the file's size."""

    def read(offset: int, length: int) -> bytes:
        file.seek(offset)
        return file.read(length)

    return read, file.seek(0, os.SEEK_END)


def read_elf(read: Read, size: int) -> Elf:
    """Return what the loader would read of a file, or the defect that would make it refuse the file."""
    header = read(0, 64)
    if not header:
        return Elf(defect="empty")
    if not header.startswith(b"\x7fELF"):
        return Elf(defect="not an ELF file")
    if len(header) < 64:
        return Elf(defect="truncated")
    image = _Image(read, size, header)
    if image.kind not in (_ET_EXEC, _ET_DYN) or header[4] not in (1, 2):
        return Elf(defect="damaged")
    try:
        segments = image.segments()
    except _Damaged:
        return Elf(defect="truncated", bits=image.bits, machine=image.machine)
    if any(s.kind == _PT_LOAD and s.offset + s.size > size for s in segments):
        return Elf(defect="truncated", bits=image.bits, machine=image.machine)
    try:
        return _read_dynamic(image, segments)
    except _Damaged:
        return Elf(defect="damaged", bits=image.bits, machine=image.machine)


def find_section(read: Read, size: int, name: str) -> tuple[int, int] | None:
    """Return the offset and size of a named section, such as .modinfo or .rodata."""
    header = read(0, 64)
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        return None
    try:
        found = _Image(read, size, header).section(name)
    except _Damaged:
        return None
    return found if found and sum(found) <= size else None


def read_dynamic_section(read: Read, size: int, addresses: Iterable[int]) -> tuple[int, str, dict[int, int]] | None:
    """Return a file's word size, its byte order and its dynamic tags, or None if it is damaged.

    The values of the tags in `addresses` are turned into offsets in the file.
    """
    header = read(0, 64)
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        return None
    image = _Image(read, size, header)
    try:
        segments = image.segments()
        tags, _ = _dynamic_entries(image, segments)
        for tag in addresses:
            if tags.get(tag):
                tags[tag] = _offset_of(segments, tags[tag])
    except _Damaged:
        return None
    return image.bits, image.order, tags


def _offset_of(segments: list[_Segment], address: int) -> int:
    for segment in segments:
        if segment.kind == _PT_LOAD and segment.address <= address < segment.address + segment.size:
            return address - segment.address + segment.offset
    raise _Damaged


def _read_dynamic(image: _Image, segments: list[_Segment]) -> Elf:
    offset_of = partial(_offset_of, segments)
    if not any(segment.kind == _PT_DYNAMIC for segment in segments):  # linked statically
        return Elf(bits=image.bits, machine=image.machine, is_program=True)
    tags, needed = _dynamic_entries(image, segments)
    if _DT_STRTAB not in tags:
        raise _Damaged
    strings = offset_of(tags[_DT_STRTAB])

    def text(tag: int) -> str | None:
        return image.string(strings + tags[tag]) if tag in tags else None

    flags, soname = tags.get(_DT_FLAGS_1, 0), text(_DT_SONAME) or ""
    return Elf(
        bits=image.bits,
        machine=image.machine,
        is_program=image.kind == _ET_EXEC or bool(flags & _DF_1_PIE),
        interpreter=next((image.string(s.offset) for s in segments if s.kind == _PT_INTERP), ""),
        soname=soname,
        needed=tuple(image.string(strings + at) for at in needed),
        rpath=text(_DT_RPATH),
        runpath=text(_DT_RUNPATH),
        no_default_folders=bool(flags & _DF_1_NODEFLIB),
        symbolic=_DT_SYMBOLIC in tags,
        versions_defined=_versions_defined(image, offset_of(tags[_DT_VERDEF]), strings) if _DT_VERDEF in tags else (),
        versions_needed=_versions_needed(image, offset_of(tags[_DT_VERNEED]), strings) if _DT_VERNEED in tags else (),
        host_branches=_host_branches(image) if soname == "libcuda.so.1" else (),
    )


def _host_branches(image: _Image) -> tuple[int, ...]:
    """Read NVIDIA's note, which holds JSON such as {"CUDA version":"13.2","driver":[535,570,580]}."""
    try:
        section = image.section(".note.cuda.fwd_compatibility")
    except _Damaged:  # the loader never reads sections
        return ()
    note = image.bytes_at(section[0], min(section[1], 4096)) if section else b""
    listed = re.search(rb'"driver":\s*\[([^]]*)', note)
    return tuple(map(int, re.findall(rb"\d{1,9}", listed[1]))) if listed else ()


def _dynamic_entries(image: _Image, segments: list[_Segment]) -> tuple[dict[int, int], list[int]]:
    """Return the last value of each tag, and the values of all DT_NEEDED entries."""
    dynamic = next((segment for segment in segments if segment.kind == _PT_DYNAMIC), None)
    if dynamic is None:
        return {}, []
    offset = _offset_of(segments, dynamic.address)
    count = min(dynamic.size // (image.bits // 4), _MOST_ENTRIES)
    tags = {}
    needed = []
    for tag, value in image.table("QQ" if image.bits == 64 else "II", offset, count):
        if tag == 0:
            break
        tags[tag] = value
        if tag == _DT_NEEDED:
            needed.append(value)
    return tags, needed


def _versions_defined(image: _Image, offset: int, strings: int) -> tuple[str, ...]:
    # The records first and then their names, since going back and forth would refill the file's buffer each time.
    names = [image.table("I", at + record[5])[0][0] for at, record in image.linked_list("HHHHIII", offset)]
    return tuple(image.string(strings + name) for name in names)


def _versions_needed(image: _Image, offset: int, strings: int) -> tuple[tuple[str, str], ...]:
    found: list[tuple[int, int]] = []
    for at, (_, _, library, first, _) in image.linked_list("HHIII", offset):
        for _, (_, flags, _, version, _) in image.linked_list("IHHII", at + first):
            if not flags & _VER_FLG_WEAK:
                found.append((library, version))
        if len(found) > _MOST_ENTRIES:
            raise _Damaged
    names = {at: image.string(strings + at) for at in sorted({at for pair in found for at in pair})}
    return tuple((names[library], names[version]) for library, version in found)
