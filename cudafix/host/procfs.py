"""Read small files in /proc and /sys. A missing or forbidden file is empty, and so is every file on Windows."""

import os
import sys

IS_LINUX = sys.platform == "linux"


def proc(path: object) -> str:
    return f"/proc/{path}"


def read(path: str) -> str:
    # Half the cost of open(), which counts where a job has hundreds of threads.
    if not IS_LINUX:
        return ""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return ""
    try:
        data = b""
        while part := os.read(descriptor, 1 << 16):
            data += part
        return data.decode(errors="surrogateescape")
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def names(folder: str) -> list[str]:
    try:
        return os.listdir(folder) if IS_LINUX else []
    except OSError:
        return []


def counters(path: str) -> dict[str, int]:
    """Parse a file of lines such as "pswpin 12" and "Pss:  40 kB"."""
    rows = (line.split() for line in read(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def is_gvisor(version: str) -> bool:
    """Tell from the text of /proc/version whether the kernel is gVisor's, which always gives this date."""
    return "#1 SMP Sun Jan 10 15:06:54 PST 2016" in version or "-gvisor " in version
