"""driver.compat-misused: a forward-compatibility libcuda loads where it cannot work."""

from collections.abc import Iterator

from cudafix.faults import new_finding
from cudafix.model.findings import Finding
from cudafix.model.libraries import NVML
from cudafix.model.patterns import regex
from cudafix.model.snapshot import Skip
from cudafix.model.versions import major, numbers
from cudafix.model.wording import listing
from cudafix.rules.context import CheckContext
from cudafix.rules.driver import state
from cudafix.rules.driver.state import DriverLibrary
from cudafix.rules.driver.versions import WrongCopy
from cudafix.rules.libraries.origins import how_reached

_CONSUMER = regex(r"GeForce|GTX|TITAN|\bRTX [2-9]0[5-9]0\b")
_MATRIX_IS_WHOLE_FROM = (12, 9)  # for older packages, it leaves out the branches that have ended


def compat_findings(context: CheckContext) -> Iterator[Finding | Skip]:
    """Report a forward-compatibility libcuda that is older than the driver, or not for this GPU, branch or system."""
    platform = context.snapshot.platform
    libraries = state.driver_libraries(context)
    compat = next((library for library in libraries if library.is_compat and library.version), None)
    if not compat or platform.kind == "jetson":
        return
    if platform.is_wsl and not context.snapshot.driver.stated:
        if platform.container:  # outside one, it is reported as a Linux driver inside WSL
            yield _misused(
                context, compat, "It is Linux's, and on WSL only Windows' libcuda reaches the GPU.", "Windows"
            )
        return
    host = _host_version(context)
    if not host and context.snapshot.driver.loaded.is_unknown:
        yield Skip("driver.compat-misused", f"the host's driver is not known: {context.snapshot.driver.loaded.origin}")
    if host in ("", "none", compat.version):
        return
    why = _why_it_fails(context, compat, host)
    if why:
        yield _misused(context, compat, why, f"driver {host}")


def _host_version(context: CheckContext) -> str:
    """Return the version of the running driver. In a container its NVML tells too, since that is always the host's."""
    driver = context.snapshot.driver
    version = driver.loaded.value or driver.stated
    if version or not context.snapshot.platform.container:
        return version
    return next((library.version for library in state.driver_libraries(context) if library.name == NVML), "")


def _why_it_fails(context: CheckContext, compat: DriverLibrary, host: str) -> str:
    if numbers(compat.version) < numbers(host):
        return f"It is older than the driver, {host}, so CUDA fails with error 803."
    consumer = [gpu for gpu in context.snapshot.gpus.value or () if _CONSUMER.search(gpu.name)]
    if consumer:
        return f"It works only on data-centre GPUs. On {state.named(consumer)}, CUDA fails with error 804."
    elf = context.files.elf(compat.real)
    branches = elf.host_branches if elf else ()
    if branches and major(host) not in branches:
        listed = listing(map(str, branches))
        return f"It lists the branches {listed}, and the driver is {host}, so CUDA fails with error 803."
    if not branches and _is_ruled_out_by_matrix(context, compat, host):
        return f"It is not made for branch {major(host)}, so CUDA fails with error 803."
    return ""


def _is_ruled_out_by_matrix(context: CheckContext, compat: DriverLibrary, host: str) -> bool:
    """Tell whether the library is newer than every package that is known to lift the host's branch."""
    matrix = context.matrix
    branch, own = matrix.driver_branch(host), matrix.driver_branch(compat.version)
    if not branch or not own or branch == own or numbers(own.cuda) < _MATRIX_IS_WHOLE_FROM:
        return False
    if not any(own.cuda in row.forward_compatible for row in matrix.driver_branches()):
        return False  # it is newer than the matrix
    return all(numbers(cuda) < numbers(own.cuda) for cuda in branch.forward_compatible)


def _misused(context: CheckContext, compat: DriverLibrary, why: str, provider: str) -> Finding:
    return new_finding(
        "driver.compat-misused",
        severity="error",
        subject=compat.real,
        evidence=(f"The loader takes {compat.real}.", why, *how_reached(context, compat.taken)),
        advice=f"Take the compat folder off the library search path, so that the libcuda of {provider} loads.",
        explains=("driver.too-old", "driver.minor-compatibility"),
        detail=WrongCopy(compat),
    )
