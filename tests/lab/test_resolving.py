"""`install` from an empty folder, with real wheels. It needs a package index, and room for them in uv's cache."""

import os
import subprocess
import sys

import pytest

from tests.support.lab import PLAIN, SECONDS

HARDWARE = ("--gpu", "H100", "--driver", "580.95.05")
IMPORTS = {
    "vllm": "import torch, vllm; from vllm import LLM; assert torch.version.cuda",
    "faster-whisper": "import ctypes, faster_whisper; ctypes.CDLL('libcublas.so.12')",
    "torch xformers bitsandbytes": "import bitsandbytes, torch, xformers.ops; assert torch.version.cuda",
}


@pytest.mark.parametrize("specs", IMPORTS)
def test_an_install_ends_in_a_clean_check_and_a_real_import(specs, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    variables |= PLAIN | {"CUDAFIX_TORCH_MIRROR": "http://127.0.0.1:9/whl", "UV_PYTHON_DOWNLOADS": "never"}
    variables["PIP_CONFIG_FILE"] = os.devnull  # a machine's own constraints would change the answer

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=SECONDS)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # In an environment of uv's, the wheels are hard links into its cache and take no more room.
    run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, "env")
    activated = ("sh", "-c", '. env/bin/activate && exec "$@"', "sh")
    print(run(*activated, sys.executable, "-m", "cudafix", "install", *specs.split(), *HARDWARE, "--yes"))
    print(run(*activated, sys.executable, "-m", "cudafix", "check", "--strict", *HARDWARE))
    run(*activated, "python", "-c", IMPORTS[specs])
