"""Export a stack as conda's environment.yml, from the packages of a plan for an empty system."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

import compat_matrix
from cudafix.actions import AnyAction
from cudafix.actions.building import BuildPackage
from cudafix.actions.environments import CreateVenv, ExtendActivation
from cudafix.actions.packages import CondaPackages, PythonPackages, SystemPackages
from cudafix.actions.pip_arguments import format_flags, location_lines, option_flags
from cudafix.actions.plan import Plan
from cudafix.exports.dockerfile import heading
from cudafix.exports.script import comment
from cudafix.model.errors import UsageError
from cudafix.model.request import Request
from cudafix.model.requirements import PipOptions
from cudafix.planning.toolkits import conda_has_components, conda_specs
from cudafix.ui.page import printable

_NOT_FRAMEWORKS = ("driver", "cudnn", "python", "cuda")


def environment_file(plan: Plan, request: Request) -> str:
    """Return the environment.yml. Every value is a JSON string, which YAML reads as it is: 3.10 stays 3.10."""
    if {"caffe", "nvcaffe"} & set(plan.stack):
        raise UsageError("Caffe is built from source, which an environment.yml cannot do.", "Use --format markdown.")
    actions = [step.action for step in plan.steps]
    builds = [action for action in actions if isinstance(action, BuildPackage)]
    compiled = [build for build in builds if build.is_compiled]
    matrix = compat_matrix.load(request.overlays)
    # What a build would take from the system, conda supplies.
    others = [action for action in actions if not _serves_a_build(action, builds)]
    needs_system_cuda = not all(map(_changes_only_the_environment, others))
    specs = _conda_dependencies(plan, actions, needs_system_cuda, matrix)
    if compiled:
        specs = list(dict.fromkeys([*specs, *_build_specs(compiled[0], matrix)]))

    lines = [*heading(plan, request), *comment("Create it with: conda env create --file environment.yml")]
    if not plan.stack.get("python") and any(spec.startswith("cudatoolkit=") for spec in specs):
        lines += comment("Before CUDA 12, conda-forge's toolkit is the libraries alone, with no nvcc.")
    exports = list(_export_comments(actions, has_libraries=needs_system_cuda and request.os != "windows"))
    if exports:
        lines += comment("This file cannot name the environment's own folder. After activating it, run:")
        lines += exports
    if builds:
        lines += comment("Some packages are built from source, against the others. After activating it, run:")
        lines += map(_build_comment, builds)

    name = next((part for part in plan.stack if part not in _NOT_FRAMEWORKS), "cuda")
    lines += [f"name: {json.dumps(f'{name}-env')}", "channels:"]
    lines += [f"  - {json.dumps(channel)}" for channel in _channels(actions)]
    lines.append("dependencies:")
    lines += [f"  - {json.dumps(spec)}" for spec in specs]
    pip_lines = _pip_lines(actions)
    if pip_lines:
        lines.append("  - pip:")
        lines += [f"      - {json.dumps(line)}" for line in pip_lines]
    return "\n".join(lines) + "\n"


def _channels(actions: Sequence[AnyAction]) -> list[str]:
    """Return the project's own channels, and conda-forge."""
    named = [channel for action in actions if isinstance(action, CondaPackages) for channel in action.channels]
    channels = list(dict.fromkeys([*named, "conda-forge"]))
    return channels if "defaults" in channels else [*channels, "nodefaults"]


def _conda_dependencies(
    plan: Plan, actions: Sequence[AnyAction], needs_system_cuda: bool, matrix: compat_matrix.Matrix
) -> list[str]:
    """Return the conda specs. What the plan would install on the system comes from conda-forge instead."""
    python = plan.stack.get("python")
    if needs_system_cuda and python:
        raise UsageError(
            f"Neither conda-forge nor PyPI has this stack's CUDA {plan.stack['cuda']}.", "Use --format dockerfile."
        )
    specs = [f"python={python}", "pip"] if python else []
    for action in actions:
        if isinstance(action, CondaPackages):
            specs += action.specs
    if needs_system_cuda:
        specs += conda_specs(plan.stack["cuda"], plan.stack.get("cudnn", ""), matrix)
    return list(dict.fromkeys(specs))


def _serves_a_build(action: AnyAction, builds: Sequence[BuildPackage]) -> bool:
    if any(build.is_compiled for build in builds):
        return not _changes_only_the_environment(action)
    return isinstance(action, BuildPackage) or (isinstance(action, SystemPackages) and action.names == ("git",))


