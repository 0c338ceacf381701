"""The user's request: the machine, the environment and the stack that the flags name."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from cudafix.model.findings import Selection
from cudafix.model.secrets import is_secret_variable, without_credentials


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the user asked about. Saved plans and journals keep it, so that the same question can be asked again."""

    root: str = "/"
    from_file: str = ""  # a saved snapshot, judged in place of any machine
    python: str = ""
    pid: int | None = None
    app: str = ""
    caffe: str = ""
    gpus: tuple[str, ...] = ()
    driver: str = ""
    variables: dict[str, str] = {}
    selection: Selection = field(default_factory=Selection)
    allow_disruption: bool = False
    overlays: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()  # with these or a requirements file, the request is for a stack and not a repair
    requirement_files: tuple[str, ...] = ()
    os: str = ""
    python_version: str = ""
    offline: str = ""  # a folder of downloads
    resolve: bool = False  # ask the package index while planning
    as_of: str = ""  # a day, or "today"; if empty, a file's old pins decide
    relax: bool = False  # move pins that cannot run here to the nearest that can
    job: Literal["", "use", "remove"] = ""  # in place of a repair or a stack
    job_specs: tuple[str, ...] = ()
    for_system: bool = False  # the job is not about the active environment

    @property
    def is_for_stack(self) -> bool:
        return bool(self.specs or self.requirement_files)

    def without_secrets(self) -> "Request":
        """Return the request as it may be stored or shown. No rule reads a token, so its variable is left out."""
        variables = {
            name: without_credentials(value)
            for name, value in self.variables.items()
            if not is_secret_variable(name, value)
        }
        return replace(self, variables=variables, specs=tuple(without_credentials(spec) for spec in self.specs))
