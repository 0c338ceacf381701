"""A binary's dynamic symbols. A name is found through the file's own hash table, as the loader finds it."""

import struct
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import itemgetter
from typing import Protocol

from cudafix.loader.elf import read_dynamic_section
from cudafix.model.errors import Unknown
from cudafix.model.files import Symbol

_DT_PLTRELSZ, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ = 2, 4, 5, 6, 7, 8
_DT_REL, _DT_RELSZ, _DT_PLTREL, _DT_JMPREL, _DT_BIND_NOW, _DT_FLAGS = 17, 18, 20, 23, 24, 30
_DT_GNU_HASH, _DT_VERSYM, _DT_RELACOUNT, _DT_RELCOUNT = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFA
_DT_FLAGS_1, _DT_VERDEF, _DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_ADDRESSES = (_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_REL, _DT_JMPREL, _DT_GNU_HASH, _DT_VERSYM)
_DF_BIND_NOW, _DF_1_NOW = 8, 1
_STB_LOCAL, _STB_GLOBAL = 0, 1
_HIDDEN_VERSION = 0x8000  # name@version, as opposed to the default, name@@version
_FIRST_VERSION = 2
# Bounds on what a damaged file can make us read; real files are far below them.
_LONGEST_CHAIN, _LONGEST_NAME = 1 << 14, 1 << 16
_LONGEST_PREFIX, _WINDOW = 4, 1 << 13
_DIGITS_AT_ONCE = 600  # int() can be set to refuse more than 640


class Bytes(Protocol):
    """A file's content, of which only slices are taken."""

    def __getitem__(self, part: slice, /) -> bytes: ...
    def __len__(self) -> int: ...


