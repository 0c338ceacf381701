"""Files that a release has written open in every later one. A released folder here is never edited."""

import copy
import gzip
import json
import os
import subprocess
from pathlib import Path

import msgspec
import pytest

from compat_matrix.overlays import read_overlay
from cudafix import __version__
from cudafix.execution.journal import Journal
from cudafix.planning.saved import read_saved_plan
from cudafix.snapshots.saved import read_snapshot
from tests.formats.shapes import all_tags, losses, shapes, tags_in
from tests.support.commands import cudafix

HERE = Path(__file__).parent
RUN = "var/lib/cudafix/runs/20260101-000000-0000"


def each(pattern):
    files = sorted(HERE.glob(f"*/{pattern}"))
    assert files
    return pytest.mark.parametrize("file", files, ids=lambda file: str(file.relative_to(HERE)))


def stored(file):
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    return list(map(json.loads, content.splitlines())) if file.suffix == ".jsonl" else json.loads(content)


def dropped(written, read, path=""):
    """Where reading has lost or changed what was written."""
    if isinstance(written, dict) and isinstance(read, dict):
        return [lost for key in written for lost in dropped(written[key], read.get(key, ...), f"{path}.{key}")]
    if isinstance(written, list) and isinstance(read, list | tuple) and len(read) >= len(written):
        return [lost for number, item in enumerate(written) for lost in dropped(item, read[number], f"{path}.{number}")]
    return [] if written == read or (read is ... and not written) else [path]  # an empty default is not written again


@each("shapes.json.gz")
def test_no_tag_or_stored_field_is_lost(file):
    assert losses(stored(file), shapes()) == []


@pytest.mark.parametrize(
    ("struct", "change", "said"),
    [
        ("SetLink", lambda s: s["properties"]["kind"].update(enum=["Link"]), "can no longer be SetLink"),
        ("Entry", lambda s: s["properties"].pop("target"), "target is gone"),
        ("Started", lambda s: s["required"].append("host"), "host needs a default"),
        ("Ended", lambda s: s["properties"]["status"]["enum"].remove("done"), "can no longer be done"),
        ("Gpu", lambda s: s["properties"]["slot"].update(type="integer"), "slot can no longer be string"),
        ("Compensation", lambda s: s["properties"]["last"].update(default=True), "last has another default"),
    ],
)
def test_a_loss_is_noticed(struct, change, said):
    changed = copy.deepcopy(now := shapes())
    change(changed["$defs"][struct])
    assert any(loss.endswith(said) for loss in losses(now, changed))


def test_this_release_has_frozen_every_action_and_record_that_it_had():
    folder = HERE / __version__
    assert folder.is_dir(), "run scripts/freeze-formats"
    files = [*folder.glob("plan-*"), *folder.glob("journal-*")]
    assert tags_in(list(map(stored, files))) == all_tags(stored(folder / "shapes.json.gz"))


@each("snapshot-*")
def test_a_snapshot_opens_whole_and_is_judged(file):
    written = stored(file)
    assert dropped(written, msgspec.to_builtins(read_snapshot(str(file)))) == []
    errors = {fault["id"] for fault in written["verdict"]["faults"] if fault["severity"] == "error"}
    assert errors and errors <= {f["id"] for f in cudafix("check", "--from", file, "--json").json["findings"]}
    assert errors <= {id for step in cudafix("plan", "--from", file, "--json").json["steps"] for id in step["fixes"]}


@each("plan-*")
def test_a_plan_is_read_whole(file):
    written, saved = stored(file), read_saved_plan(file.name, file.read_bytes())
    for_people = ("stack", "conflicts", "notes", "commands", "undo", "manual")
    assert [p for p in dropped(written, msgspec.to_builtins(saved)) if p.rpartition(".")[2] not in for_people] == []
    assert [step.manual for step in saved.steps] == [step["manual"] for step in written["steps"]]


def status_of(records):
    """Pruning leaves a run's status as it was, and a run with no end was cut off."""
    *_, last = (record for record in records if record["record"] != "Pruned")
    return last.get("status", "partly undone" if last["record"] in ("Reverted", "Reopened") else "interrupted")


@each("journal-*")
def test_a_journal_opens_whole_and_is_listed(file, tmp_path):
    written = stored(file)
    assert dropped(written, msgspec.to_builtins(Journal(file.read_bytes()).records)) == []
    (tmp_path / RUN).mkdir(parents=True)
    (tmp_path / RUN / "journal.jsonl").write_bytes(file.read_bytes())
    (run,) = cudafix("history", "--root", tmp_path, "--json").json["runs"]
    assert (run["command"], run["status"]) == (written[0]["command"], status_of(written))


def contents(tree):
    paths = (path for path in tree.rglob("*") if "var" not in path.relative_to(tree).parts and not path.is_dir())
    return {path.relative_to(tree): os.readlink(path) if path.is_symlink() else path.read_bytes() for path in paths}


@each("repair.tar.gz")
def test_a_repair_is_undone(file, tmp_path):
    subprocess.run(["tar", "--no-same-owner", "-xf", file, "-C", tmp_path], check=True)
    before, after = tmp_path / "before", tmp_path / "after"
    (journal,) = after.rglob("journal.jsonl")
    records = stored(journal)
    for entry in filter(None, (record.get("before") for record in records)):
        entry.update(uid=os.getuid(), gid=os.getgid())  # they were root's, and are now this user's
    journal.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert contents(after) != contents(before)
    result = cudafix("undo", "--root", after, "--yes")
    assert result.status == 0 and contents(after) == contents(before), result.words


@each("overlay.csv")
def test_an_overlay_is_read_whole(file):
    tables = [line.strip("[]") for line in file.read_text().splitlines() if line.startswith("[")]
    assert [row.table for row in read_overlay(str(file))] == tables
    assert cudafix("matrix", "--matrix", file, "--json").json["overlay_rows"] == len(tables)
