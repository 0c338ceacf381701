"""Export a stack as a Dockerfile, from the commands of a plan for an empty system."""

import json
import os
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

import compat_matrix
from compat_matrix import Matrix
from cudafix.actions import AnyAction
from cudafix.actions.base import Command
from cudafix.actions.building import BuildPackage
from cudafix.actions.caffe import FetchSource
from cudafix.actions.environments import CreateVenv, ExtendActivation
from cudafix.actions.nvidia import AddRepository, UnpackArchives
from cudafix.actions.packages import CondaPackages, PythonPackages, SystemPackages
from cudafix.actions.plan import Plan, Step
from cudafix.exports.script import comment, joined
from cudafix.model.errors import UsageError
from cudafix.model.notes import NoteKind
from cudafix.model.package_managers import MANAGERS, InImage
from cudafix.model.request import Request
from cudafix.planning.described import described_target
from cudafix.planning.images import base_image

_WORKDIR = "/opt"
_LONGEST_RUN = 60_000  # Docker reads no longer line
# ENV sets the image's environment variables, and the driver is the host's.
_NOT_FOR_IMAGES: tuple[NoteKind, ...] = ("shell-setup", "driver-kept")
_MICROMAMBA = "COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/micromamba"


def dockerfile(plan: Plan, request: Request) -> str:
    image = base_image(request.os)
    matrix = compat_matrix.load(request.overlays)
    manager = described_target(matrix, os=request.os).distro.manager
    if manager is None:
        raise UsageError(f"cudafix knows no package manager for {image}.", "Name another system with --os.")
    steps = [replace(step, action=_in_image(step.action, plan)) for step in plan.steps]
    actions = [step.action for step in steps]

    lines = heading(plan, request)
    if "cuda" in plan.stack:
        lines += comment("The driver is the host's: run the image with `docker run --gpus all`.")
    for note in plan.notes:
        if note.kind not in _NOT_FOR_IMAGES:
            lines += comment(f"- {note.text}")
    lines += _preamble(image, actions, manager.in_image)

    tools = SystemPackages("install", _tools_for(actions, manager.in_image, matrix), manager.name)
    for step in [Step(title="Install what the steps below call", reason="", action=tools), *steps]:
        if not isinstance(step.action, ExtendActivation):  # no shell activates anything here, so that becomes ENV
            lines += ["", *_step_lines(step)]
    lines.append("")
    lines += [f"ENV {name}={value}" for name, value in _variables(actions, plan)]
    return "\n".join(lines) + "\n"


def heading(plan: Plan, request: Request) -> list[str]:
    """Return the comment that opens a Dockerfile or an environment.yml."""
    stack = ", ".join(f"{part} {version}" for part, version in plan.stack.items())
    return comment(f"Made by cudafix for {' and '.join(request.gpus) or 'the CPU'}: {stack}.")


def _preamble(image: str, actions: Sequence[AnyAction], in_image: InImage) -> list[str]:
    lines = [f"FROM {image}"]
    lines += [f"ARG {argument}" for argument in in_image.build_arguments]
    lines += ["ARG PIP_NO_CACHE_DIR=1", f"WORKDIR {_WORKDIR}"]
    if any(isinstance(action, CondaPackages) for action in actions):
        lines.append(_MICROMAMBA)
    return lines


def _step_lines(step: Step) -> list[str]:
    lines = comment(step.title)
    if isinstance(step.action, BuildPackage) and step.action.folder:
        lines.append(_copy_instruction(step.action.folder))
    preview = step.action.preview()
    if preview:
        for text in (step.reason, *preview):
            lines += comment(text)
    return [*lines, _run_instruction(_commands(step))]


def _copy_instruction(folder: str) -> str:
    """Copy a folder to the same path in the image. The build context is the working folder."""
    relative = os.path.relpath(folder)
    if relative.split(os.sep)[0] == os.pardir:
        raise UsageError(f"A Dockerfile cannot copy {folder}.", "Run cudafix in a folder that holds it.")
    return f"COPY {json.dumps([relative, folder])}"


def _in_image(action: AnyAction, plan: Plan) -> AnyAction:
    """Adapt an action to the image.

    micromamba makes every environment: it has each Python that a stack may need, where an image has one or none.
    Caffe is the exception, as it is linked to the distribution's Python.
    """
    if isinstance(action, CreateVenv) and "caffe" not in plan.stack:
        return CondaPackages(
            "create", (f"python={plan.stack['python']}", "pip"), _absolute(action.prefix), "micromamba"
        )
    if isinstance(action, CondaPackages):
        return replace(action, tool="micromamba", prefix=_absolute(action.prefix))
    if isinstance(action, BuildPackage):
        return replace(action, install=_in_image(action.install, plan))
    if isinstance(action, FetchSource) and action.address.startswith(("/", "file:")):
        raise UsageError(
            f"An image cannot fetch from {action.address}, which CUDAFIX_CAFFE_MIRROR names.",
            "Set that variable to the address of a git server, or unset it.",
        )
    if isinstance(action, PythonPackages):
        return replace(action, installer="pip", python=_absolute(action.python))
    return action


