"""Refuse a --gpu or --driver that contradicts the machine which a command is about to change."""

import re

from cudafix.model.errors import UsageError
from cudafix.model.request import Request
from cudafix.model.snapshot import Snapshot
from cudafix.model.versions import numbers
from cudafix.model.wording import listing
from cudafix.pipeline.inspection import inspect_true_hardware, stated_gpus
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_version

_FOR_ANOTHER_MACHINE = "To see the steps for another machine, use `cudafix plan`."


def require_true_hardware(request: Request) -> None:
    """Raise UsageError if the machine has other hardware than the request states.

    The flags are for a machine that cannot show its own: a login node, an image being built, or a mounted system.
    """
    if not (request.gpus or request.driver):
        return
    context = inspect_true_hardware(request)
    if not _runs_its_own_work(context.snapshot):
        return
    _require_same_gpu(context, request)
    _require_same_driver(context, request.driver)


def is_for_other_hardware(request: Request) -> bool:
    """Return whether the commands that change a machine would refuse the request's --gpu or --driver."""
    try:
        require_true_hardware(request)
    except UsageError:
        return True
    return False


def _runs_its_own_work(snapshot: Snapshot) -> bool:
    platform = snapshot.platform
    if not snapshot.gpus.value or platform.slurm in ("login", "node", "job"):
        return False
    if not platform.container:
        return True
    # An image's build sees its host's bus, and has no device.
    return any(re.fullmatch(r"/dev/(nvidia\d+|dxg)", node.path) for node in snapshot.driver.devices.nodes.value or ())


def _require_same_gpu(context: CheckContext, request: Request) -> None:
    """Further GPUs may be named beside one that is here, for an environment that other machines share."""
    present = context.snapshot.gpus.value or []
    stated = {gpu.sm for gpu in stated_gpus(request, context.matrix)}
    if stated and all(gpu.sm and gpu.sm not in stated for gpu in present):
        raise UsageError(
            f"--gpu names {listing(request.gpus)}, and this machine has {listing(gpu.name for gpu in present)}.",
            f"Leave --gpu out, or name this machine's GPU too. {_FOR_ANOTHER_MACHINE}",
        )


def _require_same_driver(context: CheckContext, stated: str) -> None:
    """The driver that waits for a reboot counts too, and a branch stands for each of its releases."""
    driver = context.snapshot.driver
    present = list(filter(None, (driver.loaded.value, driver.on_disk.value, driver_version(context).value)))
    if not stated or not present:
        return
    wanted = numbers(stated)
    if stated != "none" and any(numbers(version)[: len(wanted)] == wanted for version in present):
        return
    hint = "Leave --driver out: it describes a machine, and changes no driver."
    raise UsageError(f"--driver says {stated}, and this machine has {present[0]}.", f"{hint} {_FOR_ANOTHER_MACHINE}")
