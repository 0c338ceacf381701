"""Prepare a host to give its GPU to containers."""

from collections.abc import Iterator

from cudafix.actions.plan import Step
from cudafix.model.findings import Finding
from cudafix.planning.container_toolkit import container_steps
from cudafix.remedies.driver import safeguards
from cudafix.remedies.steps import by_hand
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.containers import HostUnready, NodesNotMade


def for_host_unready(context: CheckContext, finding: Finding, fault: HostUnready) -> Iterator[Step | str]:
    if fault.stale_spec:
        command = ("nvidia-ctk", "cdi", "generate", f"--output={fault.stale_spec}")
        reason = "It names the driver's files by version, so each update outdates it."
        yield by_hand(finding, f"Generate {fault.stale_spec} again", reason, command, privilege="root")
        return
    steps = container_steps(context)
    yield from safeguards.for_finding(finding, steps)
    if any(step.disrupts for step in steps):
        yield "If Docker's restart has to wait, `cudafix install container-toolkit --allow-disruption` does it later."


def for_nodes_not_made(context: CheckContext, finding: Finding, fault: NodesNotMade) -> Iterator[Step]:
    commands: list[tuple[str, ...]] = []
    if any(path.startswith("/dev/nvidia-uvm") for path in fault.paths):
        commands.append(("nvidia-modprobe", "-u", "-c0"))
    if "/dev/nvidia-modeset" in fault.paths:
        commands.append(("nvidia-modprobe", "-m"))
    reason = "The driver makes them on demand, and a container engine does not ask. They are gone again after a reboot."
    yield by_hand(finding, "Make the device nodes, now and at each boot", reason, *commands, privilege="root")
