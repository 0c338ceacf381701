"""Run a build: as the owner of its place, with its toolkit and compiler, in as many jobs as fit, and with progress."""

import os
from collections.abc import Mapping

from cudafix.actions.base import Command
from cudafix.actions.build_settings import BuildSettings
from cudafix.execution.building.jobs import job_count
from cudafix.execution.building.output import BuildOutput
from cudafix.execution.runner import CommandRunner
from cudafix.model.errors import StepFailed
from cudafix.model.wording import count


def run_build(
    runner: CommandRunner,
    command: Command,
    settings: BuildSettings,
    *,
    owner_of: str,
    variables: Mapping[str, str] | None = None,
    total: int = 0,
) -> None:
    """Run a build's command from the root folder, with its output in the run's log. Ctrl-C ends it at once.

    Root runs it as the owner of the path `owner_of`. If it fails, raise StepFailed with its first error.
    `total` is the number of files, for a build that names each one but does not count them.
    """
    nvcc = f"{settings.cuda_home}/bin/nvcc"
    if settings.cuda_home and not runner.host().files.is_file(nvcc):
        raise StepFailed(f"there is no {nvcc}")
    jobs = job_count(settings.job_mib)
    build_variables = {
        "MAX_JOBS": str(jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
        "MAKEFLAGS": f"-j{jobs}",
        "PYTHONUNBUFFERED": "1",
        **variables_of(runner, settings, owner_of),
        **(variables or {}),
    }
    if settings.is_from_wheels:
        folder = _unversioned_names(runner, f"{settings.cuda_home}/lib", owner_of)
        for name in ("LIBRARY_PATH", "CMAKE_LIBRARY_PATH"):
            build_variables[name] = ":".join(filter(None, [folder, os.environ.get(name)]))
    runner.progress("detail", f"Building with {count(jobs, 'job')}")
    reader = BuildOutput(runner.progress, jobs, total)
    runner.run(command, owner_of=owner_of, variables=build_variables, may_interrupt=True, reader=reader)


def variables_of(runner: CommandRunner, settings: BuildSettings, owner_of: str) -> dict[str, str]:
    """Return the environment variables with which a build finds its programs and its toolkit."""
    return {"PATH": ":".join([*settings.search_folders, runner.search_path(owner_of)]), **settings.all_variables}


def _unversioned_names(runner: CommandRunner, libraries: str, owner_of: str) -> str:
    """Return a temporary folder in which libcudart.so, and so on, are symlinks to a folder's libraries."""
    folder = runner.scratch(owner_of)
    with runner.tree(owner_of) as tree:
        targets = {}
        for path in tree.children(libraries):
            stem, is_versioned, _ = os.path.basename(path).partition(".so.")
            if is_versioned:
                targets[f"{stem}.so"] = path
        for name, target in targets.items():
            os.symlink(target, tree.native(os.path.join(folder, name)))
    return folder
