"""What tests/gpu/ records, and how it is replayed with no GPU. A file's name says what it must show.

snapshot-healthy-*.json.gz has no error, and snapshot-FAULT.json.gz has that one.
watch-JOB.json.gz has every sample of that job, with its NVML readings.
"""

import gzip

import msgspec
from msgspec.structs import replace

from cudafix.watch.samples import Card, Sample
from cudafix.watch.stats import RunStats
from cudafix.watch.verdicts import verdicts
from tests.support.commands import cudafix

# A card that a busy job heats, or holds at a lowered power limit, is rightly reported as that.
_VERDICTS = {"starved": {"input.starved"}, "busy": {"gpu.bound", "gpu.thermal-throttling", "gpu.power-throttling"}}


class Watch(msgspec.Struct):
    cards: list[Card]
    samples: list[Sample]


def _without_names(sample):
    """Only these two fields can name a program."""

    def unnamed(work):
        return work and replace(work, busiest_name="the job")

    uses = [
        replace(use, work=unnamed(use.work), competitors=use.competitors and "another program") for use in sample.uses
    ]
    return replace(sample, job=unnamed(sample.job), uses=tuple(uses))


def write_watch(file, cards, samples):
    watch = Watch(list(cards), [_without_names(sample) for sample in samples])
    file.write_bytes(gzip.compress(msgspec.json.encode(watch)))


def read_watch(file):
    return msgspec.json.decode(gzip.decompress(file.read_bytes()), type=Watch)


def _subject(file):
    return file.name.removesuffix(".json.gz").partition("-")[2]


def assert_fits_job(job, verdict_ids):
    assert _VERDICTS[job] & set(verdict_ids), verdict_ids
    assert {"starved": "gpu.bound", "busy": "input.starved"}[job] not in verdict_ids, verdict_ids


def assert_watch_replays(file):
    stats = RunStats()
    for sample in read_watch(file).samples:
        stats.add(sample)
    assert_fits_job(_subject(file), [verdict.id for verdict in verdicts(stats, has_job=True)])


def assert_snapshot_replays(file):
    findings = cudafix("check", "--json", "--from", file).json["findings"]
    errors = [found["id"] for found in findings if found["severity"] == "error"]
    if _subject(file).startswith("healthy"):
        assert errors == [], findings
    else:
        assert _subject(file) in errors, findings


def assert_replays(file):
    (assert_watch_replays if file.name.startswith("watch-") else assert_snapshot_replays)(file)


def is_made_up(file):
    """Tell whether a recording is of a stand-in, or of hardware that was only stated."""
    if file.name.startswith("watch-"):
        return any("Stand-in" in card.name for card in read_watch(file).cards)
    return b'"hardware_is_stated":true' in b"".join(gzip.decompress(file.read_bytes()).split())
