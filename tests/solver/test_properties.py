"""Whatever is asked on whatever machine, a solved stack agrees with the look-ups that the rules use."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compat_matrix
from compat_matrix import coverage
from compat_matrix.versions import major, numbers
from cudafix.planning.described import described_target
from cudafix.planning.plans import plan_stack
from cudafix.projects import parse_specs
from cudafix.solver.solution import Conflict
from cudafix.solver.solving import solve

MATRIX = compat_matrix.load()
SPECS = [
    *("torch", "torch==1.13", "torch<2.5", "torch==2.9", "torchvision", "jax", "jax<0.6", "cupy", "cupy==13"),
    *("tensorflow", "tensorflow==1.15", "tensorflow==2.10", "tensorflow==2.18", "onnxruntime", "onnxruntime==1.16"),
    *("caffe", "nvcaffe", "cuda", "cuda==11.8", "cuda==12.6", "cudnn", "cudnn==8.9"),
]
TARGETS = st.builds(
    described_target,
    st.just(MATRIX),
    st.lists(
        st.sampled_from([f"sm_{sm}" for sm in (21, 37, 52, 61, 70, 75, 80, 86, 89, 90, 120)]), min_size=1, max_size=2
    ),
    st.sampled_from(
        ["none", "", "418.67", "470.256.02", "535.183.01", "570.133.07", "580.65.06", "610.43.02", "705.10"]
    ),
    st.sampled_from(
        ["ubuntu18.04", "ubuntu24.04", "debian12", "rocky9", "arch", "linux", "wsl", "windows", "rhel9-aarch64"]
    ),
    st.sampled_from(["", "", "", "3.7", "3.10", "3.12"]),
)


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(SPECS), min_size=1, max_size=2), TARGETS)
def test_a_solved_stack_is_sound_and_a_conflict_has_no_steps(words, target):
    specs = parse_specs(words)
    solution = solve(specs, target, MATRIX)
    if isinstance(solution, Conflict):
        assert solution.clashes
        return
    plan = plan_stack(specs, target, MATRIX)
    cuda, cudnn = plan.stack["cuda"], plan.stack.get("cudnn", "")
    assert plan.steps
    assert numbers(solution.driver + ".999") >= numbers(MATRIX.driver_floor(cuda, target.driver_os))
    for sm in target.sms:
        assert MATRIX.cuda_runs_on(cuda, sm)
        assert not cudnn or MATRIX.cudnn_supports(cudnn, sm, cuda)
        assert (branch := MATRIX.driver_branch(solution.driver)) is None or MATRIX.branch_drives(branch, sm)
        assert all(coverage(build.sms, sm) == "binary" for build in solution.builds if build.sms)
    for build in solution.builds:
        assert not build.pythons or solution.python in build.pythons
        assert not (build.cudnn and build.package) or MATRIX.cudnn_satisfies(cudnn, build.cudnn)
        assert not (build.cudnn and build.framework == "caffe") or major(cudnn) == 7 or major(cuda) < 9
    assert not target.python_version or solution.python in ("", target.python_version)
    chosen = {**plan.stack, "cudnn": cudnn}
    assert all(spec.admits(chosen[spec.name].partition("+")[0]) for spec in specs if spec.versions)
    commands = "\n".join(" ".join(command) for step in plan.steps for command in step.action.commands("/"))
    if target.wsl or not solution.new_driver:
        assert not re.search(r"nvidia-(driver|open)|cuda-drivers|install cuda(-\d+-\d+)?$", commands, re.M)
