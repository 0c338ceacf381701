"""Rank the causes that a message allows, by what the rest of the text rules out or points to."""

from collections.abc import Iterator, Sequence

from cudafix.explain.old_cards import CAFFE_WITHOUT_GPU, predates_cudnn
from cudafix.explain.paste import Paste
from cudafix.explain.rule_queries import driver_suffices, needs_open_modules

_CONTAINER = "container.gpu-not-passed"
_WSL = "wsl.linux-driver-installed"
_NO_GPU = ("gpu.absent", "gpu.switched-off")
_NO_MODULE = ("driver.not-loaded", "driver.module-not-built", "driver.secure-boot", "driver.nouveau")
_LINUX_ONLY = (
    *_NO_MODULE,
    _CONTAINER,
    "driver.compat-misused",
    "driver.fabric-manager",
    "driver.stub-loaded",
    "driver.uvm-unavailable",
    "driver.version-mismatch",
    "link.missing",
)
_FULL = 0.95  # of a GPU's memory


class Ranking:
    """What one text says for and against each cause."""

    def __init__(self, paste: Paste) -> None:
        self.favoured = list(_favoured(paste))
        self._ruled_out = {*_ruled_out_by_driver(paste), *_ruled_out_by_system(paste), *_ruled_out_by_versions(paste)}
        self._driver_suffices = driver_suffices(paste)

    def ranked(self, causes: Sequence[str]) -> list[str]:
        """Return the causes that remain, the likeliest first.

        One always remains, since a text may show the machine both before and after a change.
        """
        possible = [cause for cause in causes if cause not in self._ruled_out] or [causes[0]]
        if self._driver_suffices:  # last rather than ruled out, as the message may be another program's
            possible.sort(key=lambda cause: cause == "driver.too-old")
        leading = [cause for cause in self.favoured if cause in possible]
        return list(dict.fromkeys(leading + possible))


def _ruled_out_by_driver(paste: Paste) -> Iterator[str]:
    """Yield the causes that cannot be, given what the text shows of the GPU and its driver."""
    snapshot = paste.snapshot
    # Only a loaded module gives its version.
    module_is_loaded = paste.has("driver-version") and not paste.has("smi-cannot-reach-driver", "driver-not-running")
    if paste.driver_answers:
        yield from ("driver.missing", "driver.init-failed", "driver.gpu-unsupported")
    if paste.driver_answers or module_is_loaded:
        yield CAFFE_WITHOUT_GPU  # a card with no working driver is no use to it, so only this rules it out
        yield from _NO_GPU
        yield from _NO_MODULE
    if snapshot.gpus.value or paste.has("gpu-on-bus"):
        yield from _NO_GPU
    if (paste.driver_answers or module_is_loaded or paste.has("gpu-on-bus")) and not paste.has("in-container"):
        yield _CONTAINER
    if snapshot.driver.loaded.value or paste.has("driver-package", "dkms-built", "dkms-added"):
        yield "driver.missing"
    if any("Open Kernel" in match.text for match in paste.of("driver-version")):
        yield "driver.open-module-required"


def _ruled_out_by_system(paste: Paste) -> Iterator[str]:
    """Yield the causes that cannot be on the kind of system, or in the program, that the text is from."""
    if paste.is_windows:
        yield from _LINUX_ONLY
    if paste.has("on-wsl"):
        yield from _NO_MODULE
    elif not paste.has("says-wsl"):
        yield _WSL
    if not paste.has("in-caffe"):
        yield CAFFE_WITHOUT_GPU
    if paste.has("secure-boot-off"):
        yield "driver.secure-boot"
    if paste.snapshot.system.kernel.value in paste.kernels_with_module:
        yield "driver.module-not-built"


def _ruled_out_by_versions(paste: Paste) -> Iterator[str]:
    framework = paste.framework or "torch"
    if any(each.cuda.value for each in paste.snapshot.workloads if each.name == framework):
        yield "framework.cpu-only"
    if needs_open_modules(paste) is False:
        yield "driver.open-module-required"


def _favoured(paste: Paste) -> Iterator[str]:
    """Yield the causes that something in the text points to, the strongest sign first."""
    settings = [match.values.devices.strip("\"'") for match in paste.of("visible-devices")]
    if any(not devices.startswith("0") for devices in settings):
        yield "gpu.hidden"
    if paste.has("on-wsl", "says-wsl"):
        yield _WSL
    # With a capable card at hand, a driver is a better fix than a build for the CPU.
    shows_a_card = paste.snapshot.gpus.value or paste.has("gpu-on-bus")
    if predates_cudnn(paste) or (paste.has("caffe-on-cpu", "other-display", "on-macos") and not shows_a_card):
        yield CAFFE_WITHOUT_GPU
    if paste.has("other-display", "on-macos"):
        yield "gpu.absent"
    if paste.has("in-container", "says-container"):
        yield from ("container.gpu-access-lost", _CONTAINER)
    if paste.has("driver-uncollected") and any(each.cuda.value for each in paste.snapshot.workloads):
        yield "driver.missing"
    if any(row.values.used > _FULL * row.values.total for row in paste.of("memory-row")):
        yield "gpu.out-of-memory"
    if paste.has("secure-boot-on"):
        yield "driver.secure-boot"
    if paste.mentions_compat or paste.has("smi-table"):  # with a mismatch, nvidia-smi prints no table
        yield "driver.compat-misused"
    if needs_open_modules(paste):
        yield "driver.open-module-required"
