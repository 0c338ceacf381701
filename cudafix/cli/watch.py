"""`cudafix watch`: sample the load of a job."""

import math
import os
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from cudafix.cli import console
from cudafix.cli.options import Json
from cudafix.cli.streams import write_error
from cudafix.model.errors import UsageError

if TYPE_CHECKING:
    from cudafix.watch.files import CsvLog
    from cudafix.watch.gpus import GpuReader
    from cudafix.watch.job import Job
    from cudafix.watch.session import Report, View

_SHORTEST_INTERVAL = 0.05


def watch(
    words: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    pid: Annotated[
        int | None, typer.Option("--pid", metavar="N", help="Watch a running process and its children.")
    ] = None,
    interval: Annotated[
        float, typer.Option("--interval", metavar="SECONDS", help="Between samples. Default: 1.", show_default=False)
    ] = 1.0,
    duration: Annotated[
        float | None, typer.Option("--duration", metavar="SECONDS", help="Stop sampling after this long.")
    ] = None,
    csv: Annotated[str, typer.Option("--csv", metavar="FILE", help="Write every sample to this file.")] = "",
    html: Annotated[
        str, typer.Option("--html", metavar="FILE", help="Write one page of charts, which works offline.")
    ] = "",
    plain: Annotated[bool, typer.Option("--plain", help="A line for each sample, even on a terminal.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show only the verdict.")] = False,
    json: Json = False,
) -> None:
    """Graph GPU and host load, and name the bottleneck. Ctrl-C ends it with the verdict.

    With a COMMAND, it runs that and passes its exit status on.

    Example: cudafix watch --html run.html -- python train.py
    """
    words = words or []
    _check_options(words, pid, interval, duration, csv, html)

    from cudafix.watch.files import CsvLog
    from cudafix.watch.gpus import GpuReader
    from cudafix.watch.job import Job
    from cudafix.watch.session import watch_job
    from cudafix.watch.summary import report_data

    job = Job(words, pid)
    log = CsvLog(csv) if csv else None
    stream = sys.stderr if words or json else sys.stdout  # a command's stdout stays its own
    if words:
        console.keep_status()

    def is_wanted() -> bool:
        """With no command and no file to write, there is no use in sampling on after `| head` has left."""
        return bool(words or csv or html) or not write_error(stream)

    with closing(GpuReader()) as reader:
        view = None if quiet or json else _view(stream, job, reader, plain)
        with job.running(keep_stdout_clear=json):
            report = watch_job(job, reader, view, log, interval, duration, is_wanted)
            problems = _finish_files(report, log, html)
    if json:
        console.show_json(report_data(report))
    else:
        written = [] if problems else [path for path in (csv, html) if path]
        _show_report(report, written, stream)
    for problem in problems:
        console.tell(problem, "error")
    if report.status is not None:
        console.leave(report.status)
    console.leave(console.FAILED if problems else console.OK)


def _finish_files(report: "Report", log: "CsvLog | None", html: str) -> list[str]:
    """Close the CSV file and write the page. Return a sentence for each that could not be written."""
    problems = []
    if log:
        if log.problem:
            problems.append(log.problem)
        log.close()
    if html:
        from cudafix.watch.webpage import webpage

        try:
            with open(html, "w", encoding="utf-8") as file:
                file.write(webpage(report))
        except OSError as error:
            problems.append(f"{html} could not be written: {error.strerror}. Name another place.")
    return problems


def _show_report(report: "Report", written: list[str], stream: TextIO) -> None:
    from cudafix.watch.summary import show_report

    page = console.new_page(stream)
    show_report(page, report)
    if written:
        page.gap()
        page.prose(f"Wrote {' and '.join(written)}.")
    print(file=stream)
    console.show(page, stream)


def _check_options(
    words: list[str], pid: int | None, interval: float, duration: float | None, csv: str, html: str
) -> None:
    """Refuse bad options before the command is started."""
    if sys.platform not in ("linux", "win32"):
        raise UsageError("cudafix watch works on Linux and Windows.", "Run it on the machine that has the GPU.")
    from cudafix.watch.files import require_writable

    if words and pid is not None:
        raise UsageError("--pid and a command are two different jobs.", "Give one of them.")
    if not _SHORTEST_INTERVAL <= interval <= 3600:
        raise UsageError(f"--interval {interval:g} is out of range.", f"Give {_SHORTEST_INTERVAL} to 3600 seconds.")
    if duration is not None and not 0 < duration < math.inf:
        raise UsageError(f"--duration {duration:g} is not a length of time.", "Give it in seconds: --duration 60")
    if csv and html and os.path.realpath(csv) == os.path.realpath(html):
        raise UsageError("--csv and --html name the same file.", "Give each its own.")
    for name, path in (("--csv", csv), ("--html", html)):
        if path:
            require_writable(name, path)


def _view(stream: TextIO, job: "Job", reader: "GpuReader", plain: bool) -> "View":
    """Return the live graphs if the terminal can draw them, and otherwise plain lines."""
    page = console.new_page(stream)
    # Windows Terminal sets no TERM, and the older console has no font for the graphs.
    is_capable = os.environ.get("TERM", "dumb") != "dumb" or "WT_SESSION" in os.environ
    if plain or not (stream.isatty() and page.unicode and is_capable):
        from cudafix.watch.lines import Lines

        return Lines(stream, page.width)
    from cudafix.watch.panel import Panel

    return Panel(stream, job.title, reader.cards, colour=page.colour, shares=job.is_ours)
