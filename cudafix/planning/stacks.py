"""Make the plan for a stack ready to execute on an inspected machine."""

from msgspec.structs import replace

from cudafix.actions.building import BuildPackage
from cudafix.actions.environments import CreateVenv, ExtendActivation
from cudafix.actions.packages import CondaPackages, PythonPackages
from cudafix.actions.plan import Plan, Step, in_order, in_sequence
from cudafix.planning.host_adaptation import adapt_to_host
from cudafix.rules.context import CheckContext


def ready_to_execute(plan: Plan, context: CheckContext | None, *, allow_disruption: bool) -> Plan:
    """Adapt a plan's steps to the machine, and put them in order.

    The environment's steps need each other, as do the system's; neither waits for the other or for a reboot.
    """
    groups: dict[str, list[Step]] = {"system": [], "environment": [], "last": []}
    for step in plan.steps:
        if isinstance(step.action, PythonPackages | BuildPackage | CondaPackages | CreateVenv | ExtendActivation):
            group = "environment"
        elif step.reboots:
            group = "last"
        else:
            group = "system"
        groups[group].append(adapt_to_host(context, step) if context else step)
    steps = [step for group in groups.values() for step in in_sequence(group, allow_disruption=allow_disruption)]
    return replace(plan, steps=in_order(steps) if context else tuple(steps))


def new_environment_of(plan: Plan) -> str:
    """Return the folder of the Python environment that the plan creates, if it creates one."""
    for action in (step.action for step in plan.steps):
        if isinstance(action, CreateVenv) or (isinstance(action, CondaPackages) and action.verb == "create"):
            return action.prefix
    return ""
