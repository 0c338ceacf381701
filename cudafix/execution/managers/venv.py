"""A new virtual environment, by Python's venv module or by uv."""

import os

from msgspec.structs import replace

from cudafix.actions.base import Executor
from cudafix.actions.environments import CreateVenv
from cudafix.execution.environments.footprint import Footprint, files_of_trial
from cudafix.execution.managers.environment import EnvironmentManager
from cudafix.model.errors import StepFailed
from cudafix.model.preview import TransactionPreview


class Venv(EnvironmentManager[CreateVenv]):
    @property
    def place(self) -> str:
        return self.action.prefix

    @property
    def creates(self) -> bool:
        return True

    def preview(self, *, after_others: bool = False) -> TransactionPreview:
        self.require_vacant()
        base = self.action.base
        if self.action.tool == "venv" and not self.action.is_base_coming:
            asked = self.runner.capture([*base, "-c", "import ensurepip, venv"], owner_of=self.place)
            if asked.problem:
                raise StepFailed(f"{base[0]} cannot make a venv. On Debian and Ubuntu, install python3-venv")
        return TransactionPreview(folder=self.place)

    def footprint(self, preview: TransactionPreview) -> Footprint:
        """No record lists a venv's own files, so a throwaway one shows what they are."""
        trial = os.path.join(self.runner.scratch(self.place), "trial")
        self.runner.run(replace(self.action, prefix=trial).commands("/")[0], owner_of=self.place, may_interrupt=True)
        with self.runner.tree(self.place) as tree:
            incoming = files_of_trial(tree, trial, self.place)
        site_folders = [path for path in incoming if os.path.basename(path) == "site-packages"]
        return Footprint(self.place, site_folders, incoming=incoming)

    def execute(self, executor: Executor) -> None:
        (command,) = self.action.commands("/")
        if self.action.tool == "uv":  # the folder already holds the run's mark
            command.append("--allow-existing")
        self.runner.run(command, owner_of=self.place)
