"""Check what `use` and `remove` were asked for."""

import re
from typing import Literal

from msgspec.structs import replace

from cudafix.model.errors import UsageError
from cudafix.model.request import Request

_AS_FOLDER = r"^(cuda)-(\d+(?:\.\d+)*)/?$"


def for_job(request: Request, job: Literal["use", "remove"], words: list[str] | None, *, for_system: bool) -> Request:
    """Return the request with its job, and its SPECs in one spelling."""
    from cudafix.projects import parse_specs

    example = f"For example: `cudafix {job} cuda==11.8`"
    words = [re.sub(_AS_FOLDER, r"\1==\2", word) for word in words or []]
    for word in words:
        if "/" in word:  # a release may be in several folders, so a path is not taken for one
            raise UsageError(f"`cudafix {job}` takes a release, not a folder. `cudafix check` lists them.", example)
    if words and re.fullmatch(r"\d[\d.]*", words[0]):
        words = ["cuda", *words]
    if any("driver" in word for word in words):
        raise UsageError(f"`cudafix {job}` leaves the driver alone.", "To change it: `cudafix install driver==580`")
    specs = list(dict.fromkeys(parse_specs(words)))
    if not specs:
        raise UsageError(f"Name what to {job}.", example)
    parts = {"use": ("cuda",), "remove": ("cuda", "cudnn")}[job]
    for spec in specs:
        if spec.name not in parts:
            raise UsageError(f"`cudafix {job}` takes {' or '.join(parts)}, not {spec.name}.", example)
        if not re.fullmatch(r"==\d+(\.\d+)*\.\*", spec.versions) or spec.marker:
            example = example.replace("cuda==11.8", "cudnn==8.9") if spec.name == "cudnn" else example
            raise UsageError(f"Name one release of {spec.name}, with ==. `cudafix check` lists them.", example)
    if job == "use" and len(specs) > 1:
        raise UsageError("Only one toolkit can be the default.", example)
    return replace(request, job=job, job_specs=tuple(map(str, specs)), for_system=for_system)
