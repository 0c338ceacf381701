"""Answer the questions of people whose text shows no fault: is the GPU used, why is it slow, how to graph it."""

from cudafix.explain.paste import Paste
from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.wording import count, listing

WATCH = "cudafix watch --html gpu.html"
LEAD_TO_WATCH = ("message.gpu-in-use", "message.gpu-load")

# A desktop alone stays below these loads, and a job that is fed well stays above them.
_PARTLY_LOADED = range(15, 71)


def answers(paste: Paste) -> list[Finding]:
    """Return what the text says of the GPU's use, with what its author asked about first."""
    return [finding for finding in (_killed(paste), _load(paste), _in_use(paste)) if finding]


def _killed(paste: Paste) -> Finding | None:
    """Name the usual sender of SIGKILL, which leaves a program no time for a message of its own."""
    if not paste.has("killed"):
        return None
    evidence = (
        'The text says "Killed". The kernel does that when RAM runs out, but so may a person or a scheduler.',
        "`cudafix watch -- COMMAND` tells which, and shows the peak and the limit.",
    )
    summary = "The program was killed, probably for lack of the host's memory"
    return new_finding("message.unrelated", severity="info", subject="killed", evidence=evidence, summary=summary)


def _in_use(paste: Paste) -> Finding | None:
    """Name each GPU that TensorFlow lists."""
    names = {match.values.index: "" for match in paste.of("tensorflow-gpu")}
    names |= {match.values.index: match.values.gpu for match in paste.of("tensorflow-device")}
    if not names or not paste.has("gpu-works"):
        return None
    devices = [f"GPU:{index} ({name})" if name else f"GPU:{index}" for index, name in sorted(names.items())]
    evidence = [f"It lists {listing(devices)}, and puts what it can on the first by default."]
    if len(names) > 1:
        evidence.append(
            "One model trains on all of them only if the program asks, as with tf.distribute.MirroredStrategy. "
            "Otherwise the others hold reserved memory and stay idle."
        )
    return new_finding(
        "message.gpu-in-use",
        severity="info",
        subject="tensorflow",
        evidence=tuple(evidence),
        summary=f"Yes: TensorFlow can use {count(len(names), 'GPU')} here",
    )


def _load(paste: Paste) -> Finding | None:
    """Say what one reading of the load means, where it is low or the author asks about speed or graphs."""
    load = max((match.values.load for match in paste.of("load-row")), default=None)
    shows_a_gpu = load is not None or paste.driver_answers
    is_asked = shows_a_gpu and paste.has("asks-why-slow", "asks-for-graphs")
    if load in _PARTLY_LOADED:
        summary = f"The GPU's load is {load}%, so it waits for much of the time"
        evidence = (
            "In training, that usually means that the CPU or the disk prepares the input too slowly, or that the "
            "batches are small. One reading cannot tell which, and reinstalling CUDA will not help."
        )
    elif is_asked:
        summary = ""
        evidence = "The text shows one moment, and the load of a job swings from second to second."
    else:
        return None
    return new_finding("message.gpu-load", severity="info", subject="gpu", evidence=(evidence,), summary=summary)
