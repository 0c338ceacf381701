"""Plan `use` and `remove`, which have to know every environment on the machine."""

import errno
import os
from functools import cached_property

from msgspec.structs import replace

from cudafix.actions.plan import Plan, in_order
from cudafix.host.machine import host_at
from cudafix.jobs.removing import plan_removal
from cudafix.jobs.using import plan_use
from cudafix.model.errors import DENIED, NO_ANSWER, Unknown, UsageError
from cudafix.model.notes import Note
from cudafix.model.request import Request
from cudafix.model.snapshot import UNREACHABLE
from cudafix.model.wording import count, first_few
from cudafix.pipeline.inspection import inspect_machine
from cudafix.pipeline.survey import each_context
from cudafix.planning.activation import as_activated
from cudafix.probes.accounts import all_accounts
from cudafix.probes.discovery import Discovery, discover
from cudafix.probes.ownership import probe_ownership
from cudafix.projects import parse_specs
from cudafix.rules.context import CheckContext

# A mount whose server is gone either hangs, or fails at once.
_DEAD_MOUNT = (NO_ANSWER, *(os.strerror(number).lower() for number in (errno.ESTALE, errno.ENOTCONN, errno.EIO)))


def plan_job(request: Request, context: CheckContext) -> Plan:
    """Plan a request's job, and say which environments were asked whether it harms them."""
    if context.snapshot.windows:
        raise UsageError(
            f"`cudafix {request.job}` works only on Linux.",
            "On Windows, CUDA_PATH chooses the toolkit, and Settings > Apps removes one.",
        )
    specs = parse_specs(request.job_specs)
    known = _KnownEnvironments(request, context)
    try:
        if request.job == "use":
            plan = plan_use(specs[0], request, context, lambda: known.contexts)
        else:
            ownership = probe_ownership(known.host, context.snapshot.python.value)
            plan = plan_removal(specs, request, context, ownership, lambda: known.contexts)
    except Unknown as error:
        hint = "Run it as root." if error.denied else "Put that right, and try again."
        raise UsageError(f"cudafix cannot plan this safely: {error}.", hint) from None
    if request.job == "remove" and known.closed_homes and any(step.privilege == "root" for step in plan.steps):
        refusal = (
            f"cudafix may not read {first_few(known.closed_homes)}, so it cannot tell whether others need this. "
            "Run the same command as root."
        )
        return Plan(root=request.root, conflicts=(refusal,))
    if request.job == "remove" and plan.steps and known.on_dead_mounts:
        refusal = (
            f"cudafix cannot read all of {first_few(known.on_dead_mounts)}, because a mount does not answer. So it "
            "cannot tell whether something there needs this. Bring that mount back, or unmount it with `umount -l`."
        )
        return Plan(root=request.root, conflicts=(refusal,))
    notes = known.notes() if plan.steps else []
    return replace(plan, steps=in_order(plan.steps), notes=(*plan.notes, *notes))


class _KnownEnvironments:
    """Finds and inspects the machine's environments, on first use."""

    def __init__(self, request: Request, context: CheckContext) -> None:
        self._request, self._context = request, context
        self.host = host_at(request.root, request.variables)
        self._discovery: Discovery | None = None
        self._unread: list[str] = []
        self.on_dead_mounts: list[str] = []  # empty until `contexts` is asked for

    @cached_property
    def contexts(self) -> list[CheckContext]:
        """The judged environment or program and every other environment, each as if it were activated."""
        self._discovery = discover(self.host, everyone=True)  # a change through sudo concerns them all
        machine = inspect_machine(self._request, with_python=False)
        contexts = [self._context]
        dead = []
        for session, context in each_context(self._request, machine, self._discovery):
            contexts.append(context)
            if any(skip.id == UNREACHABLE for skip in context.snapshot.skipped):
                dead.append(session.found.python.prefix)
        self._unread = [*dead, *(each.path for each in self._discovery.unread)]
        dead += [each.path for each in self._discovery.unread if each.reason.endswith(_DEAD_MOUNT)]
        self.on_dead_mounts = list(dict.fromkeys(dead))
        return [as_activated(context) for context in contexts]

    @property
    def closed_homes(self) -> list[str]:
        """The other users' homes that only root could search. A home on NFS may be closed to root too."""
        if not self._discovery or not self._context.snapshot.user.uid:
            return []
        denied = {each.path for each in self._discovery.unread if each.reason == DENIED}
        people = [account for account in all_accounts(self.host) if account.is_a_persons]
        return [account.home for account in people if account.home in denied]

    def notes(self) -> list[Note]:
        """Say how far the search for users went, if there was one."""
        if not self._discovery:
            return []
        pythons = filter(None, (context.snapshot.python.value for context in self.contexts))
        number = len({python.prefix for python in pythons})
        judged = f"looked at {count(number, 'Python environment')}" if number else "found no Python environment"
        text = f"cudafix {judged}. It cannot know of other programs; --app names one."
        if self._context.snapshot.user.uid:
            text += " Only root sees all of the other users' environments and processes."
        notes = [Note(text)]
        if self._unread:
            notes.append(Note(f"It could not read {first_few(list(dict.fromkeys(self._unread)))}.", "unchecked"))
        return notes
