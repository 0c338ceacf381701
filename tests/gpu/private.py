"""A private copy of an environment's PyTorch, to break and repair.

Its folders are its own and its files are symlinks, so it costs seconds, and deleting or replacing one of them leaves
the original alone. Never write into one.
"""

import json
import os
import shutil
from pathlib import Path

from tests.gpu.bench import WITNESS, alarms
from tests.support.commands import COMMAND
from tests.support.recordings import assert_snapshot_replays


class PrivateCopy:
    def __init__(self, bench, original, folder):
        self.bench, self.folder = bench, folder
        self.prefix = folder / "env"
        self.variables = {"PYTHONPATH": "", "CONDA_PREFIX": ""}
        made = bench.run(original, "-m", "venv", "--without-pip", self.prefix)
        assert made.status == 0, made.words
        self.site = next(self.prefix.glob("lib/python3*/site-packages"))
        self.packages = bench.witness("torch_files", python=original)
        self._originals = {}
        for location, files in self.packages.values():
            for file in files:
                self._link(Path(location, file), self.site / file)

    def _link(self, original, link):
        if original.exists() and not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            if link.parent.suffix == ".dist-info":  # an installer may rewrite these in place
                shutil.copyfile(original, link)
            else:
                link.symlink_to(original)
            if original.suffix != ".pyc":
                self._originals[original] = original.stat().st_mtime_ns

    def changed_originals(self):
        return [path for path, time in self._originals.items() if not path.exists() or path.stat().st_mtime_ns != time]

    def put_first_on_the_library_path(self, folder):
        former = os.environ.get("LD_LIBRARY_PATH")
        self.variables["LD_LIBRARY_PATH"] = f"{folder}:{former}" if former else str(folder)

    def run(self, *command, variables=(), text=""):
        """Run a command in a shell that has just activated the environment, as a user's would."""
        activated = ("bash", "-c", '. "$0/bin/activate" && exec "$@"', self.prefix)
        return self.bench.run(*activated, *command, variables=self.variables | dict(variables), text=text)

    def cudafix(self, *words, text=""):
        return self.run(*COMMAND, *words, *self.bench.hardware, text=text)

    def compute(self, device=None):
        return self.run("python", WITNESS, "compute", "torch", device or self.bench.device)

    def assert_diagnosed(self, fault, failure):
        """`check`, a snapshot, and `explain` on the real failure's text must all name the fault."""
        assert failure.status != 0, "the broken copy works"
        print(failure.err)
        snapshot = self.bench.recording(f"snapshot-{fault}")
        assert self.cudafix("snapshot", "-o", snapshot).status == 0
        checked = self.cudafix("check", "--json")
        assert fault in [found["id"] for found in alarms(checked, "error")], checked.out
        assert_snapshot_replays(snapshot)
        explained = self.cudafix("explain", "--json", "--here", "-", text=failure.err)
        assert [found["id"] for found in alarms(explained)][:1] == [fault], explained.out

    def repair(self, fault):
        """Repair one fault, provided that every step stays in this copy. Return the run's id."""
        plan = self.cudafix("plan", "--json", "--only", fault).json
        steps = [step for step in plan["steps"] if not step["manual"]]
        assert steps, json.dumps(plan, indent=1)
        for step in steps:
            for command in step["commands"]:
                assert str(self.folder) in str(command), f"not run, since it may change the machine: {step}"
        repaired = self.cudafix("repair", "--json", "--yes", "--no-sudo", "--only", fault)
        assert repaired.json["run"] and not repaired.json["failure"], repaired.out + repaired.err
        checked = self.cudafix("check", "--json", "--only", fault)
        assert alarms(checked) == []
        return repaired.json["run"]

    def undo(self, run):
        undone = self.run(*COMMAND, "undo", "--yes", run)
        assert undone.status == 0, undone.words
