"""`check` and `repair` on environments of real wheels, against judges that owe nothing to cudafix.

The cases are in tests/support/package_cases.py; pick one with -k. They need a package index.
-s shows what the judge and cudafix said.
"""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.lab import LAB, built
from tests.support.mirror import Mirror
from tests.support.package_cases import BROKEN, HEALTHY, Broken, Case, Healthy
from tests.support.real_environment import RealEnvironment


@pytest.fixture
def environment(case: Case, sandbox):
    built("torch")
    if case.has_toolkit and not Path("/usr/local/cuda/bin/nvcc").exists():
        pytest.skip("needs a toolkit in /usr/local/cuda")
    folder = Path(tempfile.mkdtemp(prefix="packages-", dir=LAB))
    try:
        with Mirror() as empty_mirror:
            made = RealEnvironment(sandbox, folder / "env", case.gpu, case.driver, empty_mirror.url)
            fill(made, case)
            yield made
    finally:
        shutil.rmtree(folder)


def fill(environment: RealEnvironment, case: Case) -> None:
    if case.conda:
        environment.clone_conda(case.conda)
    else:
        environment.create(case.python)
    for part, pattern in case.packages_of:
        environment.link_packages(part, pattern)
    if case.uninstall:
        environment.uv_pip("uninstall", *case.uninstall)
    if case.install:
        environment.uv_pip("install", "--only-binary=:all:", *case.install)
    if case.force:
        environment.uv_pip("install", "--only-binary=:all:", "--no-deps", *case.force)
    environment.set_up_machine(has_toolkit=case.has_toolkit, has_ffmpeg=case.has_ffmpeg)
    environment.shell(case.scripts)
    environment.export(case.variables)


def checked(environment: RealEnvironment) -> tuple[int, list[dict]]:
    """The exit status of `check`, and its errors and warnings."""
    result = environment.cudafix("check", "--json")
    findings = [finding for finding in result.json["findings"] if finding["severity"] != "info"]
    for finding in findings:
        print(finding["severity"], finding["id"], words_of(finding), "->", finding["advice"])
    return result.status, findings


def words_of(finding: dict) -> str:
    return " ".join([finding["summary"], *finding["evidence"]])


def test_there_are_enough_cases():
    assert len(BROKEN) >= 25
    assert len(HEALTHY) >= 10
    assert len([case for case in BROKEN if not case.unmended]) >= 20


@pytest.mark.parametrize("case", HEALTHY, ids=lambda case: case.name)
def test_a_healthy_environment_raises_no_alarm(case: Healthy, environment: RealEnvironment):
    assert case.judge.complaint(environment) == ""

    status, findings = checked(environment)
    assert {(finding["id"], finding["severity"]) for finding in findings} <= {(case.warning, "warning")}
    assert not any("undefined symbol" in words_of(finding) for finding in findings)
    assert status == 0


@pytest.mark.parametrize("case", BROKEN, ids=lambda case: case.name)
def test_a_broken_environment_is_found_and_mended(case: Broken, environment: RealEnvironment):
    complaint = case.judge.complaint(environment)
    print("The judge:", complaint[-700:])
    assert re.search(case.complaint, complaint)

    # Every stage runs before any is asserted, so that one run shows all that is wrong.
    status, findings = checked(environment)
    errors = [finding for finding in findings if (finding["id"], finding["severity"]) == (case.fault, "error")]
    outcome = {
        "check names the fault": bool(errors),
        "check names the package": any(re.search(case.package, words_of(error), re.IGNORECASE) for error in errors),
        "check exits with 1": status == 1,
    }
    if not case.unmended:
        outcome |= repaired(environment, case)
    assert [claim for claim, holds in outcome.items() if not holds] == []


def repaired(environment: RealEnvironment, case: Broken) -> dict[str, bool]:
    """Run `repair`, and say which of the things that should follow do."""
    paths = ("printenv", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CUDA_HOME")
    before = environment.run(*paths).out
    result = environment.cudafix("repair", "--yes")
    complaint = case.judge.complaint(environment)
    print(result.out, result.err, "The judge:", complaint[-700:] or "it works")
    has_set_variables = environment.run(*paths).out != before
    return {
        "repair exits with 0, or waits for an activation": result.status == (3 if has_set_variables else 0),
        "the judge passes it after repair": not complaint,
        "check passes it after repair": checked(environment) == (0, []),
    }