def gnu_hash(name: bytes) -> int:
    """Return the hash of DT_GNU_HASH: the name's bytes as digits in base 33, after a leading 5381.

    A byte is too large for such a digit, but each of its halves is not. So int() can do the loop.
    """
    value = 5381
    for start in range(0, len(name), _DIGITS_AT_ONCE):
        halves = name[start : start + _DIGITS_AT_ONCE].hex()
        value = value * 33 ** (len(halves) // 2) + 16 * int(halves[::2], 33) + int(halves[1::2], 33)
        value &= 0xFFFFFFFF
    return value


def sysv_hash(name: bytes) -> int:
    """Return the hash of DT_HASH."""
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value


class SymbolTable:
    """The symbols that one file defines and uses. Any method raises Unknown if its tables are damaged."""

    def __init__(self, path: str, data: Bytes) -> None:
        self._path, self._data = path, data
        dynamic = read_dynamic_section(
            lambda offset, length: data[offset : offset + length], len(data), (*_ADDRESSES, _DT_VERDEF, _DT_VERNEED)
        )
        if dynamic is None:
            raise self._damaged()
        self._bits, self._order, self._tags = dynamic
        self._strings, self._symbols = self._tags.get(_DT_STRTAB, 0), self._tags.get(_DT_SYMTAB, 0)
        # The name, binding and type, visibility and section of a symbol.
        self._symbol = struct.Struct(self._order + ("IBBH16x" if self._bits == 64 else "I8xBBH"))
        self._unpack_word = struct.Struct(f"{self._order}I").unpack
        self._unpack_half = struct.Struct(f"{self._order}H").unpack

    def defines(self, name: bytes, name_hash: int, version: str) -> bool:
        """Tell whether the loader would bind a reference to a definition here. `name_hash` is from gnu_hash."""
        data, row = self._data, self._symbol
        try:
            matches = self._gnu_matches(name_hash) if _DT_GNU_HASH in self._tags else self._sysv_matches(name)
            for index in matches:
                at = self._symbols + index * row.size
                name_at, info, _, section = row.unpack(data[at : at + row.size])
                start = self._strings + name_at
                is_match = section and info >> 4 != _STB_LOCAL and data[start : start + len(name) + 1] == name + b"\0"
                if is_match and self._has_version(index, version):
                    return True
        except struct.error:
            raise self._damaged() from None
        return False

    def undefined(self, is_wanted: Callable[[str, str], bool], trusted: tuple[bytes, ...] = ()) -> dict[int, Symbol]:
        """Return the symbols that other files must define, by index. Weak ones need no definition.

        `is_wanted` chooses versioned symbols by library and version. Of the others, those that start with one of
        the short prefixes in `trusted` are left out.
        """
        if not self._symbols:
            return {}
        count = self._count_with_undefined()
        versions = self._numbers("H", self._tags[_DT_VERSYM], count) if _DT_VERSYM in self._tags else (0,) * count
        needed = self._versions_needed
        unwanted = {number for number, (library, version) in needed.items() if not is_wanted(library, version)}
        rows = self._rows(self._symbol, self._symbols, count)
        wanted = [
            (name_at, index)
            for index, (name_at, info, _, section) in enumerate(rows)
            if not section and info >> 4 == _STB_GLOBAL and versions[index] not in unwanted
        ]
        found = {}
        room = len(self._data) + _LONGEST_NAME  # damaged rows can all point into one long string
        window_at, window = 0, b""
        # Thousands of names lie all over the string table. In its order, one read serves many.
        for name_at, index in sorted(wanted, key=itemgetter(0)):
            if name_at + _LONGEST_PREFIX > window_at + len(window):
                start = self._strings + name_at
                window_at, window = name_at, self._data[start : start + _WINDOW]
            if window.startswith(trusted, name_at - window_at) and versions[index] not in needed:
                continue
            library, version = needed.get(versions[index], ("", ""))
            found[index] = Symbol(self._string(self._strings + name_at), version, library)
            room -= len(found[index].name)
            if room < 0:
                raise self._damaged()
        return dict(sorted(found.items()))

    def relocated(self) -> tuple[set[int], set[int]]:
        """Return the indexes of the symbols that are bound at loading, and of those that may wait for a first call."""
        tags = self._tags
        at_once: set[int] = set()
        for table, size, relative in ((_DT_RELA, _DT_RELASZ, _DT_RELACOUNT), (_DT_REL, _DT_RELSZ, _DT_RELCOUNT)):
            at_once |= self._relocations(table, size, table == _DT_RELA, skip=tags.get(relative, 0))
        calls = self._relocations(_DT_JMPREL, _DT_PLTRELSZ, tags.get(_DT_PLTREL) == _DT_RELA, skip=0)
        if _DT_BIND_NOW in tags or tags.get(_DT_FLAGS, 0) & _DF_BIND_NOW or tags.get(_DT_FLAGS_1, 0) & _DF_1_NOW:
            return at_once | calls, set()
        return at_once, calls - at_once

    # -- hash tables

    @cached_property
    def _gnu_layout(self) -> tuple[int, int, int]:
        """The number of buckets, the index of the first hashed symbol, and the offset of the buckets."""
        table = self._tags[_DT_GNU_HASH]
        buckets, first, filter_words = self._numbers("I", table, 3)
        return buckets, first, table + 16 + filter_words * self._bits // 8

    def _gnu_matches(self, name_hash: int) -> list[int]:
        """Return the indexes of the symbols with this hash."""
        buckets, first, buckets_at = self._gnu_layout
        data, unpack = self._data, self._unpack_word
        at = buckets_at + name_hash % (buckets or 1) * 4
        (start,) = unpack(data[at : at + 4])
        matches: list[int] = []
        if not buckets or not start or start < first:
            return matches
        for index in range(start, start + _LONGEST_CHAIN):
            at = buckets_at + (buckets + index - first) * 4
            (stored,) = unpack(data[at : at + 4])
            if stored | 1 == name_hash | 1:
                matches.append(index)
            if stored & 1:  # the last of its chain
                return matches
        raise self._damaged()

    def _sysv_matches(self, name: bytes) -> Iterator[int]:
        """Yield the indexes of the symbols in the name's bucket."""
        if _DT_HASH not in self._tags:
            return
        table, name_hash = self._tags[_DT_HASH], sysv_hash(name)
        buckets = self._word(table)
        index = self._word(table + 8 + name_hash % buckets * 4) if buckets else 0
        for _ in range(_LONGEST_CHAIN):
            if not index:
                return
            yield index
            index = self._word(table + 8 + (buckets + index) * 4)
        raise self._damaged()

    def _count_with_undefined(self) -> int:
        """Return how many symbols must be read to see all the undefined ones. DT_GNU_HASH puts them first."""
        if _DT_GNU_HASH in self._tags and self._gnu_layout[1] > 1:
            return self._gnu_layout[1]
        if _DT_HASH in self._tags:
            return self._word(self._tags[_DT_HASH] + 4)
        at_once, calls = self.relocated()  # GNU ld writes no count for a file that exports nothing
        return max(at_once | calls, default=0) + 1

    # -- versions

    def _has_version(self, index: int, wanted: str) -> bool:
        if _DT_VERSYM not in self._tags:
            return True
        at = self._tags[_DT_VERSYM] + index * 2
        number: int = self._unpack_half(self._data[at : at + 2])[0]
        is_default = not number & _HIDDEN_VERSION
        number &= ~_HIDDEN_VERSION
        if not wanted:
            return is_default or number <= _FIRST_VERSION
        if number < _FIRST_VERSION:  # a definition without a version serves any
            return is_default
        if number in self._versions_defined:
            return self._versions_defined[number] == wanted
        return self._versions_needed.get(number, ("", ""))[1] == wanted  # a program's copy of a library's variable

    @cached_property
    def _versions_defined(self) -> dict[int, str]:
        found = {}
        for at, (_, _, number, _, _, first_name, _) in self._linked_list("HHHHIII", self._tags.get(_DT_VERDEF, 0)):
            found[number] = self._string(self._strings + self._word(at + first_name))
        return found

    @cached_property
    def _versions_needed(self) -> dict[int, tuple[str, str]]:
        """The library and the version that each number stands for."""
        found = {}
        for at, (_, _, library_at, first, _) in self._linked_list("HHIII", self._tags.get(_DT_VERNEED, 0)):
            library = self._string(self._strings + library_at)
            for _, (_, _, number, name_at, _) in self._linked_list("IHHII", at + first):
                if number in found:
                    raise self._damaged()
                found[number] = library, self._string(self._strings + name_at)
        return found

    # -- reading

    def _relocations(self, table: int, size: int, has_addends: bool, *, skip: int) -> set[int]:
        """Return the symbols that a table of relocations names. Its first `skip` rows are known to name none."""
        if table not in self._tags:
            return set()
        word = self._bits // 8
        row = struct.Struct(f"{self._order}{word}x{'Q' if word == 8 else 'I'}{word * has_addends}x")
        start = self._tags[table]
        end = start + self._tags.get(size, 0)
        if table != _DT_JMPREL and start <= self._tags.get(_DT_JMPREL, -1) < end:  # some linkers count both as one
            end = self._tags[_DT_JMPREL]
        count = max(0, (end - start) // row.size - skip)
        shift = 32 if word == 8 else 8
        return {info >> shift for (info,) in self._rows(row, start + skip * row.size, count)}

    def _linked_list(self, layout: str, offset: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield each offset and record of a list in which a record's last field is the distance to the next."""
        if not offset:
            return
        row = struct.Struct(self._order + layout)
        for _ in range(_LONGEST_CHAIN):
            record = row.unpack(self._exactly(offset, row.size))
            yield offset, record
            if not record[-1]:
                return
            offset += record[-1]
        raise self._damaged()

    def _rows(self, row: struct.Struct, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        return row.iter_unpack(self._exactly(offset, row.size * count))

    def _numbers(self, code: str, offset: int, count: int) -> tuple[int, ...]:
        data = self._exactly(offset, struct.calcsize(code) * count)
        return struct.unpack(f"{self._order}{count}{code}", data)

    def _word(self, offset: int) -> int:
        return int.from_bytes(self._exactly(offset, 4), "little" if self._order == "<" else "big")

    def _string(self, offset: int) -> str:
        for length in (256, _LONGEST_NAME):
            text, end, _ = self._data[offset : offset + length].partition(b"\0")
            if end:
                return text.decode(errors="surrogateescape")
        raise self._damaged()

    def _exactly(self, offset: int, length: int) -> bytes:
        if not 0 <= offset <= len(self._data) - length:
            raise self._damaged()
        return self._data[offset : offset + length]

    def _damaged(self) -> Unknown:
        return Unknown(self._path, "its symbol table is damaged")
