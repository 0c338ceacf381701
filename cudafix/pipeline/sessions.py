"""Work out the environment variables with which each discovered environment is run."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from cudafix.host.machine import Host
from cudafix.loader.files import is_under
from cudafix.model.activation import VariableEdit
from cudafix.model.snapshot import Assignment
from cudafix.probes.discovery import Found, with_kernel_variables
from cudafix.probes.shells import Setting, activation_settings, login_settings
from cudafix.rules.activation import assigned_value

_LONGEST_VALUE = 1 << 15


@dataclass
class Session:
    """One way in which an environment is run: from a shell that has activated it, or as a Jupyter kernel."""

    found: Found
    variables: dict[str, str]
    doubts: list[Assignment] = field(default_factory=list)  # lines whose effect only a shell could tell
    is_kernel: bool = False


def sessions_of(host: Host, found: Found, overrides: Mapping[str, str]) -> Iterator[Session]:
    """Yield an environment's sessions. Jupyter activates no kernel, so one has its own where that matters."""
    login = Session(found, dict(found.variables))
    if host.is_windows:
        yield login
        return
    if not found.has_own_shell:
        login = _after(login, login_settings(host, found.variables["HOME"]), {})
    login.variables.update(overrides)
    activated = _activated(host, login)
    activated.variables.update(overrides)
    # A kernel that lies in its own environment is offered only by that environment's Jupyter.
    outside = [path for path in found.kernels if not is_under(path, found.python.prefix)]
    if found.kernel_variables:
        base = login if outside else activated
        yield replace(base, variables=with_kernel_variables(base.variables, found.kernel_variables), is_kernel=True)
    elif outside and activated != login:
        yield replace(activated, found=replace(found, kernels=[path for path in found.kernels if path not in outside]))
        yield replace(login, found=replace(found, kernels=outside), is_kernel=True)
    else:
        yield activated


def _activated(host: Host, login: Session) -> Session:
    python = login.found.python
    name = "CONDA_PREFIX" if python.kind == "conda" else "VIRTUAL_ENV"
    if login.variables.get(name) == python.prefix:
        return login
    return _after(login, activation_settings(host, python), {name: python.prefix})


def _after(session: Session, settings: Iterable[Setting], also_known: Mapping[str, str]) -> Session:
    variables, doubts = dict(session.variables), list(session.doubts)
    for setting in settings:
        if isinstance(setting, VariableEdit):
            variables[setting.name] = setting.applied_to(variables.get(setting.name, ""))
            continue
        line = setting.assignment
        value = assigned_value(line, {**variables, **also_known}) if setting.is_certain else None
        if value is None or len(value) > _LONGEST_VALUE:
            doubts.append(line)
        else:
            variables[line.variable] = value
    return Session(session.found, variables, doubts)
