"""The catalogue names exactly the faults that can be reported, and docs/faults.md is made from it."""

import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from cudafix.explain.answers import LEAD_TO_WATCH
from cudafix.explain.message_specs import message_specs
from cudafix.faults import FAULTS, MACHINE_FAULT_IDS, new_finding
from cudafix.faults.catalogue import GROUPS
from cudafix.rules.registry import RULES
from tests.support.commands import cudafix

PROJECT = Path(__file__).parents[2]


def ids_of_rules():
    return {fault_id for rule in RULES for fault_id in rule.ids}


def ids_of_messages():
    return {fault_id for spec in message_specs().values() for fault_id in spec.causes or [spec.id]}


def test_the_machine_faults_are_those_that_the_rules_declare():
    assert set(MACHINE_FAULT_IDS) == ids_of_rules()


def test_the_other_faults_are_those_that_only_messages_give():
    assert set(FAULTS) == ids_of_rules() | ids_of_messages() | set(LEAD_TO_WATCH)


def test_no_id_is_listed_twice():
    assert len(FAULTS) == sum(len(group) for group in GROUPS.values())


def test_every_pattern_that_a_message_follows_matches_a_fault():
    patterns = {pattern for spec in message_specs().values() for pattern in spec.follows}
    assert [pattern for pattern in patterns if not any(fnmatchcase(each, pattern) for each in FAULTS)] == []


def test_the_manual_is_current(tmp_path):
    subprocess.run([sys.executable, PROJECT / "scripts/write-fault-docs", tmp_path / "faults.md"], check=True)
    written = (tmp_path / "faults.md").read_text()
    assert (PROJECT / "docs/faults.md").read_text() == written, "run scripts/write-fault-docs"


@pytest.mark.parametrize(
    ("given", "summary"),
    [
        ({"values": {"driver": "470.82", "cuda": "12.1"}}, "Driver 470.82 is too old for CUDA 12.1"),
        ({"values": {"driver": "", "cuda": "{12}"}}, "The driver is too old for CUDA {12}"),
        ({}, FAULTS["driver.too-old"].title),
        ({"values": {"cuda": "12.1"}, "summary": "Its own words"}, "Its own words"),
    ],
)
def test_a_finding_has_the_most_exact_summary_that_its_values_allow(given, summary):
    finding = new_finding("driver.too-old", severity="error", subject="torch", evidence=(), **given)
    assert finding.summary == summary
    assert finding.advice == FAULTS["driver.too-old"].advice


def test_only_takes_a_fault_of_texts_in_explain_alone(machine):
    assert machine.run("check", "--only", "gpu.busy").status == 2
    assert cudafix("explain", "cuda runtime error (46)", "--only", "gpu.busy").status == 1


def test_a_misspelt_id_gets_the_same_hint_from_check_and_explain(machine):
    checked = machine.run("check", "--only", "driver.to-old")
    explained = cudafix("explain", "cuda runtime error (46)", "--only", "driver.to-old")
    assert "driver.too-old" in checked.err
    assert explained.err == checked.err
