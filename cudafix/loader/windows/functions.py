"""Compare the functions that a binary imports with those that a DLL exports.

pefile would build an object for each of the tens of thousands of exports of PyTorch's DLLs. Their table of names is
sorted, so it is searched in place, as Windows' loader does.
"""

import mmap
import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

_EXPORTS, _IMPORTS = 0, 1  # among the data directories
_PE32_PLUS = 0x20B
_MOST_DLLS, _MOST_FUNCTIONS, _LONGEST_NAME = 1000, 100_000, 1 << 13


class UnreadableImage(Exception):
    """A file whose tables cannot be followed."""


def imported_functions(file: BinaryIO) -> dict[str, list[str]]:
    """Return the functions and variables that a binary imports by name, for each DLL. Delayed ones are left out."""
    imported: dict[str, list[str]] = {}
    with _image_of(file) as image:
        start = image.OPTIONAL_HEADER.DATA_DIRECTORY[_IMPORTS].VirtualAddress
        room = _MOST_FUNCTIONS
        for place in range(_MOST_DLLS if start else 0):
            lookups, _, _, dll, addresses = _unpack(image, "<5I", start + 20 * place)
            if not dll:
                break
            names = list(_names_listed(image, lookups or addresses, room))
            room -= len(names)
            imported.setdefault(_string(image, dll), []).extend(filter(None, names))
    return imported


def not_exported(file: BinaryIO, names: Sequence[str]) -> list[str]:
    """Return those of the names that a DLL does not export."""
    with _image_of(file) as image:
        start = image.OPTIONAL_HEADER.DATA_DIRECTORY[_EXPORTS].VirtualAddress
        count, table = _unpack(image, "<24xI4xI", start) if start else (0, 0)
        addresses = _unpack(image, f"<{count}I", table) if count else ()
        exported: dict[int, str] = {}  # the searches share their first steps

        def name_at(address: int) -> str:
            if address not in exported:
                exported[address] = _string(image, address)
            return exported[address]

        missing = []
        for name in names:
            place = bisect_left(addresses, name, key=name_at)
            if place == count or name_at(addresses[place]) != name:
                missing.append(name)
        return missing


@contextmanager
def _image_of(file: BinaryIO) -> Iterator[Any]:
    import pefile  # slow to import, and a replayed snapshot does without

    try:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield pefile.PE(data=data, fast_load=True)
    except (pefile.PEFormatError, AttributeError, IndexError, ValueError, struct.error) as error:
        raise UnreadableImage from error


def _names_listed(image: Any, table: int, most: int) -> Iterator[str]:
    """Yield each name in an import's table, and "" for a function that is imported by its number."""
    layout, size = ("<Q", 8) if image.OPTIONAL_HEADER.Magic == _PE32_PLUS else ("<I", 4)
    for place in range(most):
        (entry,) = _unpack(image, layout, table + size * place)
        if not entry:
            return
        is_by_number = entry >> (8 * size - 1)
        yield "" if is_by_number else _string(image, entry + 2)  # a hint of two bytes comes first
    raise UnreadableImage


def _unpack(image: Any, layout: str, address: int) -> tuple[int, ...]:
    return struct.unpack_from(layout, image.__data__, image.get_offset_from_rva(address))


def _string(image: Any, address: int) -> str:
    start = image.get_offset_from_rva(address)
    end = image.__data__.find(b"\0", start, start + _LONGEST_NAME)
    if end < 0:
        raise UnreadableImage
    return str(image.__data__[start:end], "latin-1")
