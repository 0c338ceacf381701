"""What the commands that change something share: plan, show, simulate, ask, execute, check again."""

import os
import signal
import sys
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from cudafix.actions.plan import Plan
from cudafix.cli import console
from cudafix.cli.next_command import NO_SUDO, next_command
from cudafix.cli.own_environment import own_environment_advice, with_own_environment
from cudafix.cli.plan import show_planned
from cudafix.cli.progress import StepList
from cudafix.cli.recovering import can_ask_root, recover_own_runs, recover_roots_run, why_blocked
from cudafix.cli.reporting import Result, report
from cudafix.execution.preflight import Preflight, preflight
from cudafix.execution.running import (
    Outcome,
    close_unfinished,
    executing,
    is_resumed_by,
    unfinished_run,
    unreplaced,
    widened,
)
from cudafix.execution.store import Run
from cudafix.model.errors import UsageError
from cudafix.model.findings import Diagnosis
from cudafix.model.request import Request
from cudafix.model.unfinished import UnfinishedRun
from cudafix.pipeline.inspection import inspect_machine
from cudafix.pipeline.planning import Planned, inspect_and_plan, make_plan, plan_what_is_left
from cudafix.pipeline.stated import require_true_hardware
from cudafix.planning.activation import activation_command, as_activated
from cudafix.planning.saved import SavedPlan, require_unchanged
from cudafix.planning.stacks import new_environment_of
from cudafix.rules.engine import diagnose
from cudafix.rules.scope import judged_workloads
from cudafix.ui.plans import describe_steps, plan_data, show_plan, show_stack


class Consent(NamedTuple):
    dry_run: bool
    yes: bool
    use_sudo: bool
    json: bool


def plan_and_execute(command: str, request: Request, consent: Consent, saved: SavedPlan | None = None) -> NoReturn:
    """Plan for the request, and unless this is a dry run, ask, execute, report and exit."""
    console.speak_of(request)  # a saved plan brings its own
    require_true_hardware(request)
    if not consent.dry_run and not request.from_file:
        recover_own_runs(request.root, yes=consent.yes)
    unfinished = unfinished_run(request)
    planned = inspect_and_plan(widened(request, unfinished))
    if not consent.dry_run and _half_done_run(planned):
        planned = _plan_after_recovery(command, widened(request, unfinished), planned, consent)
    plan = with_own_environment(planned.plan, request, planned.context)
    again = command if consent.use_sudo else command + NO_SUDO
    _warn_of_unreplaced(unfinished, plan)
    if saved:
        require_unchanged(saved, plan, resuming=unfinished is not None)
    if consent.dry_run or plan.conflicts:
        _show_only(plan, request, again, json=consent.json)
    _require_offline_folder(request, plan)

    steps = StepList(len(plan.automatic))
    checked = preflight(plan, steps, own_environment_advice(request, planned.context))
    steps.clear()
    if checked.plan.automatic:
        _ask(checked, request, consent)
        resumed = unfinished if unfinished and is_resumed_by(unfinished, plan) else None
        outcome, result = _execute(command, request, checked, resumed, consent, steps)
    else:
        outcome, result = _nothing_to_execute(request, planned, checked.failure, unfinished)
    steps.clear()
    _report_and_exit(again, request, result, outcome, steps.done, consent)


def _warn_of_unreplaced(unfinished: Run | None, plan: Plan) -> None:
    warning = unreplaced(unfinished, plan) if unfinished else ""
    if warning:
        console.tell(warning, "warning")


def _nothing_to_execute(
    request: Request, planned: Planned, failure: str, unfinished: Run | None
) -> tuple[Outcome, Result]:
    """Judge the machine as it is, and close an unfinished run unless a failure held its steps back."""
    outcome = Outcome("", failure)
    result = _check_again(request, planned, outcome)
    if unfinished and not failure:
        close_unfinished(unfinished, "waiting" if result.status == console.WAITING else "done")
    return outcome, result


def _report_and_exit(
    command: str, request: Request, result: Result, outcome: Outcome, done: list[str], consent: Consent
) -> NoReturn:
    report(command, request, result, outcome, done, json=consent.json)
    if done and result.status == console.OK and not (result.left.steps or consent.json or request.job):
        console.leave(_offer_verification(request, result, consent))
    console.leave(result.status)


def _show_only(plan: Plan, request: Request, to_go_ahead: str, *, json: bool) -> NoReturn:
    if json:
        console.show_json(plan_data(plan))
    else:
        show_planned(plan, request, to_go_ahead)
    console.leave(console.FAILED if plan.conflicts else console.OK)


def _require_offline_folder(request: Request, plan: Plan) -> None:
    """Refuse an --offline that is no folder. In an environment yet to be made, no simulation would notice it."""
    if request.offline and request.root == "/" and new_environment_of(plan) and not os.path.isdir(request.offline):
        hint = "Add --dry-run for the commands that fill it."
        raise UsageError(f"--offline {request.offline} is not a folder.", hint)


def _execute(
    command: str, request: Request, checked: Preflight, resumed: Run | None, consent: Consent, steps: StepList
) -> tuple[Outcome, Result]:
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a dropped connection must not stop a run halfway
    with executing(checked.plan, request, command.partition(" ")[0], resumed, consent.use_sudo, steps) as outcome:
        outcome.failure = outcome.failure or checked.failure
        result = _check_again(request, plan_what_is_left(request, checked.plan), outcome)
        outcome.status = "waiting" if result.status == console.WAITING or outcome.for_administrator else "done"
    return outcome, result


