"""Read a kernel module's version, licence and signer from its file."""

import sys
from typing import BinaryIO, NamedTuple

from cudafix.host.machine import Host
from cudafix.loader.elf import Read, find_section, random_access
from cudafix.model.errors import Unknown
from cudafix.model.patterns import regex

_LARGEST = 1 << 28
_SIGNED = b"~Module signature appended~\n"
_COMMON_NAME = regex(rb"\x06\x03\x55\x04\x03[\x0c\x13\x14\x16]([\x01-\x7f])")  # the OID, a string, its length


class ModuleFile(NamedTuple):
    fields: dict[str, str]
    signer: str  # empty if it is unsigned


def read_module(host: Host, path: str) -> ModuleFile | None:
    try:
        with host.open(path) as file:
            if path.endswith(".ko"):
                return _parse(*random_access(file))
            data = _unpacked(file, path.rpartition(".")[2])
    except Unknown:
        return None
    return _parse(lambda at, length: data[at : at + length], len(data))


def common_name(der: bytes) -> str:
    """Return the issuer's common name, which is the first in a certificate or a PKCS#7 signature."""
    found = _COMMON_NAME.search(der)
    return der[found.end() : found.end() + found[1][0]].decode(errors="replace") if found else ""


def _parse(read: Read, size: int) -> ModuleFile | None:
    section = find_section(read, size, ".modinfo")
    if not section:
        return None
    pairs = (item.partition("=") for item in read(section[0], min(section[1], 1 << 20)).decode("latin-1").split("\0"))
    end = read(max(0, size - 8192), 8192)
    signer = ""
    if end.endswith(_SIGNED):
        # The signature, twelve bytes of which the last four are its length, then the mark.
        body = end.removesuffix(_SIGNED)
        signer = common_name(body[-12 - int.from_bytes(body[-4:], "big") : -12]) or "an unnamed key"
    return ModuleFile({key: value for key, _, value in pairs}, signer)


def _unpacked(file: BinaryIO, suffix: str) -> bytes:
    """Decompress a module, or return nothing if it is damaged. Only the library for its format is imported."""
    if suffix == "xz":
        import lzma

        try:
            return lzma.LZMAFile(file).read(_LARGEST)
        except (EOFError, lzma.LZMAError):
            return b""
    if suffix == "zst":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        try:
            return zstd.ZstdFile(file).read(_LARGEST)
        except (EOFError, zstd.ZstdError):
            return b""
    import gzip
    import zlib

    try:
        return gzip.GzipFile(fileobj=file).read(_LARGEST)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return b""
