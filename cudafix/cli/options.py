"""The options that several commands share, and the Request that they add up to."""

import datetime
import inspect
import os
import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from cudafix.cli import console
from cudafix.host.machine import checked_root, require_answer
from cudafix.host.portable import WINDOWS
from cudafix.model.errors import UsageError
from cudafix.model.findings import Selection
from cudafix.model.request import Request
from cudafix.model.versions import require_driver_version

# Any other command refuses --from, so that no snapshot can lead to a change or start a program.
_TAKE_SNAPSHOTS = ("check", "plan", "why", "env", "snapshot")


def _complete_fault(incomplete: str) -> list[str]:
    from cudafix.faults import MACHINE_FAULT_IDS

    return [fault for fault in MACHINE_FAULT_IDS if fault.startswith(incomplete)]


def _machine_option(name: str, metavar: str, description: str, *, hidden: bool = False) -> Any:
    """Return an option that the help lists under "Which machine"."""
    return typer.Option(
        name, metavar=metavar, help=description, rich_help_panel="Which machine", show_default=False, hidden=hidden
    )


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and stop.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Go ahead without asking.")]
NoSudo = Annotated[bool, typer.Option("--no-sudo", help="Never call sudo: write the root steps as a script.")]
Root = Annotated[
    str, _machine_option("--root", "DIR", "A mounted system: a rescue mount, a chroot, an unpacked image.")
]
Overlays = Annotated[
    list[str] | None, typer.Option("--matrix", metavar="FILE", help="Newer rows to lay over the matrix. Repeatable.")
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        "--only", metavar="ID", help="Only these faults; globs work. Repeatable.", autocompletion=_complete_fault
    ),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore", metavar="ID", help="Not these faults; globs work. Repeatable.", autocompletion=_complete_fault
    ),
]
Specs = Annotated[list[str] | None, typer.Argument(metavar="[SPEC]...")]
RequirementFiles = Annotated[
    list[str] | None,
    typer.Option("--requirement", "-r", metavar="PATH", help="A project's folder, or one of its files. Repeatable."),
]
PythonVersion = Annotated[
    str, typer.Option("--python-version", metavar="X.Y", help="The Python that the stack must run on.")
]
Offline = Annotated[
    str, typer.Option("--offline", metavar="DIR", help="Install from this folder, and say what to download into it.")
]
Resolve = Annotated[bool, typer.Option("--resolve", help="Ask the package index for every version, to show them.")]
AsOf = Annotated[
    str, typer.Option("--as-of", metavar="DATE", help="Resolve what is not pinned as of this day, or of `today`.")
]
Relax = Annotated[bool, typer.Option("--relax", help="Where pins cannot run here, take the nearest versions that can.")]
_FromFile = Annotated[str | None, _machine_option("--from", "FILE", "A saved snapshot.")]
_RefusedFromFile = Annotated[str | None, _machine_option("--from", "FILE", "", hidden=True)]


