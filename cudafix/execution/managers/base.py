"""The base class of the package managers' adapters, and helpers that they share."""

from collections.abc import Collection, Iterable, Mapping
from typing import Generic, TypeVar

from cudafix.actions.base import Action, Executor
from cudafix.execution.runner import CommandRunner
from cudafix.model.preview import TransactionPreview
from cudafix.model.versions import numbers

A = TypeVar("A", bound=Action)


class PackageManager(Generic[A]):
    """Drives one package manager for one action: preview it, fetch its downloads, execute it."""

    restores_last = False  # undo brings the former packages back only after all else

    def __init__(self, action: A, runner: CommandRunner) -> None:
        self.action, self.runner = action, runner

    @property
    def place(self) -> str:
        """Where the packages are installed: an environment's folder, or "/" for the system's."""
        return "/"

    @property
    def removes(self) -> tuple[str, ...]:
        """The packages that the action exists to remove."""
        return ()

    @property
    def removed_names(self) -> tuple[str, ...]:
        """The packages in `removes`, under every name that a later step's package manager knows them by."""
        return self.removes

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        """Simulate the action, changing nothing and running no package's code. Raise StepFailed if it cannot succeed.

        With `after_others`, earlier steps will have changed the place by then, so only check what is available.
        """
        raise NotImplementedError

    def once_removed(self, preview: TransactionPreview, gone: Collection[str]) -> TransactionPreview:
        """Adjust a preview for packages that earlier steps will remove, but that the package manager still sees."""
        for name in gone:
            preview.removed.pop(name, None)
            if name in preview.replaced:
                preview.added[name] = preview.replaced.pop(name)[1]
        return preview

    def prepare(self) -> TransactionPreview:
        """Return the exact preview. The user has agreed by now, so this may refresh lists or build packages."""
        return self.preview()

    def fetch(self, preview: TransactionPreview, about_to_go: Iterable[str] = ()) -> None:
        """Download all that `execute` needs, also of what earlier steps are about to remove."""

    def execute(self, executor: Executor) -> None:
        """Make the change."""
        raise NotImplementedError

    def installed(self) -> dict[str, str] | None:
        """Return the version of every package in the place, or None if `execute` journals its own undo."""
        return None

    def origins(self) -> dict[str, str]:
        """Return what `restoring` will need to know about the present packages, besides their versions."""
        return {}

    def keep(self, preview: TransactionPreview) -> dict[str, str]:
        """Keep a copy of what is about to go and could not be fetched again. Return those packages' `origins`."""
        return {}

    def restoring(
        self, remove: list[str], versions: Mapping[str, str], origins: Mapping[str, str]
    ) -> list["PackageManager[A]"]:
        """Return the transactions that remove the packages in `remove` and bring back those in `versions`."""
        raise NotImplementedError


def diff_packages(
    before: Mapping[str, str], coming: Mapping[str, str], going: Iterable[str] = ()
) -> TransactionPreview:
    """Sort a transaction's packages into added, replaced and removed, given the versions installed before it."""
    return TransactionPreview(
        added={name: version for name, version in coming.items() if name not in before},
        replaced={name: (before[name], version) for name, version in coming.items() if name in before},
        removed={name: before[name] for name in going if name in before and name not in coming},
    )


def nearest(wanted: str, offered: Iterable[str]) -> str:
    """Return a sentence that names the available versions on either side of one that is not available."""
    ordered = sorted(set(offered), key=numbers)
    if not ordered:
        return "Check the name, and where it looks"
    if not numbers(wanted):
        return suggest(ordered[-1:])
    older = [version for version in ordered if numbers(version) <= numbers(wanted)]
    newer = [version for version in ordered if numbers(version) > numbers(wanted)]
    return suggest(older[-1:] + newer[:1])


def suggest(alternatives: Iterable[str]) -> str:
    """Return the sentence that offers other packages or versions in place of a missing one."""
    return f"The nearest that it has: {' and '.join(alternatives)}"
