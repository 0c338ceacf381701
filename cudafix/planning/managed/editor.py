"""What the editors of uv's, Poetry's and pixi's projects share."""

from collections.abc import Iterable, Iterator
from typing import Any

from packaging.requirements import Requirement

from cudafix.frameworks.names import COMPANIONS
from cudafix.model.managed import TOOL_TITLES, ManagedProject
from cudafix.model.requirements import normalised
from cudafix.model.wording import listing
from cudafix.planning.managed.changes import CannotEdit, Changes, Wanted
from cudafix.planning.managed.documents import Document, requirements_in, rewrite_line
from cudafix.projects.torch_index import variant_of_index
from cudafix.solver.request import applies
from cudafix.solver.target import Target


class Editor:
    """Writes a plan's changes into a project's manifests. The first document is the project's own."""

    def __init__(self, project: ManagedProject, documents: list[Document], changes: Changes, target: Target) -> None:
        self.project, self.documents, self.changes, self.target = project, documents, changes, target
        self.document = documents[0]

    def declared(self) -> set[str]:
        """Return the names of the direct dependencies that the environment is meant to hold."""
        raise NotImplementedError

    def selection(self) -> list[str]:
        """Return the options with which a sync covers what the environment holds, and no more."""
        return []

    def edit(self) -> None:
        """Change the documents. Raises CannotEdit if the change is for a person to make."""
        raise NotImplementedError

    def applies(self, marker: object) -> bool:
        python = self.target.environment.python if self.target.environment else ""
        return applies(str(marker or ""), self.target, python)

    def listed(self, arrays: Iterable[list[Any]]) -> Iterator[Requirement]:
        """Yield the requirements in these arrays that hold on this machine."""
        for array in arrays:
            yield from (requirement for _, requirement in requirements_in(array) if self.applies(requirement.marker))

    def names_in(self, arrays: Iterable[list[Any]]) -> set[str]:
        return {normalised(requirement.name) for requirement in self.listed(arrays)}

    def is_held(self, array: list[Any]) -> bool:
        """Whether the environment holds a list of requirements, and so was synced with its extra or group."""
        names = self.names_in([array])
        return bool(names) and names <= self.changes.installed.versions.keys()

    def rewrite(self, arrays: Iterable[list[Any]], wanted: Wanted) -> None:
        """Give the wanted versions to each line for a package that holds on this machine."""
        for array in arrays:
            for position, requirement in list(requirements_in(array)):
                if normalised(requirement.name) == wanted.name and self.applies(requirement.marker):
                    rewrite_line(array, position, wanted)

    def require_droppable(self) -> None:
        """Refuse to drop a package that another dependency requires, with a tool that cannot leave it out."""
        required = self.changes.still_required(self.declared())
        if required:
            title = TOOL_TITLES[self.project.tool]
            raise CannotEdit(f"another dependency requires {listing(required)}, which {title} would bring back")


def index_name(address: str, taken: Iterable[str]) -> str:
    """Return a free name for one of PyTorch's indexes, such as pytorch-cu126."""
    first = f"pytorch-{address.rstrip('/').rpartition('/')[2]}"
    name, number, taken = first, 1, set(taken)
    while name in taken:
        number += 1
        name = f"{first}-{number}"
    return name


def is_same_address(first: object, second: str) -> bool:
    return str(first).rstrip("/") == second.rstrip("/")


def leaves_index(wanted: Wanted, address: object) -> bool:
    """Whether a package that the project takes from this address has to come from the default index instead."""
    is_pytorchs = wanted.name in ("torch", *COMPANIONS)
    return is_pytorchs and not wanted.index and bool(wanted.versions) and bool(variant_of_index(str(address)))
