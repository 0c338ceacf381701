"""Find the real parts that scripts/build-lab makes, and run cudafix on them."""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from cudafix.model.request import Request
from cudafix.pipeline.inspection import inspect_machine
from cudafix.verify.arithmetic import shared_problem
from cudafix.verify.frameworks import judge
from tests.support.commands import cudafix

LAB = Path(
    os.environ.get("CUDAFIX_LAB") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cudafix-lab"
)
PLAIN = {"LD_LIBRARY_PATH": "", "CUDA_HOME": "", "CUDA_PATH": ""}
SECONDS = 900


def built(name):
    if not (LAB / f"{name}.done").exists():
        pytest.skip(f"run scripts/build-lab {name}")
    return LAB / name


def part(name):
    if not name.startswith("planned/"):
        return built(name)
    if not (LAB / name / "bin/python").exists():
        pytest.skip(f"run test_planned_requirements.py, which makes {name}")
    return LAB / name


def inspected(name, workload):
    context = inspect_machine(Request(python=str(part(name)), gpus=("T4",), driver="580.65.06", variables=PLAIN))
    return next(pair for pair in context.processes if pair[0].name == workload)


def faults(name, gpu, driver, python=None, **variables):
    python = python or part(name)
    flags = (f"--env={variable}={value}" for variable, value in (PLAIN | variables).items())
    report = cudafix("check", "--json", "--python", python, "--gpu", gpu, "--driver", driver, *flags).json
    return [(found["id"], found["subject"]) for found in report["findings"] if found["severity"] != "info"]


def assert_right_but_not_passed(results):
    assert not results.problem, results.output
    assert [shared_problem().mistake(result.operation, result.values) for result in results.computations] == ["", ""]
    assert judge(results)[0] == "cpu"
    claimed = [replace(result, is_on_gpu=True) for result in results.computations]
    assert judge(replace(results, computations=claimed, seen=["GPU"], mapped=["/lib/libcuda.so.1"]))[0] == ""