def _absolute(text: str) -> str:
    """Turn "./env" and "NAME=./env" into paths under the image's working directory."""
    return re.sub(r"(^|=)\./", rf"\1{_WORKDIR}/", text)


def _tools_for(actions: Sequence[AnyAction], in_image: InImage, matrix: Matrix) -> tuple[str, ...]:
    """Return the system packages that the steps need, and that a base image may lack."""
    kinds = set(map(type, actions))
    names = ["ca-certificates"]
    if kinds & {AddRepository, UnpackArchives}:
        names += in_image.download_tools
    if UnpackArchives in kinds:
        names += ["python3", *in_image.unpack_tools]
    if UnpackArchives in kinds or _torch_runs_a_compiler(actions, matrix):  # nvcc calls one too
        names.append(in_image.compiler)
    return tuple(names)


def _torch_runs_a_compiler(actions: Sequence[AnyAction], matrix: Matrix) -> bool:
    for action in actions:
        if isinstance(action, PythonPackages):
            for requirement in action.requirements:
                name, _, version = requirement.partition("==")
                if name == "torch" and matrix.has_feature("torch", "runs-cxx-compiler", version):
                    return True
    return False


def _commands(step: Step) -> list[Command]:
    """Return a step's commands, followed by one that removes the package manager's cache from the layer."""
    action, commands = step.action, step.action.commands("/")
    if not commands:
        raise UsageError(
            f'A Dockerfile cannot do this step, which takes a person: "{step.title}".',
            "Name another system with --os, or use --format markdown.",
        )
    if isinstance(action, SystemPackages):
        in_image = MANAGERS[action.manager].in_image
        commands = [action.refresh_command, action.command(*in_image.install_options.split()), in_image.clean.split()]
        return [command for command in commands if command]
    if isinstance(action, CondaPackages):
        return [*commands, ["micromamba", "clean", "--all", "--yes"]]
    return commands


def _run_instruction(commands: Sequence[Command]) -> str:
    """Return one RUN for a step's commands, so that it makes one layer. Only the JSON form can hold a line break."""
    lines = list(map(joined, commands))
    if any("\n" in line for line in lines):
        return "RUN " + json.dumps(["sh", "-c", " && ".join(lines)])
    if sum(map(len, lines)) > _LONGEST_RUN:  # a lock file's hashes
        return "\n".join(f"RUN {line}" for line in lines)
    return "RUN " + " \\\n    && ".join(lines)


def _variables(actions: Sequence[AnyAction], plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield the name and the quoted value of each of the image's environment variables."""
    library_folders = []
    program_folders = []
    for action in actions:
        if isinstance(action, CondaPackages) and action.verb == "create":
            program_folders.append(f"{action.prefix}/bin")
        elif isinstance(action, CreateVenv):
            program_folders.append(f"{_absolute(action.prefix)}/bin")
        elif isinstance(action, UnpackArchives):
            library_folders.append(f"{action.home}/lib")
        elif isinstance(action, ExtendActivation):
            for edit in action.edits:
                library_folders += map(_absolute, edit.prepend)
                if edit.value:
                    yield edit.name, _quoted(_absolute(edit.value))
    toolkits = _toolkit_homes(actions, plan)
    program_folders += [f"{home}/bin" for home in toolkits]
    if toolkits:
        yield "CUDA_HOME", _quoted(toolkits[0])
    if library_folders:
        yield "LD_LIBRARY_PATH", _quoted(":".join(dict.fromkeys(library_folders)))
    if program_folders:
        yield "PATH", f'"{_escaped(":".join(program_folders))}:$PATH"'
    yield "NVIDIA_VISIBLE_DEVICES", _quoted("all")
    yield "NVIDIA_DRIVER_CAPABILITIES", _quoted("compute,utility")


def _toolkit_homes(actions: Sequence[AnyAction], plan: Plan) -> list[str]:
    """Return the folder of each CUDA toolkit that the actions install."""
    homes = []
    system_packages: list[str] = []
    for action in actions:
        if isinstance(action, UnpackArchives) and action.releases[0].product == "cuda":
            homes.append(action.home)
        elif isinstance(action, SystemPackages):
            system_packages += action.names
    if any(name.startswith("cuda-toolkit") for name in system_packages):
        homes.append(f"/usr/local/cuda-{plan.stack['cuda']}")
    return homes


def _quoted(value: str) -> str:
    return f'"{_escaped(value)}"'


def _escaped(value: str) -> str:
    return re.sub(r'["$\\]', r"\\\g<0>", value)
