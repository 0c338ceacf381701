"""Plan `install container-toolkit`, alone or beside a stack."""

from collections.abc import Callable

from msgspec.structs import replace

from cudafix.actions.plan import Plan
from cudafix.distros import distro_of
from cudafix.model.request import Request
from cudafix.pipeline.inspection import matrix_for
from cudafix.planning.container_toolkit import with_container_toolkit, without_container_toolkit
from cudafix.planning.described import described_target
from cudafix.rules.context import CheckContext

StackPlanner = Callable[[Request, CheckContext | None], Plan]


def plan_with_containers(request: Request, context: CheckContext | None, plan_stack: StackPlanner) -> Plan:
    """Have `plan_stack` plan the other SPECs, and add the container toolkit if it is asked for."""
    rest = replace(request, specs=without_container_toolkit(request.specs))
    if rest.specs == request.specs:
        return plan_stack(request, context)
    plan = plan_stack(rest, context) if rest.is_for_stack else Plan(root=request.root)
    if context:
        distro = distro_of(context.snapshot.system, context.matrix)
    else:
        distro = described_target(matrix_for(request), request.gpus, request.driver, request.os, "").distro
    return with_container_toolkit(plan, context, distro, allow_disruption=request.allow_disruption)
