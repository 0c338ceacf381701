"""Route a plan's package steps through the uv, Poetry or pixi project that manages the environment."""

import os

from msgspec.structs import replace

from cudafix.actions.base import outside
from cudafix.actions.packages import TORCH_INDEX
from cudafix.actions.plan import Plan
from cudafix.execution.requirement_files import read_project
from cudafix.host.machine import host_at
from cudafix.model.managed import ManagedProject, locked_versions
from cudafix.model.request import Request
from cudafix.planning.managed.steps import Subject, through_project
from cudafix.planning.mirror import torch_mirror
from cudafix.projects import parse_specs
from cudafix.rules.context import CheckContext

_LONGEST_LOCK = 1 << 26


def in_managed_project(plan: Plan, request: Request, context: CheckContext) -> Plan:
    python = context.snapshot.python.value
    if not python or not python.project:
        return plan
    subject = Subject(context, python, python.project, torch_mirror(os.environ) or TORCH_INDEX)
    if request.from_file:
        return through_project(plan, subject)
    host = host_at(request.root)
    locked = locked_versions(python.project.tool, host.text(python.project.lock, _LONGEST_LOCK))
    subject = replace(subject, files=host.files, locked=locked)
    if request.is_for_stack:
        asked = read_project(request.requirement_files, parse_specs(request.specs), request.root)
        subject = replace(subject, named={spec.name for spec in asked.specs})
        if asked.is_locked:
            subject = replace(subject, given_lock=_given_lock(request, python.project))
    return through_project(plan, subject)


def _given_lock(request: Request, project: ManagedProject) -> str:
    """Return the lock file that -r names, which for the project's folder is the project's own."""
    own = {os.path.realpath(outside(request.root, path)) for path in (project.folder, project.lock)}
    others = [path for path in request.requirement_files if os.path.realpath(path) not in own]
    return others[0] if others else project.lock
