"""Judge every environment of a machine. Its hardware, its driver and its toolkits are judged once."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from cudafix.host.machine import host_at
from cudafix.loader.files import Files
from cudafix.model.errors import Unknown, UsageError
from cudafix.model.files import FileRecord
from cudafix.model.findings import Diagnosis
from cudafix.model.request import Request
from cudafix.pipeline.inspection import inspect_machine
from cudafix.pipeline.sessions import Session, sessions_of
from cudafix.probes.discovery import Discovery, discover
from cudafix.probes.inspection import inspect_environment
from cudafix.probes.searching import Unread
from cudafix.probes.unfinished import probe_unfinished_runs
from cudafix.probes.variables import is_relevant
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_version
from cudafix.rules.engine import diagnose
from cudafix.rules.scope import judged_workloads
from cudafix.rules.stack import stack_of
from cudafix.rules.survey import Survey, Surveyed, effect_of, own_part, with_doubts


def survey(request: Request) -> Survey:
    """Judge the machine, and then each environment. With --driver, judge them for the present driver too."""
    machine = inspect_machine(request, with_python=False)
    present = None
    if request.driver:
        present = inspect_machine(msgspec.structs.replace(request, driver=""), with_python=False)
        machine.snapshot.gpus = present.snapshot.gpus  # some are known only through the driver that runs
    shared = diagnose(machine, request.selection)
    dropped = [finding for finding in shared.findings if finding.id == "driver.gpu-unsupported"]

    discovery = discover(host_at(request.root, request.variables))
    result = Survey(machine, shared, is_of_everyone=discovery.is_of_everyone, stated_driver=request.driver)
    if present:
        result.present_driver = driver_version(present).value or ""
    for session, context in each_context(request, machine, discovery):
        if session.found.python.kind == "system" and not session.found.kernels and not context.snapshot.workloads:
            continue
        diagnosis = _diagnosis_of(request, session, context)
        row = _row(request, session, context, own_part(diagnosis, shared))
        if present:
            row.driver_change = "unknown"
            with suppress(Unknown, UsageError):
                before = _diagnosis_of(request, session, _context_of(request, present, session))
                row.driver_change = effect_of(context, request.selection, before, diagnosis, dropped)
        result.environments.append(row)
    result.unread = [(each.path, each.reason) for each in discovery.unread]
    return result


def each_context(
    request: Request, machine: CheckContext, discovery: Discovery
) -> Iterator[tuple[Session, CheckContext]]:
    """Yield each environment, ready to be judged. One that cannot be read is added to `discovery.unread`."""
    for found in discovery.environments:
        for session in sessions_of(host_at(request.root), found, request.variables):
            try:
                yield session, _context_of(request, machine, session)
            except (Unknown, UsageError) as error:
                discovery.unread.append(Unread(found.python.prefix, str(error).rstrip(".")))


def _context_of(request: Request, machine: CheckContext, session: Session) -> CheckContext:
    python = session.found.python
    if machine.snapshot.windows:  # its probes share no work
        return inspect_machine(msgspec.structs.replace(request, python=python.interpreter))
    host = host_at(request.root)
    host.variables = session.variables
    snapshot = inspect_environment(host, machine.matrix, machine.snapshot, python)
    snapshot.unfinished_runs = probe_unfinished_runs(host, python)
    _copy_answers(machine.snapshot.files, snapshot.files)
    return CheckContext(snapshot, machine.matrix, Files(snapshot.files, host.disk))


def _copy_answers(source: FileRecord, target: FileRecord) -> None:
    """Spare an environment's check from reading the system's libraries again."""
    target.entries.update(source.entries)
    target.listings.update(source.listings)
    target.elves.update(source.elves)
    target.caches.update(source.caches)
    target.digests.update(source.digests)


def _diagnosis_of(request: Request, session: Session, context: CheckContext) -> Diagnosis:
    diagnosis = diagnose(context, request.selection)
    return with_doubts(diagnosis, session.doubts) if context.snapshot.workloads else diagnosis


def _row(request: Request, session: Session, context: CheckContext, diagnosis: Diagnosis) -> Surveyed:
    found = session.found
    usual = host_at(request.root, request.variables).variables
    differing = {
        name: value for name, value in session.variables.items() if is_relevant(name) and value != usual.get(name, "")
    }
    if "PATH" not in found.kernel_variables:
        differing.pop("PATH", None)
    return Surveyed(
        python=found.python,
        user=found.user,
        kernels=found.kernels,
        is_kernel=session.is_kernel,
        variables=differing,
        stack=stack_of(context),
        judged=judged_workloads(context, request.selection),
        diagnosis=diagnosis,
    )
