"""Run `cudafix watch`, and save every sample that it judges: recorded_watch.py FILE ARGUMENT..."""

import sys
from pathlib import Path
from unittest.mock import patch

from cudafix.cli.main import main
from cudafix.watch import session
from cudafix.watch.stats import RunStats

if __name__ == "__main__":
    # Last, so that cudafix is still the installed one.
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.recordings import write_watch

    add, watch_job, samples = RunStats.add, session.watch_job, []

    def add_and_keep(stats, sample):
        samples.append(sample)
        add(stats, sample)

    def watch_and_write(*arguments):
        report = watch_job(*arguments)
        write_watch(Path(sys.argv[1]), report.cards, samples)
        return report

    with patch.object(RunStats, "add", add_and_keep), patch.object(session, "watch_job", watch_and_write):
        main(["watch", *sys.argv[2:]])
