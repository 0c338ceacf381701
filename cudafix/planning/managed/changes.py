"""What a plan's package steps ask of a project, taken together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from cudafix.actions.packages import CondaPackages, PythonPackages
from cudafix.frameworks.names import ALIASES, PACKAGED, part_of
from cudafix.model.requirements import name_of, normalised
from cudafix.planning.environments import is_satisfied
from cudafix.projects.installed import InstalledSet
from cudafix.solver.dependents import installed_set
from cudafix.solver.target import Environment, Target


class CannotEdit(Exception):
    """The change has to be left to the user. The message is a clause that says why."""


@dataclass
class Wanted:
    """A package that the project must lock in certain versions."""

    requirement: Requirement
    index: str = ""  # PyTorch's index, where the build comes from there
    is_named: bool = False  # the user asked for it

    @property
    def name(self) -> str:
        return normalised(self.requirement.name)

    @property
    def versions(self) -> SpecifierSet:
        """Its versions without a label such as +cu126. The index chooses the build, and other platforms have none."""
        if not self.index:
            return self.requirement.specifier
        return SpecifierSet(",".join(str(clause).partition("+")[0] for clause in self.requirement.specifier))

    @property
    def is_framework(self) -> bool:
        return self.name in PACKAGED or self.name in ALIASES or bool(part_of(self.name, "rival"))

    @property
    def why(self) -> str:
        """The comment beside it, where it is added to the project's dependencies unasked."""
        if self.is_named:
            return ""
        if self.index:
            return "listed so that it comes from PyTorch's index"
        return "needed in these versions for the GPU" if self.versions else "needed for the GPU"


@dataclass
class Changes:
    installed: InstalledSet
    wanted: dict[str, Wanted] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)  # some only so as to be installed afresh
    conda_specs: list[str] = field(default_factory=list)
    conda_removed: list[str] = field(default_factory=list)

    @property
    def dropped(self) -> list[str]:
        """The packages that go for good."""
        return [name for name in self.removed if name not in self.wanted]

    def still_required(self, declared: Collection[str]) -> list[str]:
        """Return the dropped packages that a dependency which stays as it is would bring back."""
        changing = {*self.wanted, *self.removed}
        staying = [name for name in declared if name not in changing]
        required = {bound.name for bound in self.installed.bounds_from(staying, without=changing)}
        return [name for name in self.dropped if name in required]


def changes_of(
    actions: Sequence[PythonPackages | CondaPackages],
    named: Collection[str],
    unlocked: Collection[str],
    environment: Environment,
    target: Target,
) -> Changes:
    """Merge the actions. `named` are the packages that the user asked for, and `unlocked` those installed by hand."""
    changes = Changes(installed_set(environment, target))
    for action in actions:
        if isinstance(action, CondaPackages):
            (changes.conda_removed if action.verb == "remove" else changes.conda_specs).extend(action.specs)
        elif action.verb == "remove":
            changes.removed += [name for name in map(name_of, action.requirements) if name not in changes.removed]
        else:
            for requirement in _requirements(action):
                _add(changes, Wanted(requirement, action.index_url, normalised(requirement.name) in named))
    for name, wanted in list(changes.wanted.items()):
        # A step names an unchanged framework only to keep the installer from replacing it, as a lock file does too.
        is_there = name not in changes.removed and is_satisfied(str(wanted.requirement), environment, target)
        if is_there and name not in unlocked and wanted.is_framework and not wanted.index and not changes.conda_removed:
            del changes.wanted[name]
    return changes


def _requirements(action: PythonPackages) -> list[Requirement]:
    lines = list(action.requirements)
    if action.torch_page:  # that label only holds the installed build, which a project's index does
        lines = [line.partition("+")[0] if name_of(line) == "torch" else line for line in lines]
    try:
        return [Requirement(line) for line in lines]
    except InvalidRequirement:
        raise CannotEdit("a package is named by its path alone") from None


def _add(changes: Changes, wanted: Wanted) -> None:
    earlier = changes.wanted.setdefault(wanted.name, wanted)
    if earlier is wanted:
        return
    earlier.index = earlier.index or wanted.index
    earlier.requirement.extras |= wanted.requirement.extras
    earlier.requirement.specifier &= wanted.requirement.specifier
