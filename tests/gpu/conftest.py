"""Tests on a real GPU. Run with: scripts/test-gpu"""

import sys
from pathlib import Path

import pytest

from tests.gpu.bench import REHEARSED_CAPABILITY, Bench
from tests.gpu.private import PrivateCopy


def pytest_addoption(parser):
    parser.addoption("--python", action="append", help="An interpreter that has frameworks. Repeatable.")
    parser.addoption("--wheels", default=".gpu-wheels", help="The folder that scripts/fill-gpu-wheels made.")
    parser.addoption("--out", default="build/gpu", help="The folder for recordings.")
    parser.addoption("--known", action="append", default=[], help="A warning that is true of this machine. Repeatable.")
    parser.addoption("--rehearse", action="store_true", help="With no GPU, run all that a CPU can.")


def _pythons(config):
    return config.getoption("python") or [sys.executable]


def pytest_generate_tests(metafunc):
    if "python" in metafunc.fixturenames:
        pythons = _pythons(metafunc.config)
        metafunc.parametrize("python", pythons, ids=[f"python{number}" for number in range(len(pythons))])


@pytest.fixture(scope="session")
def bench(pytestconfig, tmp_path_factory):
    wheels, out = (Path(pytestconfig.getoption(name)).resolve() for name in ("wheels", "out"))
    is_rehearsal = pytestconfig.getoption("rehearse")
    bench = Bench(tmp_path_factory.mktemp("bench"), wheels, out / "rehearsal" if is_rehearsal else out, is_rehearsal)
    bench.capabilities = [REHEARSED_CAPABILITY] if is_rehearsal else bench.witness("gpus")
    if not bench.capabilities:
        pytest.skip("NVIDIA's driver offers no GPU here")
    return bench


@pytest.fixture(scope="session")
def torch_python(bench, pytestconfig):
    """The first interpreter that has PyTorch for CUDA."""
    for python in _pythons(pytestconfig):
        if "torch" in bench.witness("frameworks", python=python):
            return python
    pytest.skip("needs PyTorch for CUDA: name its interpreter with --python")


@pytest.fixture
def private(bench, torch_python, tmp_path):
    copy = PrivateCopy(bench, torch_python, tmp_path)
    if not any(name.startswith("nvidia-cublas") for name in copy.packages):
        pytest.skip("needs a PyTorch that takes CUDA from NVIDIA's wheels")
    yield copy
    assert copy.changed_originals() == []
