"""`check --all`, for a terminal and as JSON."""

import posixpath
from collections.abc import Sequence

from cudafix.frameworks.names import PACKAGED
from cudafix.model.findings import Finding
from cudafix.model.snapshot import Skip
from cudafix.model.wording import count, first_few, listing
from cudafix.rules.stack import stack_of
from cudafix.rules.survey import Survey, Surveyed
from cudafix.ui.findings import diagnosis_data, show_findings, show_skipped, tally
from cudafix.ui.overview import show_machine
from cudafix.ui.page import Page, printable
from cudafix.ui.scope import scope_data

_NARROWEST_NAME = 24


def show_survey(page: Page, survey: Survey) -> None:
    """Show the machine, a row for each environment, the faults, and what was not judged."""
    show_machine(page, survey.machine)
    page.gap()
    if survey.environments:
        _show_table(page, survey)
    else:
        page.prose("No conda environment, venv or Jupyter kernel was judged.")
    # A remark on the machine that is a fault for some environment is shown only there.
    worse = {finding.key for row in survey.environments for finding in row.diagnosis.findings}
    shared = [finding for finding in survey.shared.findings if finding.severity != "info" or finding.key not in worse]
    if shared:
        page.gap()
        page.prose("On the machine itself:", style="strong")
        show_findings(page, shared)
    _show_faults(page, survey.environments)
    _show_gaps(page, survey)
    if survey.stated_driver:
        _show_driver_change(page, survey)


def name_of(row: Surveyed) -> str:
    """Return what tells a row from the others: its folder, or its kernel's, or its interpreter and user."""
    if row.is_kernel:
        return posixpath.dirname(row.kernels[0])
    if row.python.kind == "system" and row.user:
        return f"{row.python.interpreter} ({row.user})"
    return row.python.interpreter if row.python.kind == "system" else row.python.prefix


def has_gaps(row: Surveyed) -> bool:
    return bool(row.diagnosis.skipped) or any(each.not_by or not each.by for each in row.judged)


def _show_table(page: Page, survey: Survey) -> None:
    """Show the table. A name that is too long for its column takes a line of its own, so that it can be copied."""
    verdicts = [_verdict(survey, row) for row in survey.environments]
    table = [["Environment", "User", "GPU packages", "Result"]]
    for row, (_, result) in zip(survey.environments, verdicts, strict=True):
        table.append([page.with_tilde(name_of(row)), row.user, _packages(row), result])
    if not survey.is_of_everyone or not any(row.user for row in survey.environments):
        for cells in table:
            del cells[1]
    table = [[printable(cell) for cell in cells] for cells in table]
    widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
    widths[0] = min(widths[0], max(page.width - sum(widths[1:]), _NARROWEST_NAME))
    for number, (name, *cells) in enumerate(table):
        kind = verdicts[number - 1][0] if number else ""
        lead = page.mark(kind) if kind else " "
        if len(name) + 2 > widths[0]:
            page.marked(lead, kind, name)
            lead, name = " ", ""
        line = "".join(cell.ljust(width) for cell, width in zip((name, *cells), widths, strict=True))
        page.marked(lead, kind, line.rstrip(), style="" if number else "strong")


def _verdict(survey: Survey, row: Surveyed) -> tuple[str, str]:
    """Return a row's mark and its words. A tick needs packages that were judged in full, on a sound machine."""
    if row.driver_change == "breaks":
        return "error", "would break" if survey.present_driver else "would fail"
    if row.driver_change == "still-fails":
        return "error", "fails already"
    found = tally(row.diagnosis)
    if found:
        return "error" if row.diagnosis.count("error") else "warning", found
    if not row.judged:
        return "", "nothing to judge"
    if survey.shared.count("error"):
        return "", "see the machine"
    if has_gaps(row) or row.driver_change == "unknown":
        return "", "judged in part"
    return "good", "no fault"


def _packages(row: Surveyed) -> str:
    frameworks = [name for name in row.stack if name in PACKAGED]
    if frameworks:
        first = f"{frameworks[0]} {row.stack[frameworks[0]]}"
    elif row.judged:
        first = f"{row.judged[0].name} {row.judged[0].version}".strip()
    else:
        return "none"
    return f"{first}, +{len(row.judged) - 1}" if len(row.judged) > 1 else first


