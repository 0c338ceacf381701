"""Run every probe, in the order that they need each other."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from compat_matrix import Matrix
from cudafix.frameworks.reading import ProbeContext
from cudafix.host.disk import LONGEST_TEXT
from cudafix.host.machine import Host, no_answer_error
from cudafix.model.errors import Unknown, UsageError
from cudafix.model.facts import known, unknown
from cudafix.model.hardware import Gpu
from cudafix.model.request import Request
from cudafix.model.snapshot import UNREACHABLE, PythonEnvironment, Skip, Snapshot, unreachable_reason
from cudafix.probes.base import Probes
from cudafix.probes.imports import probe_imports
from cudafix.probes.kernels import probe_kernels
from cudafix.probes.numpy_builds import probe_numpy_builds
from cudafix.probes.packages import python_packages
from cudafix.probes.projects import with_project
from cudafix.probes.workloads import probe_workloads

if TYPE_CHECKING:
    from cudafix.host.windows.machine import WindowsHost

# The families of faults that rest on a probe's having seen everything.
_PYTHON_FAULTS = ("framework.*", "library.*", "cudnn.*", "toolkit.*")
_HARDWARE_FAULTS = ("gpu.*", "driver.*", "container.*", "wsl.*", "repo.*")


def inspect(
    host: Host, request: Request, matrix: Matrix, stated_gpus: Sequence[Gpu] = (), *, with_python: bool = True
) -> Snapshot:
    """Read a Linux or Windows machine into a snapshot."""
    probes = _start(host, matrix)
    snapshot = probes.snapshot
    python, asked_by, program = _choose_subject(host, probes, request)
    snapshot.variables, snapshot.working_folder = probes.relevant_variables(), host.working_folder

    with _tolerating_dead_mounts(host, snapshot, *_PYTHON_FAULTS):
        if not with_python:
            snapshot.python = unknown("the machine alone is judged")
        elif python or not program:
            snapshot.python = probes.python(python, asked_by)
        else:
            snapshot.python = unknown("a program is judged")
        snapshot.packages = probes.packages(snapshot.python.value)
    with _tolerating_dead_mounts(host, snapshot, *_HARDWARE_FAULTS):
        probes.hardware(stated_gpus, request.driver)
    _probe_software(host, matrix, probes, request.caffe, program)
    if with_python and not snapshot.workloads:
        with _tolerating_dead_mounts(host, snapshot):
            snapshot.other_environments = probes.other_environments()
    _note_what_was_not_read(host, snapshot)
    return snapshot


def inspect_hardware(host: Host, request: Request, matrix: Matrix) -> Snapshot:
    """Read only the GPUs and the driver that a machine really has, whatever the request states."""
    probes = _start(host, matrix)
    snapshot = probes.snapshot
    _choose_subject(host, probes, request)  # a process's variables decide which libcuda it gets
    snapshot.variables, snapshot.working_folder = probes.relevant_variables(), host.working_folder
    with _tolerating_dead_mounts(host, snapshot, *_HARDWARE_FAULTS):
        snapshot.packages = probes.packages(None)
        probes.hardware((), "")
    return snapshot


def inspect_environment(host: Host, matrix: Matrix, machine: Snapshot, python: PythonEnvironment) -> Snapshot:
    """Read one environment of a Linux machine, whose hardware and system packages are in `machine` already."""
    probes = _probes_for(host, matrix)
    snapshot = probes.snapshot
    snapshot.variables, snapshot.working_folder = probes.relevant_variables(), host.working_folder
    snapshot.platform, snapshot.gpus, snapshot.driver = machine.platform, machine.gpus, machine.driver
    snapshot.hardware_is_stated, snapshot.skipped = machine.hardware_is_stated, list(machine.skipped)
    with _tolerating_dead_mounts(host, snapshot, *_PYTHON_FAULTS):
        snapshot.python = known(with_project(host, python), python.chosen_by)
        snapshot.packages = [*machine.packages, *python_packages(host, python)]
    _probe_software(host, matrix, probes, "", "")
    _note_what_was_not_read(host, snapshot)
    return snapshot


def _probe_software(host: Host, matrix: Matrix, probes: Probes, caffe: str, program: str) -> None:
    """Add the toolkits, the workloads and the compilers to a snapshot that has its packages and its hardware."""
    snapshot = probes.snapshot
    with _tolerating_dead_mounts(host, snapshot):
        probes.startup_settings()
    with _tolerating_dead_mounts(host, snapshot, "toolkit.*"):
        probes.toolkits()
    if snapshot.python.value:
        with _tolerating_dead_mounts(host, snapshot, *_PYTHON_FAULTS):
            environment = ProbeContext(host, matrix, snapshot.python.value, snapshot.packages)
            probe_workloads(environment, snapshot)
            snapshot.numpy_builds = probe_numpy_builds(environment, snapshot)
            probe_imports(environment, snapshot)
            if snapshot.windows:
                from cudafix.probes.windows.imports import probe_missing_imports

                probe_missing_imports(environment, snapshot)
            probe_kernels(host, snapshot)
    with _tolerating_dead_mounts(host, snapshot, "toolkit.*", "caffe.*"):
        probes.compilers()
        probes.caffe(caffe, program)
    if program:
        with _tolerating_dead_mounts(host, snapshot, *_PYTHON_FAULTS):
            snapshot.workloads += probes.program(program)


def _note_what_was_not_read(host: Host, snapshot: Snapshot) -> None:
    if host.unanswered:
        snapshot.skipped.append(Skip(UNREACHABLE, unreachable_reason(host.unanswered)))
    for path in dict.fromkeys(host.cut_short):
        snapshot.skipped.append(Skip("path.too-long", f"only the first {LONGEST_TEXT >> 20} MiB of {path} was read"))


def _start(host: Host, matrix: Matrix) -> Probes:
    """Return the probes, unless the system's own files are on a dead mount."""
    probes = _probes_for(host, matrix)
    if host.unanswered:
        raise no_answer_error(host.root.rstrip("/") + host.unanswered[0])
    return probes


