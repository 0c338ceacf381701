"""`check`, `why` and `verify` on the machine as it is, held to what its frameworks really do."""

import os
from functools import cache

import pytest
from elftools.elf.elffile import ELFFile

from tests.gpu.bench import alarms, last_json
from tests.support.recordings import assert_snapshot_replays


def working(bench, python):
    return {name: result for name, result in bench.computed(python).items() if result.status == 0}


def test_every_framework_computes_without_cudafix(bench, python):
    """If this fails, the fault is the machine's, and `check` may be right to raise an alarm."""
    if not bench.computed(python):
        pytest.skip("this interpreter has no framework for a GPU: name another with --python")
    assert {name: result.err[-1500:] for name, result in bench.computed(python).items() if result.status} == {}


def test_check_raises_no_false_alarm(bench, python, request):
    snapshot = bench.recording(f"snapshot-healthy-{request.node.callspec.id}")
    assert bench.cudafix("snapshot", python, "-o", snapshot).status == 0
    checked = bench.cudafix("check", python, "--json")
    print(bench.cudafix("check", python).out)
    assert checked.json["gpus"] and checked.json["stack"].get("driver")
    assert alarms(checked, "error") == []
    assert_snapshot_replays(snapshot)
    # A build for the CPU beside the others deserves its warning.
    true_warnings = ["framework.cpu-only", *request.config.getoption("known")]
    assert [found for found in alarms(checked, "warning") if found["id"] not in true_warnings] == []


def soname(path):
    with open(path, "rb") as file:
        for segment in ELFFile(file).iter_segments("PT_DYNAMIC"):
            for tag in segment.iter_tags("DT_SONAME"):
                return tag.soname
    return os.path.basename(path)


def test_why_names_the_files_that_each_framework_maps(bench, python):
    @cache
    def answers(name):
        return bench.cudafix("why", python, "--json", name).json["answers"]

    if not working(bench, python):
        pytest.skip("no framework works")
    compared, wrong = set(), []
    for framework, result in working(bench, python).items():
        mapped = {}
        for path in last_json(result):
            mapped.setdefault(soname(path), []).append(path)
        for name, paths in mapped.items():
            # A library that only the driver or another library opens by itself has nothing that is known to need it.
            for answer in answers(name):
                if answer["needed_by"] and framework in answer["for"].lower().replace(" ", ""):
                    compared.add((framework, name))
                    if not answer["resolved"] or os.path.realpath(answer["resolved"]) not in paths:
                        wrong.append(f"{framework} maps {paths}, and why says {answer['resolved']}")
    print(f"Compared {len(compared)}: {sorted(compared)}")
    assert wrong == []
    assert compared and (bench.is_rehearsal or "libcuda.so.1" in {name for _, name in compared})


def test_verify_passes_with_each_framework(bench, python):
    if bench.is_rehearsal:
        pytest.skip("only a GPU can pass")
    verified = bench.cudafix("verify", python, "--json")
    print(verified.out)
    passed = [stage["rung"] for stage in verified.json["rungs"] if stage["status"] == "passed"]
    assert {"driver", "copy", "kernel"} <= set(passed)
    assert [[each["major"], each["minor"]] for each in verified.json["devices"]] == bench.capabilities
    assert passed.count("framework") >= len(working(bench, python))
    assert "verify.model-differs" not in [found["id"] for found in verified.json["findings"]]
    assert verified.json["passed"] == (working(bench, python) == bench.computed(python))
