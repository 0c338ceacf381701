"""Replay what scripts/test-gpu recorded on real GPUs, which is kept in tests/recordings/MACHINE/."""

import gzip
from pathlib import Path

import pytest

from cudafix.watch.samples import Card
from tests.support.recordings import assert_replays, is_made_up, write_watch
from tests.support.samples import phase

RECORDINGS = sorted(Path(__file__).parent.glob("recordings/**/*.json.gz"))


@pytest.mark.parametrize("file", RECORDINGS, ids=[f"{file.parent.name}/{file.name}" for file in RECORDINGS])
def test_a_real_gpus_recording_still_gives_its_answer(file):
    assert not is_made_up(file), "a rehearsal's recordings are not kept"
    assert_replays(file)


def test_samples_replay_as_their_own_job_only_and_name_no_program(tmp_path):
    for job in ("starved", "busy"):
        write_watch(tmp_path / f"watch-{job}.json.gz", [Card(0, "Stand-in")], phase(use={"competitors": "caffe"}))
    starved = tmp_path / "watch-starved.json.gz"

    assert_replays(starved)
    with pytest.raises(AssertionError, match=r"input\.starved"):
        assert_replays(tmp_path / "watch-busy.json.gz")
    assert b"caffe" not in gzip.decompress(starved.read_bytes())
    assert is_made_up(starved)


def test_a_snapshot_replays_as_its_own_fault_only(unlinked_cudnn, tmp_path):
    broken = tmp_path / "snapshot-link.missing.json.gz"
    assert unlinked_cudnn.run("snapshot", "-o", broken, "--gpu", "T4", "--driver", "535.183.01").status == 0

    assert_replays(broken)
    assert is_made_up(broken)
    with pytest.raises(AssertionError, match=r"link\.missing"):
        assert_replays(broken.rename(tmp_path / "snapshot-healthy-python0.json.gz"))
