"""Settings for every test, and the machines that tests in more than one file start from."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.environments import environment, index, installer
from tests.support.machines import LinuxMachine, WindowsMachine
from tests.support.machines.gpus import T4
from tests.support.machines.linux_parts import equip
from tests.support.mirror import serving
from tests.support.stand_in_nvml import StandInNvml

__all__ = ["environment", "index", "installer"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
)
settings.load_profile("seeded")

# As the command itself does: by default Python looks for garbage far more often than there is any.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()  # the modules and the collected tests stay to the end, so no search for garbage need visit them


@pytest.fixture(autouse=True)
def _private_state(tmp_path_factory, monkeypatch):
    """Bugs surface as tracebacks, and nothing lands in the developer's own folders."""
    monkeypatch.setenv("CUDAFIX_DEBUG", "1")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    for name in ("CUDAFIX_MATRIX", "CUDAFIX_TORCH_MIRROR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDAFIX_NVIDIA_MIRROR", "http://127.0.0.1:9")
    monkeypatch.setenv("CUDAFIX_RETRY_SECONDS", "0")
    # Live tests install for a stated GPU. A machine that has another refuses that, unless it is a cluster's.
    if os.path.exists("/sys/module/nvidia"):
        monkeypatch.setenv("SLURM_CONF", os.devnull)
    former = os.umask(0o022)
    yield
    os.umask(former)


@pytest.fixture
def machine(tmp_path):
    """Linux and nothing else."""
    return LinuxMachine(tmp_path / "root")


@pytest.fixture
def gpu_machine(machine):
    """A T4 and a working driver."""
    machine.gpu()
    machine.driver()
    return machine


@pytest.fixture
def tensorflow_machine(gpu_machine):
    """TensorFlow 2.10 on a system-wide CUDA 11.2, whose library folder is `.lib`."""
    gpu_machine.lib = gpu_machine.toolkit("11.2.152", cudnn="8.1.1")
    gpu_machine.venv()
    gpu_machine.tensorflow()
    return gpu_machine


@pytest.fixture
def torch_machine(gpu_machine):
    """PyTorch 2.7.1 on NVIDIA's wheels."""
    gpu_machine.venv()
    gpu_machine.torch()
    return gpu_machine


@pytest.fixture
def cached_machine(tensorflow_machine):
    """The TensorFlow machine with its loader cache written, so that later damage leaves the cache behind."""
    tensorflow_machine.ldconfig()
    return tensorflow_machine


@pytest.fixture
def unlinked_cudnn(tensorflow_machine):
    """The TensorFlow machine without its libcudnn.so.8 symlink."""
    tensorflow_machine.remove(f"{tensorflow_machine.lib}/libcudnn.so.8")
    tensorflow_machine.ldconfig()
    return tensorflow_machine


@pytest.fixture
def venv_machine(machine):
    """A T4, driver 570 and an empty environment of Python 3.11."""
    return equip(machine, T4)


@pytest.fixture
def booted_machine(tmp_path):
    """Ubuntu with a running kernel's files, and no GPU."""
    return LinuxMachine(tmp_path / "root").boot()


@pytest.fixture
def unloaded_t4(booted_machine):
    """A T4 whose packaged driver is installed and not loaded."""
    return booted_machine.gpus(T4).install_driver()


@pytest.fixture
def loaded_t4(unloaded_t4):
    """A T4 whose packaged driver is loaded."""
    return unloaded_t4.load_driver()


@pytest.fixture
def bare_windows(tmp_path):
    """Windows, with only Intel's graphics."""
    return WindowsMachine(tmp_path / "drives")


@pytest.fixture
def gpu_windows(bare_windows):
    """Windows with an RTX 2060 on driver 551.61."""
    bare_windows.gpu()
    bare_windows.driver()
    return bare_windows


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """A loopback server that stands in for NVIDIA's."""
    yield from serving(monkeypatch, tmp_path / "cache")


@pytest.fixture
def nvml(tmp_path, monkeypatch):
    """A stand-in for NVML's library, which child processes load."""
    stand_in = StandInNvml(tmp_path / "nvml")
    for name, value in stand_in.variables.items():
        monkeypatch.setenv(name, value)
    return stand_in
