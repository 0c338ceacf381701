"""Steps that let Docker or Podman give containers the GPU."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cudafix.actions import AnyAction
from cudafix.actions.base import Manual
from cudafix.actions.nvidia.containers import (
    CONTAINER_PACKAGE,
    CONTAINER_SERVER,
    DOCKER_SETTINGS,
    AddContainerRepository,
    ConfigureDocker,
    RestartDocker,
)
from cudafix.actions.plan import Plan, Step, in_order, in_sequence
from cudafix.distros import distro_of
from cudafix.distros.base import Distro
from cudafix.model import codec
from cudafix.model.errors import Unknown
from cudafix.model.notes import Note
from cudafix.planning.repositories import install_action
from cudafix.planning.sources import has_container_repository
from cudafix.rules.context import CheckContext
from cudafix.rules.driver.installed import driver_version

SPEC = "container-toolkit"

_STOPS_CONTAINERS = "Restarting Docker stops every running container."


class _DockerSettings(Struct):
    runtimes: dict[str, object] | None = None


def without_container_toolkit(specs: Sequence[str]) -> tuple[str, ...]:
    """Return the SPECs other than the container toolkit's, under either of its names."""
    return tuple(spec for spec in specs if spec.strip().lower().replace("_", "-") not in (SPEC, CONTAINER_PACKAGE))


def with_container_toolkit(plan: Plan, context: CheckContext | None, distro: Distro, *, allow_disruption: bool) -> Plan:
    """Add the container toolkit to a plan. With no context, it is for a new machine that has Docker."""
    obstacle = _obstacle(context, distro)
    if obstacle or plan.conflicts:
        return replace(plan, steps=(), conflicts=(*plan.conflicts, *filter(None, [obstacle])))
    if context:
        steps, notes = container_steps(context), list(_notes(context, plan))
    else:
        steps, notes = [*_package_steps(distro, is_listed=False), _configuring(), _restarting(RestartDocker())], []
    steps = in_sequence(steps, allow_disruption=allow_disruption)
    ordered = sorted([*plan.steps, *steps], key=lambda step: step.reboots)
    return replace(plan, steps=in_order(ordered) if context else tuple(ordered), notes=(*plan.notes, *map(Note, notes)))


def _obstacle(context: CheckContext | None, distro: Distro) -> str:
    if distro.os == "windows" or (context and context.snapshot.windows):
        return "On Windows, Docker Desktop brings the container toolkit. Turn on its WSL 2 engine."
    if (
        context
        and context.snapshot.platform.container not in ("", "lxc")
        and not context.files.is_file("/usr/bin/dockerd")
    ):
        return "This is a container. The container toolkit belongs on its host, so run this there."
    return ""


def container_steps(context: CheckContext) -> list[Step]:
    """Return what is left to do of the repository, the package and the engine's settings."""
    hosts, distro = context.snapshot.platform.hosts, distro_of(context.snapshot.system, context.matrix)
    steps: list[Step] = []
    if not _is_installed(context):
        steps += _package_steps(distro, is_listed=has_container_repository(context.files))
    if _has_docker(context):
        steps += _docker_steps(context, is_new=bool(steps))
    elif hosts and hosts.engine == "podman" and not hosts.cdi_specs:
        command = ("nvidia-ctk", "cdi", "generate", "--output=/etc/cdi/nvidia.yaml")
        reason = (
            "Podman needs a CDI specification. Skip this if `nvidia-ctk cdi list` shows the GPUs: the toolkit's own "
            "service then keeps one up to date. Otherwise repeat it after each change of driver."
        )
        steps.append(_as_root("Describe the GPUs to Podman", reason, Manual((command,))))
    return steps


def _is_installed(context: CheckContext) -> bool:
    """Whether the hook is there, as which Docker's --gpus runs. The -base package has nvidia-ctk alone."""
    has_package = any(package.name == CONTAINER_PACKAGE for package in context.snapshot.packages)
    programs = (f"{folder}/nvidia-container-runtime-hook" for folder in ("/usr/bin", "/usr/local/bin"))
    return has_package or any(map(context.files.is_file, programs))


def _has_docker(context: CheckContext) -> bool:
    hosts = context.snapshot.platform.hosts
    if hosts:
        return hosts.engine == "docker" and not hosts.is_snap
    return context.files.is_file("/usr/bin/dockerd")  # inside a container


