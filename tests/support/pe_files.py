"""Small PE files, laid out by hand, that Windows' loader accepts."""

import struct

_MACHINES = {"x64": 0x8664, "x86": 0x14C}
_SECTION_AT, _HEADERS = 0x1000, 0x200
_FUNCTION = 32  # bytes for each


def pe(imports=(), *, delayed=(), processor="x64", program=False, note=b"", exports=None, functions=None):
    """Each import is of function number 1. Wine lets that be missing until it is called.

    `exports` gives each function's machine code. `functions` gives the names to import from a DLL instead, on x64.
    """
    is_64 = processor == "x64"
    imports_size, delayed_size = 20 * (len(imports) + 1), 32 * (len(delayed) + 1)
    tail_at = _SECTION_AT + imports_size + delayed_size
    tail_at += -tail_at % 8
    by_number = struct.pack("<QQ", 1 << 63 | 1, 0) if is_64 else struct.pack("<4I", 1 << 31 | 1, 0, 0, 0)
    tail = bytearray(2 * by_number)  # all imports share the list, and the table that the loader fills

    def address_of(name):
        at = tail_at + len(tail)
        tail.extend(name.encode() + b"\0")
        return at

    def descriptor(dll):
        if dll not in (functions or ()):
            return struct.pack("<5I", tail_at, 0, 0, address_of(dll), tail_at + 16)
        table = b"".join(struct.pack("<Q", address_of(f"\0\0{name}")) for name in functions[dll]) + bytes(8)
        at = tail_at + len(tail)
        tail.extend(2 * table)
        return struct.pack("<5I", at, 0, 0, address_of(dll), at + len(table))

    body = b"".join(map(descriptor, imports)) + bytes(20)
    body += b"".join(struct.pack("<8I", 1, address_of(n), tail_at, tail_at, tail_at, 0, 0, 0) for n in delayed)
    exported = _export_table(exports, tail_at + len(tail)) if exports else b""
    exports_at = tail_at + len(tail)
    tail += exported + b"".join((exports or {})[name].ljust(_FUNCTION) for name in sorted(exports or ()))
    body = body.ljust(tail_at - _SECTION_AT, b"\0") + tail + b"\0" + note + b"\0"
    body += bytes(-len(body) % 0x200)

    directories = [(0, 0)] * 16
    directories[0] = (exports_at, len(exported)) if exports else (0, 0)
    directories[1] = (_SECTION_AT, imports_size) if imports else (0, 0)
    directories[13] = (_SECTION_AT + imports_size, delayed_size) if delayed else (0, 0)
    optional = struct.pack("<HBB5I", 0x20B if is_64 else 0x10B, 14, 0, 0, len(body), 0, 0, _SECTION_AT)
    optional += struct.pack("<Q", 0x180000000) if is_64 else struct.pack("<II", _SECTION_AT, 0x10000000)
    image_size = _SECTION_AT + len(body) + -len(body) % 0x1000
    optional += struct.pack("<II6H4I2H", 0x1000, 0x200, 6, 0, 0, 0, 6, 0, 0, image_size, _HEADERS, 0, 3, 0x140)
    optional += struct.pack("<4Q2I" if is_64 else "<6I", 0x100000, 0x1000, 0x100000, 0x1000, 0, 16)
    optional += b"".join(struct.pack("<II", *directory) for directory in directories)
    flags = 0x2 | (0x20 if is_64 else 0x100) | (0 if program else 0x2000)
    header = struct.pack("<HHIIIHH", _MACHINES[processor], 1, 0, 0, 0, len(optional), flags)
    section = struct.pack("<8s6IHHI", b".data", len(body), _SECTION_AT, len(body), _HEADERS, 0, 0, 0, 0, 0xE0000060)
    start = b"MZ" + bytes(58) + struct.pack("<I", 64) + b"PE\0\0" + header + optional + section
    return start.ljust(_HEADERS, b"\0") + body


def _export_table(exports, at):
    """The functions themselves follow it, in the order of their names."""
    names, count = [name.encode().ljust(48, b"\0") for name in sorted(exports)], len(exports)
    names_at = at + 40 + 10 * count
    code_at = names_at + 48 * count
    table = struct.pack("<12x7I", names_at, 1, count, count, at + 40, at + 40 + 4 * count, at + 40 + 8 * count)
    table += struct.pack(f"<{count}I", *(code_at + _FUNCTION * place for place in range(count)))
    table += struct.pack(f"<{count}I", *(names_at + 48 * place for place in range(count)))
    return table + struct.pack(f"<{count}H", *range(count)) + b"".join(names)