def _probes_for(host: Host, matrix: Matrix) -> Probes:
    """Import only this platform's probes."""
    if host.is_windows:
        from cudafix.probes.windows import WindowsProbes

        return WindowsProbes(cast("WindowsHost", host), matrix)
    from cudafix.probes.linux import LinuxProbes

    return LinuxProbes(host, matrix)


def _choose_subject(host: Host, probes: Probes, request: Request) -> tuple[str, str, str]:
    """Return the Python to judge, what named it, and the program to judge. With --pid, become like that process."""
    if request.pid is None:
        return request.python, "--python", request.app
    with _tolerating_dead_mounts(host, probes.snapshot, *_PYTHON_FAULTS):
        running = probes.process(request.pid)
    probes.snapshot.process = running.process
    probes.adopt_variables({**running.variables, **request.variables})
    host.working_folder = running.process.working_folder
    if not running.interpreter:
        return request.python, "--python", request.app or running.process.program
    if request.python:
        return request.python, "--python", request.app
    return running.interpreter, f"process {request.pid}", request.app


@contextmanager
def _tolerating_dead_mounts(host: Host, snapshot: Snapshot, *families: str) -> Iterator[None]:
    """Go on if the probes inside meet a dead mount, and skip the families of faults that rest on them."""
    earlier = len(host.unanswered)
    try:
        yield
    except Unknown as error:
        if not error.timed_out:
            raise
        host.unanswered.append(error.path)
    except UsageError:
        if host.unanswered[earlier:]:  # what the user named is not missing, but out of reach
            raise no_answer_error(host.unanswered[earlier]) from None
        raise
    if host.unanswered[earlier:]:
        reason = unreachable_reason(host.unanswered[earlier:])
        snapshot.skipped += [Skip(family, reason) for family in families]
