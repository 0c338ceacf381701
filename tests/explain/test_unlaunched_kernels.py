"""A launch that finds no kernel for the GPU does not always say so."""

import pytest

from tests.support.commands import cudafix


def first_cause(text):
    return cudafix("explain", "--json", text).json["findings"][0]["id"]


@pytest.mark.parametrize(
    "text", ["RuntimeError: CUDA error: named symbol not found", "NCCL WARN Cuda failure 'named symbol not found'"]
)
def test_a_symbol_that_is_not_found_points_to_the_architecture(text):
    assert first_cause(text) == "gpu.arch-unsupported"


def test_the_same_words_before_any_launch_do_not():
    assert first_cause("cudaGetDeviceCount() gave Error 500: named symbol not found") != "gpu.arch-unsupported"
