"""`watch` on a job that starves its GPU, and on one that keeps it busy."""

import sys

import pytest

from tests.gpu.bench import HERE
from tests.support import recordings
from tests.support.stand_in_nvml import StandInNvml

SECONDS = 12
REHEARSED_LOADS = {"starved": "20-28", "busy": "97-100"}


@pytest.mark.parametrize("job", ["starved", "busy"])
def test_watch_names_the_bottleneck(bench, torch_python, job, tmp_path):
    variables = {}
    if bench.is_rehearsal:
        nvml = StandInNvml(tmp_path / "nvml")
        nvml.set({"name": "Stand-in", "load": REHEARSED_LOADS[job]})
        variables = nvml.variables
    file = bench.recording(f"watch-{job}")
    command = (torch_python, HERE / "jobs.py", job, bench.device, SECONDS)

    watched = bench.run(
        sys.executable,
        HERE / "recorded_watch.py",
        file,
        "--json",
        "--interval=0.5",
        "--",
        *command,
        variables=variables,
    )

    assert watched.status == 0, watched.words
    print(watched.out)
    recordings.assert_fits_job(job, [verdict["id"] for verdict in watched.json["verdicts"]])
    recordings.assert_watch_replays(file)
