"""Start the root process through sudo, hand it an order, and relay its progress."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

from msgspec.structs import replace

from cudafix.execution import elevated
from cudafix.execution.elevated import Event, Order, carried
from cudafix.execution.runner import Progress
from cudafix.model import codec


def through_sudo(order: Order, progress: Progress) -> Event | None:
    """Have root execute an order, and return its last event.

    Return None if root never started: there is no sudo, it refused, or root's Python cannot see this cudafix.
    """
    sudo = shutil.which("sudo")
    if not sudo:
        return None
    command = [sudo]
    if not (sys.stdin and sys.stdin.isatty()):
        command.append("-n")  # nobody could type a password
    # -I: nothing from the working folder, the user's site or their environment variables is imported as root.
    command += [sys.executable, "-I", "-m", elevated.__name__]
    order = replace(order, variables=carried(os.environ))
    last = None
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(codec.encode(order).encode())
        for line in child.stdout:
            with suppress(ValueError):  # sudo's own words
                last = codec.decode(line, Event)
                if last.kind != "ready" and last.kind != "end":
                    progress(last.kind, last.text)
    if last and last.kind != "end":
        return Event(kind="end", text="The root process ended before its work was done.")
    return last
