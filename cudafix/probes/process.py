"""Read a running process: its program, its initial environment variables, and the GPU libraries it has mapped."""

import os
import posixpath

from cudafix.host.machine import Host
from cudafix.model.errors import Unknown, UsageError
from cudafix.model.libraries import is_gpu_library
from cudafix.model.snapshot import Process
from cudafix.probes.base import Running
from cudafix.probes.environments import kernelspecs


def probe_process(host: Host, pid: int) -> Running:
    """Read a process from /proc. Raises UsageError if it is absent, unreadable or inside a container."""
    folder = f"/proc/{pid}"
    if not host.exists(folder):
        raise UsageError(f"There is no process {pid}.", "`ps -ef` lists the running ones.")
    try:
        program = _link(host, f"{folder}/exe")
        working_folder = _link(host, f"{folder}/cwd")
        variables = _environment_variables(host, folder)
    except Unknown as error:
        hint = "Run cudafix as its owner, or as root." if error.denied else "It may have ended, or be a kernel thread."
        raise UsageError(f"Process {pid} cannot be read: {error.reason}.", hint) from None
    if host.live and not _sees_our_files(folder):
        raise UsageError(f"Process {pid} sees other files than cudafix does.", "Run cudafix inside its container.")
    arguments = host.text(f"{folder}/cmdline").split("\0")
    process = Process(pid=pid, program=program, working_folder=working_folder, mapped=mapped_libraries(host, folder))
    interpreter = ""
    if posixpath.basename(program).startswith(("python", "platform-python")):
        interpreter = _interpreter(host, process, arguments[0], variables)
        if any("ipykernel" in argument for argument in arguments):
            process.kernelspec = _kernelspec_of(Host(host.root, variables), interpreter)
    return Running(process, variables, interpreter)


def _environment_variables(host: Host, folder: str) -> dict[str, str]:
    with host.open(f"{folder}/environ") as file:
        items = file.read().split(b"\0")
    variables = {}
    for item in items:
        name, equals, value = os.fsdecode(item).partition("=")
        if equals:
            variables[name] = value
    return variables


def mapped_libraries(host: Host, folder: str) -> tuple[str, ...]:
    """Return the GPU libraries in a process's memory map. One whose file is gone ends in " (deleted)"."""
    paths = []
    for line in host.text(f"{folder}/maps", 1 << 26).splitlines():
        if ".so" in line:
            path = line.split(None, 5)[-1]
            if is_gpu_library(posixpath.basename(path.removesuffix(" (deleted)"))):
                paths.append(path)
    return tuple(dict.fromkeys(paths))


def _kernelspec_of(host: Host, interpreter: str) -> str:
    """Return the kernel.json that starts this interpreter, if there is one."""
    bin_folder = posixpath.dirname(interpreter)
    for kernel in kernelspecs(host, posixpath.dirname(bin_folder)):
        if posixpath.dirname(kernel.python) == bin_folder:
            return kernel.path
    return ""


def _link(host: Host, path: str) -> str:
    entry = host.files.lstat(path)
    if not entry or not entry.target:
        raise Unknown(path, "it has no program")
    return entry.target.removesuffix(" (deleted)")


def _sees_our_files(folder: str) -> bool:
    try:
        return os.path.samefile(f"{folder}/root", "/")
    except OSError:
        return True


def _interpreter(host: Host, process: Process, called_as: str, variables: dict[str, str]) -> str:
    """Return the path by which a Python process was started.

    /proc/PID/exe is the resolved binary, which has lost its venv. The name that it was started by has not.
    """
    folders = [""] if "/" in called_as else variables.get("PATH", "").split(":")
    candidates = [posixpath.join(process.working_folder, folder, called_as) for folder in folders]
    if "VIRTUAL_ENV" in variables:
        candidates.append(f"{variables['VIRTUAL_ENV']}/bin/python")
    for path in candidates:
        if host.real(path) == process.program:
            return posixpath.normpath(path)
    return process.program
