"""The answer to `cudafix why`."""

import ntpath
import posixpath
from collections.abc import Sequence
from itertools import groupby

from cudafix.model.wording import capitalised, first_few, listing
from cudafix.rules.libraries.loader import Resolution
from cudafix.ui.page import Page

_PLACES = {"": "Elsewhere", "default folder": "The loader's own folders", "path": "By its path"}


def show_answers(page: Page, answers: Sequence[Resolution]) -> None:
    """Show, for each workload, the copy that it loads and every place where the loader looked."""
    for answer in answers:
        page.gap()
        if answer.is_symbol:
            _show_symbol(page, answer)
        else:
            _show_outcome(page, answer)
            _show_search(page, answer)


def _show_symbol(page: Page, answer: Resolution) -> None:
    """Show the file that defines a symbol, and how far each scope was searched."""
    kind = "good" if answer.resolved else "error"
    verb = "finds" if answer.resolved else "cannot find"
    page.heading(page.mark(kind), kind, f"{capitalised(answer.asker)} {verb} {answer.library}", answer.version, 2)
    for line in filter(None, (*answer.remarks, f"Used by {answer.needed_by}.", answer.fault)):
        page.prose(line, 2)
    for via, group in groupby(answer.candidates, key=lambda candidate: candidate.via):
        candidates = list(group)
        without = [posixpath.basename(each.path) for each in candidates if not each.exists]
        page.prose(f"The {via}:" + (f" not in {first_few(without)}" if without else ""), 2, style="faint")
        for candidate in candidates:
            if candidate.exists:
                page.prose(candidate.path, 4)
                page.prose(candidate.verdict, 6, style="good" if candidate.state == "taken" else "")


def _show_outcome(page: Page, answer: Resolution) -> None:
    if answer.resolved:
        kind = "warning" if answer.fault else "good"
        verb = "loads" if answer.needed_by else "would get"
    else:
        kind = "error"
        verb = "cannot load" if answer.needed_by else "would not find"
    page.heading(page.mark(kind), kind, f"{capitalised(answer.asker)} {verb} {answer.library}", answer.version, 2)
    if answer.resolved:
        page.prose(answer.resolved, 2)
    if not answer.needed_by:
        page.prose("As far as cudafix can see, it never asks for that name.", 2)
    elif answer.via == "path":
        page.prose("It opens that file by its path, so there is no search.", 2)
    elif answer.needed_by != answer.asker:
        _, name = _split(answer, answer.needed_by)
        page.prose(f"Asked for by {name}.", 2)
    for remark in answer.remarks:
        page.prose(remark, 2)
    if answer.fault:
        page.prose(answer.fault, 2)


def _show_search(page: Page, answer: Resolution) -> None:
    """Show each stage of the loader's search: the folders without the library, and what became of each copy."""
    for via, group in groupby(answer.candidates, key=lambda candidate: candidate.via):
        if via == "path" and answer.resolved:
            continue
        candidates = list(group)
        folders_without = [_split(answer, each.path)[0] for each in candidates if not each.exists]
        title = f"{_PLACES.get(via, via)}:"
        if len(folders_without) > 1 and via != "LD_LIBRARY_PATH":
            title += f" not in any of {len(folders_without)} folders"
        elif folders_without:
            title += f" not in {listing(folders_without)}"
        page.prose(title, 2, style="faint")
        for candidate in candidates:
            if candidate.exists:
                page.prose(candidate.path, 4)
                page.prose(candidate.verdict, 6, style="good" if candidate.state == "taken" else "")


def _split(answer: Resolution, path: str) -> tuple[str, str]:
    """Return a path's folder and name, by the rules of the system that the library is for."""
    if answer.library.lower().endswith((".dll", ".pyd")):
        return ntpath.split(path)
    return posixpath.split(path)


def answers_data(answers: Sequence[Resolution]) -> dict[str, object]:
    """Return every answer under "answers", and at the top the first that fails, or else the first."""
    failed = [answer for answer in answers if answer.resolved is None]
    foremost = (failed or answers)[0]
    return {**_answer_data(foremost), "answers": [_answer_data(answer) for answer in answers]}


def _answer_data(answer: Resolution) -> dict[str, object]:
    return {
        "library": answer.library,
        "for": answer.asker,
        "needed_by": answer.needed_by or None,
        "resolved": answer.resolved,
        "via": answer.via,
        "version": answer.version or None,
        "candidates": [
            {"path": each.path, "via": each.via or None, "verdict": each.verdict} for each in answer.candidates
        ],
    }
