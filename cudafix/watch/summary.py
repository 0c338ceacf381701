"""Render the final report of a watch as text or JSON."""

from cudafix.model.wording import count, listing
from cudafix.ui.page import Page
from cudafix.watch.explanations import Verdict
from cudafix.watch.session import Report
from cudafix.watch.units import duration


def introduction(report: Report) -> str:
    """Return the sentences that say what was watched, for how long, and how it ended."""
    cards = listing(card.name for card in report.cards)
    where = ""
    if len(report.cards) > 1:
        where = f" on {len(report.cards)} GPUs, {cards}"
    elif cards:
        where = f" on {cards}"
    text = f"Watched {report.title} for {duration(report.seconds)}{where}: {count(report.samples, 'sample')}."
    if report.killed_by:
        text += f" It was killed by {report.killed_by}."
    elif report.status:
        text += f" It ended with status {report.status}."
    if report.killed_by == "SIGKILL" and all(verdict.id != "memory.nearly-full" for verdict in report.verdicts):
        text += " If nobody did that, memory ran out: look in `dmesg`."
    return text


def headline(verdict: Verdict, report: Report) -> str:
    """Return a verdict's summary. On a machine with several GPUs, it names those that it applies to."""
    if len(report.cards) < 2 or not verdict.gpus:
        return verdict.summary
    noun = "GPUs" if len(verdict.gpus) > 1 else "GPU"
    return f"{verdict.summary} ({noun} {listing(map(str, verdict.gpus))})"


def show_report(page: Page, report: Report) -> None:
    page.prose(introduction(report))
    for verdict in report.verdicts:
        page.gap()
        page.heading(page.mark(verdict.tone), verdict.tone, headline(verdict, report), verdict.id, 2)
        for sentence in verdict.evidence:
            page.prose(sentence, 2)
        if verdict.advice:
            page.prose(f"Next: {verdict.advice}", 2)


def report_data(report: Report) -> dict[str, object]:
    return {
        "watched": report.title,
        "seconds": round(report.seconds, 2),
        "samples": report.samples,
        "status": report.status,
        "gpus": report.cards,
        "verdicts": [verdict._asdict() for verdict in report.verdicts],
    }