def about_a_machine(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `_request`, which reach it as its first argument, `request`."""
    takes_snapshots = command.__name__ in _TAKE_SNAPSHOTS
    shared = dict(inspect.signature(_request).parameters)
    if not takes_snapshots:
        shared["from_file"] = shared["from_file"].replace(annotation=_RefusedFromFile)

    @wraps(command)
    def with_request(**arguments: Any) -> None:
        if arguments["from_file"] is not None and not takes_snapshots:
            raise UsageError(
                f"`cudafix {command.__name__}` needs the machine itself, so it does not take --from.",
                "`cudafix check --from FILE` judges a snapshot, and `cudafix plan --from FILE` shows the steps.",
            )
        request = _request(**{name: arguments.pop(name) for name in shared})
        console.hide_secrets_of(request.variables)
        console.speak_of(request)
        if request.from_file:
            from cudafix.snapshots.replay import untrusted

            with untrusted(request.from_file):
                command(request, **arguments)
        else:
            command(request, **arguments)

    # typer reads a command's options from its signature and annotations.
    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *shared.values()]
    with_request.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_request.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_request


def _request(
    *,
    only: Only = None,
    ignore: Ignore = None,
    overlays: Overlays = None,
    allow_disruption: Annotated[
        bool, typer.Option("--allow-disruption", help="Allow steps that disturb running jobs or the display.")
    ] = False,
    python: Annotated[
        str, _machine_option("--python", "PATH", "An interpreter or its environment. Default: the active one.")
    ] = "",
    pid: Annotated[int | None, _machine_option("--pid", "N", "A running process, such as a Jupyter kernel.")] = None,
    app: Annotated[str, _machine_option("--app", "FILE", "A program or library that is not Python.")] = "",
    caffe: Annotated[
        str, _machine_option("--caffe", "DIR", "A Caffe tree. Default: CAFFE_ROOT, or caffe on PATH.")
    ] = "",
    gpus: Annotated[list[str] | None, _machine_option("--gpu", "NAME", "Judge for this GPU. Repeatable.")] = None,
    driver: Annotated[str, _machine_option("--driver", "VERSION", "Judge for this driver, or `none`.")] = "",
    assignments: Annotated[
        list[str] | None,
        _machine_option("--env", "NAME=VALUE", "Judge as if this environment variable were set. Repeatable."),
    ] = None,
    root: Root = "/",
    from_file: _FromFile = None,
) -> Request:
    """Check the options that choose a machine, and return them as a Request."""
    variables = _parse_variables(assignments or [])
    require_driver_version(driver, f"--driver {driver}")
    if from_file == "":
        raise UsageError("--from names no file.", "For example: --from snapshot.json")
    if from_file and root != "/":
        raise UsageError("--from and --root each name a machine.", "Give one of them.")
    return Request(
        root="/" if from_file else checked_root(root),
        from_file=from_file or "",
        python=_unquoted(python),
        pid=pid,
        app=_unquoted(app),
        caffe=_unquoted(caffe),
        gpus=tuple(gpus or ()),
        driver=driver,
        variables=variables,
        selection=selection_of(only, ignore),
        allow_disruption=allow_disruption,
        overlays=tuple(os.path.abspath(path) for path in overlays or ()),
    )


def selection_of(only: list[str] | None, ignore: list[str] | None) -> Selection:
    """Return the faults that --only and --ignore select."""
    return Selection(tuple(only or ()), tuple(ignore or ()))


def for_stack(
    request: Request, specs: list[str] | None, files: list[str] | None, python_version: str, offline: str
) -> Request:
    """Return the request with what `plan` and `install` were asked for."""
    request = replace(
        with_offline(request, offline),
        specs=tuple(specs or ()),
        requirement_files=tuple(files or ()),
        python_version=python_version,
    )
    if not request.is_for_stack:
        return request
    # Users of uv and conda write --python 3.12.
    if re.fullmatch(r"[23]\.\d+", request.python) and not _exists(request.python):
        return replace(request, python="", python_version=python_version or request.python)
    if "/" in request.python and request.root == "/" and not request.from_file:
        _require_environment(request.python)
    return request


def with_resolving(request: Request, as_of: str, *, resolve: bool) -> Request:
    """Return the request with whether it is resolved, and as of when."""
    if as_of not in ("", "today"):
        try:
            as_of = datetime.date.fromisoformat(as_of).isoformat()
        except ValueError:
            raise UsageError(f"--as-of {as_of} is not a date.", "For example: --as-of 2024-03-01, or today") from None
    if as_of and request.offline:
        raise UsageError("--as-of needs an index's dates, which the folder of --offline lacks.", "Give one of them.")
    if as_of and not resolve:
        raise UsageError("--as-of needs the package index, which is not asked here.", "Add --resolve.")
    return replace(request, resolve=resolve, as_of=as_of)


def with_offline(request: Request, folder: str) -> Request:
    """Return the request with the folder of --offline. Under --root, that is a path of the mounted system."""
    if folder and request.root == "/":
        folder = os.path.abspath(folder)
    return replace(request, offline=folder)


def _parse_variables(assignments: list[str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for assignment in assignments:
        if not re.match(r"[A-Za-z_]\w*=", assignment):
            raise UsageError(
                f"--env {assignment} is not NAME=VALUE.", "For example: --env LD_LIBRARY_PATH=/usr/local/cuda/lib64"
            )
        name, _, value = assignment.partition("=")
        if variables.setdefault(name, value) != value:
            raise UsageError(f"--env sets {name} twice.", "Give one value. A list of folders is joined with colons.")
    return variables


def _exists(path: str) -> bool:
    require_answer(path)
    return os.path.exists(path)


def _require_environment(path: str) -> None:
    require_answer(os.path.expanduser(path))
    try:
        os.lstat(os.path.expanduser(path))
    except FileNotFoundError:
        raise UsageError(
            f"There is no Python at {path}.",
            "--python names an environment that exists. For a new one, leave it out, with none active, "
            "and run cudafix from the folder that is to hold it.",
        ) from None
    except (OSError, ValueError):
        pass  # the probe gives the reason


def _unquoted(path: str) -> str:
    """Strip the quote that Windows leaves on a path which ends in a backslash, as in "C:\\env\\"."""
    if not WINDOWS:
        return path
    if '"' in path.strip('"'):  # the arguments that followed have become part of it
        raise UsageError(f"A quote has got into the path {path}.", "Leave out the backslash before the closing quote.")
    return path.strip('"')