def _show_faults(page: Page, rows: Sequence[Surveyed]) -> None:
    """Show each fault once, under the first environment that has it, and name the others."""
    holders: dict[tuple[str, str, str], list[Surveyed]] = {}
    for row in rows:
        for kind in dict.fromkeys(map(_kind_of, row.diagnosis.findings)):
            holders.setdefault(kind, []).append(row)
    for row in rows:
        groups: dict[tuple[str, ...], list[Finding]] = {}
        for finding in row.diagnosis.findings:
            alike = holders[_kind_of(finding)]
            if alike[0] is row and finding.severity != "info":
                groups.setdefault(tuple(map(name_of, alike)), []).append(finding)
        if groups:
            page.gap()
            page.prose(f"In {name_of(row)}:", style="strong")
        for (_, *others), findings in groups.items():
            show_findings(page, findings)
            if others:
                page.prose(f"Also in {listing(others)}.", 2)


def _kind_of(finding: Finding) -> tuple[str, str, str]:
    return finding.id, finding.severity, finding.summary


def _show_gaps(page: Page, survey: Survey) -> None:
    show_skipped(page, survey.shared.skipped)
    names: dict[tuple[Skip, ...], list[str]] = {}
    for row in filter(has_gaps, survey.environments):
        names.setdefault((*row.diagnosis.skipped, *_unjudged(row)), []).append(name_of(row))
    for skipped, alike in names.items():
        page.gap()
        page.prose(f"Judged in part: {first_few(alike)}.")
        show_skipped(page, skipped, apart=False)
    if survey.unread:
        page.gap()
        page.prose("Not read, and so not judged:", style="strong")
        for path, reason in survey.unread:
            page.prose(f"{path}: {reason}.", 2, lead="-")
    if not survey.is_of_everyone and not survey.machine.snapshot.windows:
        page.gap()
        page.prose("Other users' homes were not searched. Run as root, cudafix searches those too.", style="faint")


def _unjudged(row: Surveyed) -> list[Skip]:
    skips = [Skip(each.title, "judged by version alone") for each in row.judged if not each.by]
    for aspect in dict.fromkeys(aspect for each in row.judged for aspect in each.not_by):
        titles = [each.title for each in row.judged if aspect in each.not_by]
        skips.append(Skip(f"the {aspect} of {first_few(titles)}", "an undefined one would go unnoticed"))
    return skips


def _show_driver_change(page: Page, survey: Survey) -> None:
    change = f"Driver {survey.stated_driver}"
    if survey.stated_driver == "none":
        change = "Having no driver"
    elif survey.present_driver:
        change += f", in place of {survey.present_driver},"
    verb = "break" if survey.present_driver else "fail"
    page.gap()
    if not any(row.driver_change == "breaks" for row in survey.environments):
        page.prose(f"{change} would {verb} none of those that could be judged.", style="strong")
    for effect, opening in (
        ("breaks", f"{change} would {verb}"),
        ("still-fails", "It would not mend"),
        ("mends", "It would mend"),
        ("unknown", "cudafix cannot tell for"),
    ):
        rows = [row for row in survey.environments if row.driver_change == effect]
        if rows:
            page.prose(f"{opening} {count(len(rows), 'environment')}:", style="strong")
        for row in rows:
            whose = f" ({row.user})" if row.user and survey.is_of_everyone and row.python.kind != "system" else ""
            page.prose(name_of(row) + whose, 2, lead="-")


def survey_data(survey: Survey) -> dict[str, object]:
    """Return the keys of a plain check, which then cover everything, and the environments one by one."""
    return {
        **diagnosis_data(survey.whole()),
        "stack": stack_of(survey.machine),
        "gpus": survey.machine.snapshot.gpus.value,
        "environment": None,
        "other_environments": [],
        "machine": diagnosis_data(survey.shared),
        "environments": [_row_data(row) for row in survey.environments],
        "unread": [{"path": path, "reason": reason} for path, reason in survey.unread],
        "all_users": survey.is_of_everyone,
    }


def _row_data(row: Surveyed) -> dict[str, object]:
    return {
        "python": row.python.interpreter,
        "prefix": row.python.prefix,
        "kind": row.python.kind,
        "user": row.user or None,
        "kernels": row.kernels,
        "variables": row.variables,
        "stack": row.stack,
        **scope_data(row.judged),
        **diagnosis_data(row.diagnosis),
        "driver_change": row.driver_change,
    }