def _package_steps(distro: Distro, *, is_listed: bool) -> Iterator[Step]:
    manager = distro.manager.name if distro.manager else ""
    title, reason = "Add the container toolkit's repository", "It holds no driver."
    command = distro.add_repository_command(f"{CONTAINER_SERVER}/stable/rpm/{CONTAINER_PACKAGE}.repo")
    if not is_listed and manager in ("apt", "dnf"):
        yield _as_root(title, reason, AddContainerRepository(manager))
    elif not is_listed and command:
        yield _as_root(title, f"{reason} Skip this if it is there already.", Manual((command,)))
    reason = "It mounts the host's driver into containers."
    yield _as_root("Install the NVIDIA Container Toolkit", reason, install_action([CONTAINER_PACKAGE], distro))


def _docker_steps(context: CheckContext, *, is_new: bool) -> Iterator[Step]:
    configuring = _configuration_step(context)
    if configuring:
        yield configuring
    if not (configuring or is_new or _runs_with_former_settings(context)):
        return
    if context.snapshot.root != "/":
        yield _restarting(Manual((("systemctl", "restart", "docker"),)), " Skip this if that system is not running.")
    elif context.files.is_folder("/run/systemd/system"):
        yield _restarting(RestartDocker())
    else:
        yield _restarting(Manual((("service", "docker", "restart"),)))


def _configuration_step(context: CheckContext) -> Step | None:
    """Return the step that adds NVIDIA's runtime to Docker's settings, unless they have it."""
    by_hand = Manual(tuple(map(tuple, ConfigureDocker().commands("/"))))
    try:
        text = context.files.text(DOCKER_SETTINGS) or ""
        settings = codec.decode(text.strip() or "{}", _DockerSettings)
    except Unknown as error:
        if error.denied and not _is_installed(context):
            return _configuring()
        return _configuring(
            by_hand, f" It may be there already: cudafix cannot read {error}. Run this as root to tell."
        )
    except ValueError:
        form = "one JSON object in UTF-8, with no comment, trailing comma or byte order mark"
        return _configuring(by_hand, f" First correct {DOCKER_SETTINGS}: nvidia-ctk needs {form}.")
    if "nvidia" in (settings.runtimes or {}):
        return None
    entry = context.files.lstat(DOCKER_SETTINGS)
    if entry and entry.kind != "file":
        return _configuring(by_hand, f" {DOCKER_SETTINGS} is a symlink, so another tool may manage it.")
    return _configuring()


def _runs_with_former_settings(context: CheckContext) -> bool:
    """Whether Docker started before its settings last changed, or before the toolkit's repository was added."""
    started = context.files.stat("/run/docker.pid")  # it writes this as it starts
    paths = (DOCKER_SETTINGS, AddContainerRepository("apt").entry, AddContainerRepository("dnf").entry)
    changes = [entry.modified_ns for entry in map(context.files.stat, paths) if entry]
    return bool(started and changes and started.modified_ns < max(changes))


def _configuring(action: AnyAction | None = None, caveat: str = "") -> Step:
    reason = f"Its other settings in {DOCKER_SETTINGS} stay, and so does its default runtime.{caveat}"
    return _as_root("Add NVIDIA's runtime to Docker", reason, action or ConfigureDocker())


def _restarting(action: AnyAction, caveat: str = "") -> Step:
    reason = f"It reads its settings, and looks for the toolkit, only when it starts.{caveat}"
    return replace(_as_root("Restart Docker", reason, action), disrupts=_STOPS_CONTAINERS)


def _as_root(title: str, reason: str, action: AnyAction) -> Step:
    return Step(title=title, reason=reason, action=action, privilege="root")


def _notes(context: CheckContext, plan: Plan) -> Iterator[str]:
    hosts = context.snapshot.platform.hosts
    if hosts and hosts.is_snap:
        yield "Docker is the snap, which does not use the system's toolkit. Give it `--runtime=nvidia`."
    elif not hosts and not _has_docker(context):
        yield "Neither Docker nor Podman is here, so no engine is set up. Run this again once one is."
    if driver_version(context).is_absent and not plan.stack.get("driver"):
        yield "Containers use the host's driver, and there is none. `cudafix repair` installs it."
