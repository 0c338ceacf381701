"""What a verdict rests on, for a terminal and as JSON."""

from collections.abc import Sequence

from cudafix.model.findings import Diagnosis, Selection
from cudafix.model.wording import listing
from cudafix.rules.scope import Judged
from cudafix.ui.findings import show_skipped
from cudafix.ui.page import Page

_MOST_NAMED = 4


def show_scope(page: Page, judged: Sequence[Judged], diagnosis: Diagnosis, prefix: str) -> None:
    """Show which packages were judged and by what, then the skipped checks. `prefix` is the environment's, or ""."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for each in judged:
        groups.setdefault(each.by, []).append(each.title)
    unjudged = groups.pop((), [])
    where = f" in {prefix}" if prefix else ""

    page.gap()
    if groups:
        page.prose(f"Judged{where}:", style="faint")
    for aspects, titles in groups.items():
        page.prose(f"{_some_of(titles)}, by {listing(aspects)}", 2, lead="-", style="faint")
    if unjudged:
        page.prose(f"Judged by version alone: {_some_of(unjudged)}.", style="faint")
    for aspect in dict.fromkeys(aspect for each in judged for aspect in each.not_by):
        titles = [each.title for each in judged if aspect in each.not_by]
        page.prose(f"Skipped the {aspect} of {_some_of(titles)}: an undefined one would go unnoticed.", style="faint")
    if not judged:
        page.prose(f"No GPU package or program was judged{where}.", style="faint")
    show_skipped(page, diagnosis.skipped)


def qualifier(judged: Sequence[Judged], diagnosis: Diagnosis, selection: Selection) -> str:
    """Return the words after "no fault" that keep it from covering what was not judged."""
    return selection.scope(has_gaps=bool(diagnosis.skipped) or any(each.not_by or not each.by for each in judged))


def scope_data(judged: Sequence[Judged]) -> dict[str, object]:
    rows = [
        {"name": each.name, "version": each.version or None, "by": each.by, "not_by": each.not_by} for each in judged
    ]
    return {"judged": rows}


def _some_of(titles: list[str]) -> str:
    if len(titles) <= _MOST_NAMED:
        return listing(titles)
    return listing([*titles[: _MOST_NAMED - 1], f"{len(titles) - _MOST_NAMED + 1} more"])
