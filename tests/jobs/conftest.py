import pytest


@pytest.fixture
def two_toolkits(gpu_machine):
    """CUDA 11.2 beside 12.4, which is the default and is in the loader's cache."""
    gpu_machine.toolkit("11.2.152", configured=False)
    gpu_machine.toolkit("12.4.127")
    gpu_machine.ldconfig()
    return gpu_machine
