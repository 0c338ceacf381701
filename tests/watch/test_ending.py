"""Jobs that die young."""

import sys

import pytest

from cudafix.host.process_limits import Headroom
from cudafix.watch.dashboard import dashboard
from cudafix.watch.ending import Ending
from cudafix.watch.rows import row_of
from cudafix.watch.samples import Card
from cudafix.watch.stats import RunStats
from cudafix.watch.verdicts import verdicts
from tests.support.commands import cudafix_child
from tests.support.samples import phase


def judged(memories, ending):
    stats = RunStats()
    for memory in memories:
        stats.add(
            *phase(1, gpu={"load": 0}, work={"memory": memory}, headroom=Headroom("machine", 7000 - memory, 8192))
        )
    return verdicts(stats, has_job=True, ending=ending)


@pytest.mark.parametrize(
    ("memories", "ending", "peak"),
    [
        (range(600, 6000, 600), Ending(134), "5.3 GiB"),
        (range(600, 6000, 600), Ending(137, True, 6963), "6.8 GiB"),
        ([], Ending(137, True, 6963), "6.8 GiB"),
        ([300, 300], Ending(137, False, 6963), "6.8 GiB"),
        ([1000, 2048], Ending(None, True), "2.0 GiB"),
    ],
)
def test_a_death_by_memory_is_named_with_its_peak(memories, ending, peak):
    (verdict,) = judged(memories, ending)
    assert (verdict.id, verdict.tone) == ("memory.nearly-full", "error") and peak in verdict.evidence[0]


@pytest.mark.parametrize("ending", [Ending(1), Ending(134), Ending(137), Ending(0, True)])
def test_another_ending_is_not_put_down_to_memory(ending):
    (verdict,) = judged([300, 320, 330], ending)
    assert verdict.id == "undecided" and ("longer" in verdict.advice) == (ending.status == 0)


def test_a_real_process_that_outgrows_its_limit(nvml):
    hog = "import time\nheld = []\nwhile True:\n    held.append(b'x' * (24 << 20))\n    time.sleep(0.1)"
    limited = ("sh", "-c", 'ulimit -v 200000; exec "$@"', "sh", sys.executable, "-c", hog)
    verdict = cudafix_child("watch", "--interval", "0.1", "--json", "--", *limited).json["verdicts"][0]
    assert verdict["id"] == "memory.nearly-full" and "ulimit -v" in " ".join(verdict["evidence"])


def test_advice_for_a_starved_gpu_covers_keras():
    stats = RunStats()
    for sample in phase():
        stats.add(sample)
    assert "Keras" in verdicts(stats, has_job=True)[0].advice


def test_each_live_graph_has_a_time_axis():
    cards, (sample,) = [Card(0, "T4")], phase(1)
    rows = [row_of(sample, cards, True) | {"seconds": 2 * second} for second in range(100)]
    text = "\n".join(dashboard("job", cards, sample, rows, 80, 12, colour=False))
    assert text.count("└-1:16───────────now") == 6  # 19 columns of two samples, 2 s apart
