"""Find the runs of cudafix that are still at work or were cut off."""

import os

from cudafix.host.machine import Host
from cudafix.host.state import store_path
from cudafix.model.snapshot import PythonEnvironment
from cudafix.model.unfinished import MARK, ORIGINALS, UnfinishedRun


def probe_unfinished_runs(host: Host, python: PythonEnvironment | None) -> list[UnfinishedRun]:
    """Return this user's unfinished runs, and anybody's in the environment that is judged."""
    runs = {}
    store = store_path(host.root)
    for run_id in _marks_in(host, store):
        runs[run_id] = UnfinishedRun(run_id, store, changing=host.text(os.path.join(store, MARK + run_id), 4096))
    if python:
        homes = python.site_folders if python.kind == "system" else ()
        for folder in (os.path.join(home, ORIGINALS) for home in (python.prefix, *homes)):
            for run_id in _marks_in(host, folder):
                mark = os.path.join(folder, MARK + run_id)
                runs[run_id] = UnfinishedRun(run_id, host.text(mark, 4096), python.prefix, mark)
    return list(runs.values())


def _marks_in(host: Host, folder: str) -> list[str]:
    return [name.removeprefix(MARK) for name in host.names(folder) if name.startswith(MARK)]
