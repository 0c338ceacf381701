"""`cudafix check --all`: check every environment."""

from typing import NoReturn

from msgspec.structs import replace

from cudafix.cli import console
from cudafix.cli.next_command import next_command
from cudafix.model.errors import UsageError
from cudafix.model.request import Request
from cudafix.model.wording import count
from cudafix.pipeline.survey import survey
from cudafix.rules.survey import Survey, Surveyed
from cudafix.ui.findings import tally
from cudafix.ui.page import Page
from cudafix.ui.survey import has_gaps, show_survey, survey_data


def check_all(request: Request, form: str, *, strict: bool) -> NoReturn:
    _refuse_one_subject(request, form)
    result = survey(request)
    if form == "json":
        console.show_json(survey_data(result))
    else:
        page = console.page_about(request)
        show_survey(page, result)
        _show_verdict(page, request, result)
        console.show(page)
    if (strict and result.unread) or _fails_with_that_driver(result):
        console.leave(console.FAILED)
    console.leave(console.status_of(result.whole(), strict=strict))


def _fails_with_that_driver(result: Survey) -> bool:
    return any(row.driver_change in ("breaks", "still-fails") for row in result.environments)


def _refuse_one_subject(request: Request, form: str) -> None:
    given = {
        "--python": request.python,
        "--pid": request.pid is not None,
        "--app": request.app,
        "--caffe": request.caffe,
        "--from": request.from_file,
        "--format markdown": form == "markdown",
    }
    for option, is_given in given.items():
        if is_given:
            raise UsageError(f"--all judges every environment, and {option} is about one.", "Leave one of them out.")


def _show_verdict(page: Page, request: Request, result: Survey) -> None:
    dropped = [each.subject for each in result.shared.findings if each.id == "driver.gpu-unsupported"]
    if request.driver and dropped:
        console.suggest(page, "To see which drivers support that GPU:", f'cudafix matrix "{dropped[0]}"')
        return
    rows = result.environments
    faulty = [row for row in rows if tally(row.diagnosis)]
    unread = f" {count(len(result.unread), 'place')} could not be read." if result.unread else ""
    if faulty or tally(result.shared):
        parts = [f"On the machine: {tally(result.shared)}."] if tally(result.shared) else []
        if faulty:
            parts.append(f"Faults in {len(faulty)} of {count(len(rows), 'environment')}.")
        if faulty and not result.shared.count("error"):
            request = _about(request, max(faulty, key=lambda row: bool(row.diagnosis.count("error"))))
        sentence = f"{' '.join(parts)}{unread} Nothing has been changed. To see the first fix:"
        # `repair` refuses hardware that the machine does not have.
        command = "plan" if request.driver or request.gpus else "repair --dry-run"
        console.suggest(page, sentence, next_command(command, request))
        return
    if _fails_with_that_driver(result):
        present = next_command("check --all", replace(request, driver=""))
        console.suggest(page, "Nothing has been changed. To judge them as the machine is now:", present)
        return
    is_partial = bool(result.unread) or any(has_gaps(row) or row.driver_change == "unknown" for row in rows)
    scope = request.selection.scope(has_gaps=is_partial or bool(result.shared.skipped))
    sentence = f"No fault found{scope}: {count(len(rows), 'environment')} read."
    page.gap()
    if is_partial or not any(row.judged for row in rows):
        page.prose(sentence + unread)
    else:
        page.good(sentence)


def _about(request: Request, row: Surveyed) -> Request:
    """Return the request that judges one environment as the survey did."""
    python = row.python.interpreter if row.python.kind == "system" else row.python.prefix
    return replace(request, python=python, variables=request.variables | row.variables)