def _plan_after_recovery(command: str, request: Request, planned: Planned, consent: Consent) -> Planned:
    """Have root roll back what its run left half changed, and plan again. Exit if the environment stays so."""
    half_done = _half_done_run(planned)
    if half_done and consent.use_sudo and can_ask_root(half_done, request.root):
        recover_roots_run(half_done, request.root, yes=consent.yes)
        planned = inspect_and_plan(request)
        half_done = _half_done_run(planned)
    if half_done:
        outcome = Outcome("", why_blocked(half_done, request.root))
        result = _check_again(request, planned, outcome)._replace(status=console.FAILED)
        report(command, request, result, outcome, [], json=consent.json)
        console.leave(console.FAILED)
    return planned


def _half_done_run(planned: Planned) -> UnfinishedRun | None:
    """Return the run that has left the judged environment half changed, if there is one."""
    runs = planned.context.snapshot.unfinished_runs if planned.context else []
    return next((run for run in runs if run.environment), None)


def _offer_verification(request: Request, result: Result, consent: Consent) -> int:
    """Offer to run `verify`, or else suggest it, and return the exit status.

    --yes agrees to the plan, not to running the user's frameworks; nor can this process activate an environment.
    """
    from cudafix.cli.verify import run_verification, why_not_verifiable

    is_for_cpu = "caffe" in result.left.stack and "cuda" not in result.left.stack
    if is_for_cpu or why_not_verifiable(request):
        return console.OK
    can_run = not (consent.yes or result.activation or request.pid)  # that process may be another user's
    if can_run and _agrees("Prove now that the GPU computes?"):
        # A GPU that is merely busy does not undo the run's success.
        return console.FAILED if run_verification(request) == console.FAILED else console.OK
    page = console.new_page()
    about = Request(
        python="" if result.activation else request.python,
        pid=request.pid,
        caffe=request.caffe,
        variables=request.variables,
    )
    console.suggest(page, "To prove that the GPU computes:", next_command("verify", about))
    print()
    console.show(page)
    return console.OK


def _agrees(question: str) -> bool:
    try:
        console.confirm(question, yes=False)
    except UsageError:
        return False
    return True


def _ask(checked: Preflight, request: Request, consent: Consent) -> None:
    """Show the plan with its previews, and ask for the user's consent."""
    plan = checked.plan
    stream = sys.stderr if consent.json else sys.stdout
    page = console.new_page(stream, root=request.root)
    if request.is_for_stack:
        show_stack(page, plan)
    show_plan(page, plan, checked.previews)
    page.gap()
    page.prose(describe_steps(plan, page.root_name))
    console.show(page, stream)
    if checked.failure:
        console.tell_failure(checked.failure)
    what = "this change" if len(plan.automatic) == 1 else f"these {len(plan.automatic)} changes"
    is_exact = all(step.action.undo == "exact" for step in plan.automatic)
    restored = "everything" if is_exact else "the former versions"
    console.confirm(f"Make {what}? Undo restores {restored}.", consent.yes)
    print(file=sys.stderr)


def _check_again(request: Request, planned: Planned, outcome: Outcome) -> Result:
    """Diagnose the machine after a run, with an installed stack's environment as if it were activated."""
    context = planned.context or inspect_machine(request)
    left = planned.plan
    activation = ""
    if request.is_for_stack:
        python = context.snapshot.python.value
        activated = as_activated(context)
        needs_activation = activated is not context or planned.request.python != request.python
        if python and python.kind != "system" and needs_activation:
            activation = activation_command(python, on_windows=bool(context.snapshot.windows))
        context = activated
        if not left.steps:  # the stack is there; what else is wrong, such as a driver that waits for a reboot?
            repair = make_plan(replace(planned.request, specs=(), requirement_files=()), context)
            if repair.steps and not repair.automatic:
                left = repair
    elif request.job == "use" and not request.for_system and context.snapshot.python.value:
        activated = as_activated(context)
        if activated is not context:
            activation = activation_command(context.snapshot.python.value, on_windows=False)
        context = activated
    diagnosis = diagnose(context, request.selection)
    if request.job:
        status = _status_after_job(outcome, left)
    else:
        status = _status_after(outcome, diagnosis, left, is_for_stack=request.is_for_stack)
    judged = judged_workloads(context, request.selection)
    return Result(diagnosis, left, status, context.snapshot.python.value, judged, activation)


def _status_after_job(outcome: Outcome, left: Plan) -> int:
    """`use` and `remove` answer for their own steps, not for the machine's other faults."""
    if outcome.failure or left.conflicts or (left.automatic and not outcome.for_administrator):
        return console.FAILED
    return console.WAITING if left.steps else console.OK


def _status_after(outcome: Outcome, diagnosis: Diagnosis, left: Plan, *, is_for_stack: bool) -> int:
    if outcome.failure:
        return console.FAILED
    errors = {finding.id for finding in diagnosis.findings if finding.severity == "error"}
    if _waits_on_a_person(outcome, diagnosis, left, errors):
        return console.WAITING
    if errors or (is_for_stack and left.automatic):
        return console.FAILED
    return console.OK


def _waits_on_a_person(outcome: Outcome, diagnosis: Diagnosis, left: Plan, errors: set[str]) -> bool:
    """Return whether a step that is left to a person serves the request or an error, not just a warning."""
    milder = {finding.id for finding in diagnosis.findings} - errors
    manual = [step for step in left.steps if step.manual]
    for step in (*manual, *outcome.for_administrator):
        # A step that is for no finding of its own serves the request, or a fault that mending another uncovers.
        if not step.fixes or (errors and not set(step.fixes) <= milder):
            return True
    return False
