"""Build the command that a page suggests at its end."""

import shlex

from cudafix.host.portable import WINDOWS
from cudafix.model.powershell import typed
from cudafix.model.request import Request

NO_SUDO = " --no-sudo"  # at the end of a command for `next_command`


def next_command(command: str, request: Request) -> str:
    """Return `command`, such as "repair --dry-run", with the request's options, ready to be pasted."""
    request = request.without_secrets()
    is_for_stack = command.startswith(("install", "plan"))  # a plan that stands for a repair must name no stack
    if request.from_file and command.startswith(("repair", "install")):  # a snapshot cannot be changed
        command = "plan"
    if command == "repair --dry-run" and (request.gpus or request.driver):  # repair takes only the true hardware
        command = "plan"
    name, _, rest = command.partition(" ")
    if name == "apply":
        return quoted(_apply_words(rest, request.root))

    words = ["cudafix", *command.split()]
    if is_for_stack:
        words += request.specs
        words += _option("-r", *request.requirement_files)
        words += _option("--python-version", request.python_version)
        words += _option("--as-of", request.as_of)
        words += ["--relax"] if request.relax else []
    if name == request.job:
        words += request.job_specs
        words += ["--system"] if request.for_system else []
    if name != "check":
        words += _option("--offline", request.offline)
    words += [word for option in machine_options(request) for word in option]
    words += _option("--only", *request.selection.only)
    words += _option("--ignore", *request.selection.ignore)
    if request.allow_disruption:
        words.append("--allow-disruption")
    return quoted(words)


def _apply_words(rest: str, root: str) -> list[str]:
    """Return the command that applies a saved plan, which holds all other options. Its name may have spaces."""
    words = ["cudafix", "apply", rest.removesuffix(NO_SUDO)]
    if rest.endswith(NO_SUDO):
        words.append(NO_SUDO.strip())
    return words + _root_option(root)


def machine_options(request: Request) -> list[tuple[str, str]]:
    """Return each flag that says which machine is judged, and by what data, with its value."""
    options = [
        ("--root", "" if request.root == "/" else request.root),
        ("--from", request.from_file),
        ("--python", request.python),
        ("--pid", str(request.pid or "")),
        ("--app", request.app),
        ("--caffe", request.caffe),
        *(("--gpu", gpu) for gpu in request.gpus),
        ("--driver", request.driver),
        *(("--env", f"{name}={value}") for name, value in request.variables.items()),
        *(("--matrix", overlay) for overlay in request.overlays),
    ]
    return [(flag, value) for flag, value in options if value]


def _root_option(root: str) -> list[str]:
    return [] if root == "/" else ["--root", root]


def _option(name: str, *values: str) -> list[str]:
    """Return the option once for each value that is not empty."""
    words = []
    for value in values:
        if value:
            words += [name, value]
    return words


def quoted(words: list[str]) -> str:
    """Return the words as this system's shell reads them."""
    return typed(words) if WINDOWS else shlex.join(words)
