"""Report what would stop the next build of a Caffe tree, apart from the toolkit and cuDNN."""

import shlex
from collections.abc import Iterator

from msgspec import Struct

from cudafix.faults import new_finding
from cudafix.model.caffe_inputs import CaffeInputs
from cudafix.model.findings import Finding, Severity
from cudafix.model.snapshot import Skip
from cudafix.model.toolchain import Caffe
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext


class Unbuilt(Struct, frozen=True):
    """The tree has to be mended and built."""


def compiling_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    caffe = context.snapshot.building.caffe
    is_unreadable = any(skip.id.startswith("caffe.") for skip in context.snapshot.skipped)
    if caffe and caffe.inputs:
        yield from _findings(context, caffe, caffe.inputs)
    elif caffe and caffe.has_makefile and not (caffe.config or caffe.binary or is_unreadable):
        yield Skip("caffe.misconfigured", f"{caffe.folder} is not configured. {_install_in(caffe)} does that")


def _findings(context: CheckContext, caffe: Caffe, inputs: CaffeInputs) -> Iterator[Finding | Skip]:
    from cudafix.rules.caffe.obstacles import MISSING, PYTHON, SETTINGS, SOURCE, obstacles

    yield from (Skip(MISSING, doubt) for doubt in inputs.doubts)
    shown = [obstacle for obstacle in obstacles(context) if obstacle.evidence]
    is_stopped = any(obstacle.fault != PYTHON for obstacle in shown)
    for fault in (MISSING, SETTINGS, SOURCE, PYTHON):
        own = [obstacle for obstacle in shown if obstacle.fault == fault]
        if not own:
            continue
        severity = _python_severity(inputs, is_stopped) if fault == PYTHON else _severity(inputs)
        yield new_finding(
            fault,
            severity=severity,
            subject=caffe.config.path if caffe.config and fault in (SETTINGS, PYTHON) else caffe.folder,
            evidence=tuple(obstacle.evidence for obstacle in own),
            values={"libraries": listing(dict.fromkeys(obstacle.title for obstacle in own))},
            advice=_advice_for_info(caffe, fault == PYTHON) if severity == "info" else "",
            workloads=("caffe",) if severity == "error" else (),
            detail=Unbuilt(),
        )
    if inputs.is_unfinished:
        yield new_finding(
            "caffe.not-rebuilt",
            severity="warning",
            subject=caffe.folder,
            summary="Caffe's build did not finish",
            evidence=(f"cudafix started it in {caffe.folder}, and it failed or was cut off.",),
            advice="Run `cudafix repair`, which carries it on.",
            detail=Unbuilt(),
        )


def _severity(inputs: CaffeInputs) -> Severity:
    """A tree that has been built works, whatever options or packages that took."""
    if inputs.was_built:
        return "info"
    return "warning" if inputs.has_program else "error"


def _python_severity(inputs: CaffeInputs, is_stopped: bool) -> Severity:
    """`make all` leaves pycaffe out, so it is a fault only where someone asked for it, or the tree needs mending."""
    if inputs.python_use == "layer":
        return _severity(inputs)
    is_wanted = inputs.python_use == "configured" or is_stopped
    return "warning" if is_wanted and not inputs.was_built else "info"


def _install_in(caffe: Caffe) -> str:
    return f"`cudafix install caffe --caffe {shlex.quote(caffe.folder)}`"


def _advice_for_info(caffe: Caffe, is_of_python: bool) -> str:
    if is_of_python:
        return f"Nothing, unless you want pycaffe. {_install_in(caffe)} builds it."
    return "Nothing while you use what is built. After `make clean`, `cudafix repair` mends this."
