"""Before the confirmation: ask each package manager what its step would do, and hold back what cannot succeed."""

import sys
from collections import defaultdict
from typing import Any, NamedTuple

from msgspec.structs import replace

from cudafix.actions.packages import PackageAction, SystemPackages
from cudafix.actions.plan import Plan, Step
from cudafix.execution.dependencies.dependents import protect_dependents
from cudafix.execution.managers import manager_for
from cudafix.execution.managers.base import PackageManager
from cudafix.execution.managers.driver import DriverTransaction
from cudafix.execution.managers.environment import EnvironmentManager
from cudafix.execution.runner import CommandRunner, Progress
from cudafix.host.portable import WINDOWS
from cudafix.model.driver_packages import is_core
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview
from cudafix.model.wording import listing, size


class Preflight(NamedTuple):
    plan: Plan  # with the steps that were held back marked as blocked
    previews: dict[int, TransactionPreview]  # by the step's place in the plan
    failure: str


def preflight(plan: Plan, progress: Progress, advice: str = "") -> Preflight:
    """Simulate a plan's steps. `advice` ends the message of one that would break an installed package."""
    previews: dict[int, TransactionPreview] = {}
    changed: set[str] = set()
    gone: defaultdict[str, set[str]] = defaultdict(set)
    with CommandRunner(plan.root, progress) as runner:
        steps, failures = protect_dependents(plan.steps, runner, advice)
        for number, step in enumerate(steps):
            earlier = [each for each in steps[:number] if not each.manual]
            if step.fixes in failures or (step.manual and not _is_prepared_for(step, earlier)):
                continue
            manager = manager_for(step.action, runner)
            try:
                if isinstance(manager, DriverTransaction):
                    progress("detail", f"Asking the repositories for driver {manager.action.driver}")
                    manager.look_ahead([each.action for each in earlier])
                if step.manual:
                    continue
                if WINDOWS:
                    from cudafix.execution.windows.store_python import require_visible

                    require_visible(step.action)
                if manager:
                    progress("detail", f"Simulating: {step.title}")
                    preview = manager.preview(after_others=manager.place in changed)
                    previews[number] = vetted(manager, manager.once_removed(preview, gone[manager.place]))
                    if isinstance(manager, EnvironmentManager):
                        preview.kept_bytes = manager.kept_bytes(preview)
                    gone[manager.place] |= {*preview.removed, *manager.removed_names}
            except (StepFailed, OSError) as error:
                failures[step.fixes] = f'"{step.title}" cannot be done: {error}'
            if manager and not manager.removes:
                changed.add(manager.place)
        if failures:  # the steps that remain must break nothing without the others either
            steps, further = protect_dependents(_held_back(plan.steps, set(failures)), runner, advice)
            failures |= further
    failure = "\n".join(filter(None, failures.values()))
    return Preflight(replace(plan, steps=_held_back(steps, set(failures))), previews, failure)


def _is_prepared_for(waiting: Step, earlier: list[Step]) -> bool:
    """Whether the run would change the system for a driver whose own step has to wait."""
    is_driver = isinstance(waiting.action, SystemPackages) and bool(waiting.action.driver)
    return is_driver and waiting.action.executable and any(step.fixes == waiting.fixes for step in earlier)


def _held_back(steps: tuple[Step, ...], failed: set[tuple[str, ...]]) -> tuple[Step, ...]:
    """Return the steps, with those for the failed faults blocked. `failed` has the `fixes` of each step that failed.

    The steps for one fault stand or fall together: a removal must not run without the install that follows it.
    A step may serve several faults. One that changes no packages still runs for a fault that is not held back.
    """
    faults = _faults_held_back(steps, failed)
    result = []
    for step in steps:
        is_held_back = set(step.fixes) <= faults if step.fixes else () in failed
        if is_held_back and not step.manual:
            step = replace(step, blocked=True)
        result.append(step)
    return tuple(result)


def _faults_held_back(steps: tuple[Step, ...], failed: set[tuple[str, ...]]) -> set[str]:
    """Return the failed faults, and all that share a change of packages with one, however indirectly."""
    faults = {fault for fixes in failed for fault in fixes}
    package_steps = [step for step in steps if isinstance(step.action, PackageAction)]
    while True:
        known = len(faults)
        for step in package_steps:
            if faults.intersection(step.fixes):
                faults.update(step.fixes)
        if len(faults) == known:
            return faults


def vetted(manager: PackageManager[Any], preview: TransactionPreview) -> TransactionPreview:
    """Return the preview, having checked that the step removes only what the plan names, and fits on the disk.

    Raise StepFailed otherwise.
    """
    allowed = (*manager.removes, *getattr(manager.action, "may_remove", ()))
    named = {name.partition(":")[0] for name in allowed}  # without an architecture, as in libcuda1:i386
    unnamed = [name for name in preview.removed if name.partition(":")[0] not in named]
    if unnamed:
        raise StepFailed(f"it would also remove {listing(unnamed)}, which the plan does not name")
    if isinstance(manager.action, SystemPackages) and manager.action.keeps_driver:
        of_driver = [name for name in (*preview.added, *preview.replaced) if is_core(name)]
        if of_driver:
            raise StepFailed(f"it would change the driver, by installing {listing(of_driver)}")
    if sys.platform == "win32":
        from cudafix.execution.windows.in_use import require_idle

        require_idle(manager.place, preview)
    preview.free_bytes = manager.runner.free_bytes(preview.folder)
    needed = (preview.disk_bytes or 0) + (preview.download_bytes or 0)
    if needed > preview.free_bytes:
        raise StepFailed(f"it needs {size(needed)} in {preview.folder}, where {size(preview.free_bytes)} are free")
    return preview