def _build_specs(build: BuildPackage, matrix: compat_matrix.Matrix) -> list[str]:
    """Return the compilers for a build, from conda-forge in place of the system's packages."""
    cuda = build.built_for.cuda
    if not conda_has_components(cuda, matrix):
        raise UsageError(f"conda-forge has no nvcc of CUDA {cuda} to build with.", "Use --format dockerfile.")
    limit = matrix.compiler_limit(cuda)
    specs = [f"{name}={limit}" if limit else name for name in ("gcc", "gxx")]
    return [*specs, f"cuda-nvcc={cuda}", f"cuda-libraries-dev={cuda}", f"cuda-version={cuda}"]


def _build_comment(build: BuildPackage) -> str:
    """Return, as a comment, the command for a build. Activation has set the compilers and their flags."""
    own = [f"{name}={value}" for name, value in build.settings.variables if name not in ("CPATH", "LDFLAGS")]
    install = replace(build.install, python="python", installer="pip", options=PipOptions())
    command = replace(build, install=install).installer_commands()[-1]
    if not build.is_compiled:
        return f"#   {printable(shlex.join(command))}"
    return f'#   env CUDA_HOME="$CONDA_PREFIX" {printable(shlex.join([*own, *command]))}'


def _changes_only_the_environment(action: AnyAction) -> bool:
    return isinstance(action, CondaPackages | PythonPackages | ExtendActivation | CreateVenv)


def _pip_lines(actions: Sequence[AnyAction]) -> list[str]:
    """Return the pip section: the indexes and options, then the requirements."""
    installs = [action for action in actions if isinstance(action, PythonPackages) and action.verb != "remove"]
    options = installs[-1].options if installs else PipOptions()
    if options.constraints:
        hint = "Use --format dockerfile or --format sh, which can."
        raise UsageError("An environment.yml cannot hold the constraints that -c names.", hint)
    if any(install.options.index_url != options.index_url for install in installs):
        hint = "Use --format dockerfile or --format sh, which can."
        raise UsageError("An environment.yml cannot tie a package to an index of its own.", hint)
    settings = [*location_lines(options), *_option_lines(options), *_extra_index_lines(installs)]
    if options.require_hashes:
        return [*dict.fromkeys(settings), *options.locked]
    return list(dict.fromkeys([*settings, *_requirements(installs)]))


def _extra_index_lines(installs: Sequence[PythonPackages]) -> list[str]:
    """Return a line for each install's index.

    conda runs pip once, so PyTorch's index is added to PyPI. The local label in its pins keeps them to that index.
    """
    urls = [install.index_url for install in installs if install.index_url]
    for install in installs:
        urls += install.options.extra_index_urls
    return [f"--extra-index-url {url}" for url in urls]


def _requirements(installs: Sequence[PythonPackages]) -> list[str]:
    """Return all requirements but pip's own. torch==2.4.1 is dropped beside torch==2.4.1+cu121."""
    requirements = []
    for install in installs:
        requirements += [line for line in install.requirements if not re.match(r"pip[<>=]", line)]
    superseded = {line.partition("+")[0] for line in requirements if "+" in line}
    return [line for line in requirements if line not in superseded]


def _option_lines(options: PipOptions) -> list[str]:
    flags = ["--no-index"] if options.no_index else []
    flags += [*option_flags(options, "pip"), *format_flags(options)]
    return [" ".join(flags)] if flags else []


def _export_comments(actions: Sequence[AnyAction], *, has_libraries: bool) -> Iterator[str]:
    """Yield, as comments, the `export` commands that the environment needs once it is active."""
    folders = ["$CONDA_PREFIX/lib"] if has_libraries else []
    for action in actions:
        if not isinstance(action, ExtendActivation):
            continue
        for edit in action.edits:
            inner = (folder for folder in edit.prepend if folder.startswith(action.prefix))
            folders += [folder.replace(action.prefix, "$CONDA_PREFIX") for folder in inner]
            if edit.value:
                yield f'#   export {edit.name}="{edit.value.replace(action.prefix, "$CONDA_PREFIX")}"'
    if folders:
        joined = ":".join(dict.fromkeys(folders))
        yield f'#   export LD_LIBRARY_PATH="{joined}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
