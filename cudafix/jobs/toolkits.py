"""Find the installed toolkits that a job is about."""

from collections.abc import Iterable

from cudafix.model.snapshot import PythonEnvironment, Toolkit
from cudafix.model.versions import numbers, release
from cudafix.model.wording import listing
from cudafix.projects.specs import Spec
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_version

DEFAULT_LINK = "/usr/local/cuda"


def release_of(toolkit: Toolkit) -> str:
    return release(toolkit.version.value or "")


def title_of(toolkit: Toolkit) -> str:
    return f"CUDA {release_of(toolkit)}".strip()


def asked_title(spec: Spec) -> str:
    """Return "CUDA 11.8" for cuda==11.8."""
    name = "CUDA" if spec.name == "cuda" else "cuDNN"
    return f"{name} {spec.versions.removeprefix('==').removesuffix('.*')}".strip()


def is_asked_for(version: str, spec: Spec) -> bool:
    """Whether a version, which may be a package's, starts with the numbers that the SPEC gives."""
    wanted = numbers(spec.versions.removeprefix("==").removesuffix(".*"))
    return numbers(version)[: len(wanted)] == wanted


def runtime_of(context: CheckContext, toolkit: Toolkit) -> str:
    """Return the path of a toolkit's libcudart under its soname, or "" if it has none."""
    for folder in toolkit.library_folders:
        names = [name for name in context.files.names(folder) if name.startswith("libcudart.so.")]
        if names:
            return f"{folder}/{min(names, key=len)}"
    return ""


def driver_shortfall(context: CheckContext, toolkit: Toolkit) -> str:
    """Return a sentence if the driver cannot run what a toolkit builds, and otherwise ""."""
    driver, floor = driver_version(context).value, context.matrix.driver_floor(release_of(toolkit))
    if driver and floor and numbers(driver) < numbers(floor):
        return f"What it builds needs driver {floor} or newer, and this machine has {driver}."
    return ""


def system_toolkits(context: CheckContext) -> list[Toolkit]:
    """List the toolkits outside any environment, oldest first. A folder with only the compat driver is none."""
    toolkits = [toolkit for toolkit in context.snapshot.toolkits if toolkit.kind in ("standalone", "distribution")]
    whole = [toolkit for toolkit in toolkits if toolkit.nvcc or runtime_of(context, toolkit)]
    return sorted(whole, key=lambda toolkit: numbers(toolkit.version.value or ""))


def matching(toolkits: Iterable[Toolkit], spec: Spec) -> list[Toolkit]:
    return [toolkit for toolkit in toolkits if is_asked_for(toolkit.version.value or "", spec)]


def what_is_there(toolkits: Iterable[Toolkit]) -> str:
    """Return a sentence that lists the toolkits."""
    found = listing(f"{title_of(toolkit)} in {toolkit.home}" for toolkit in toolkits)
    return f"This machine has {found}." if found else "This machine has no toolkit."


def active_environment(context: CheckContext) -> PythonEnvironment | None:
    """Return the environment that the user has activated or named. One that only lies in the working folder is not."""
    python = context.snapshot.python.value
    if not python or python.kind == "system":
        return None
    is_meant = python.chosen_by in ("--python", "VIRTUAL_ENV", "CONDA_PREFIX", "PATH") or context.snapshot.process
    return python if is_meant else None
