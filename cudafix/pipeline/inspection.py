"""Turn a request into the CheckContext of this machine, a mounted one or a snapshot."""

import os

from msgspec.structs import replace

import compat_matrix
from cudafix.faults import require_known_faults
from cudafix.host.machine import Host, host_at, no_answer_error, require_answer
from cudafix.loader.files import Files
from cudafix.model.errors import UsageError
from cudafix.model.hardware import Gpu
from cudafix.model.request import Request
from cudafix.model.snapshot import UNREACHABLE, Skip, unreachable_reason
from cudafix.probes.inspection import inspect, inspect_hardware
from cudafix.probes.programs import locate_binary
from cudafix.probes.unfinished import probe_unfinished_runs
from cudafix.rules.context import CheckContext


def matrix_for(request: Request) -> compat_matrix.Matrix:
    """Load the matrix, with the overlays from CUDAFIX_MATRIX and from the request."""
    from_variable = filter(None, os.environ.get("CUDAFIX_MATRIX", "").split(os.pathsep))
    overlays = [*from_variable, *request.overlays]
    for path in overlays:
        require_answer(path)
    return compat_matrix.load(overlays)


def inspect_machine(request: Request, *, with_python: bool = True) -> CheckContext:
    require_known_faults(request.selection)
    matrix = matrix_for(request)
    if request.from_file:
        from cudafix.snapshots.replay import as_requested, replayed
        from cudafix.snapshots.saved import read_snapshot

        saved = read_snapshot(request.from_file)
        return replayed(as_requested(saved.snapshot, request, stated_gpus(request, matrix)), matrix)
    host = _host_of(request)
    snapshot = inspect(host, request, matrix, stated_gpus(request, matrix), with_python=with_python)
    earlier = len(host.unanswered)
    snapshot.unfinished_runs = probe_unfinished_runs(host, snapshot.python.value)
    if host.unanswered[earlier:]:
        snapshot.skipped.append(Skip(UNREACHABLE, unreachable_reason(host.unanswered[earlier:])))
    return CheckContext(snapshot, matrix, Files(snapshot.files, host.disk))


def inspect_true_hardware(request: Request) -> CheckContext:
    """Inspect only the GPUs and the driver, without regard to --gpu and --driver."""
    if request.from_file:
        return inspect_machine(replace(request, gpus=(), driver=""))
    matrix, host = matrix_for(request), _host_of(request)
    snapshot = inspect_hardware(host, request, matrix)
    return CheckContext(snapshot, matrix, Files(snapshot.files, host.disk))


def _host_of(request: Request) -> Host:
    host = host_at(request.root, request.variables)
    if not host.is_windows and not any(host.exists(folder) for folder in ("/etc", "/usr", "/lib")):
        if host.unanswered:
            raise no_answer_error(host.root)
        raise UsageError(
            f"{request.root} does not hold a Linux system.", "Mount it there first, or give --root its top folder."
        )
    return host


def find_binary(request: Request, context: CheckContext, asked: str) -> str:
    """Return the path of a program or library that the user named, on the inspected machine."""
    if request.from_file:
        from cudafix.snapshots.replay import recorded_binary

        return recorded_binary(context, asked)
    if context.snapshot.windows:
        from cudafix.host.windows.machine import this_windows
        from cudafix.probes.windows import programs

        return programs.locate_binary(this_windows(request.variables), asked)
    return locate_binary(host_at(request.root, request.variables), asked)[0]


def stated_gpus(request: Request, matrix: compat_matrix.Matrix) -> list[Gpu]:
    """Return the GPUs that --gpu names."""
    if not request.gpus:
        return []
    from cudafix.solver.target import resolve_gpu

    models = (resolve_gpu(matrix, name) for name in request.gpus)
    return [Gpu(name=model.name, pci_id=model.pci_id, sm=model.sm) for model in models]
