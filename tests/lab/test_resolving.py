"""`install` from an empty folder, with real wheels. It needs a package index, and about 15 GB."""

import os
import subprocess
import sys

import pytest

from tests.support.lab import PLAIN

HARDWARE = ("--gpu", "H100", "--driver", "580.95.05")
# A user has a journal of their own, where root's runs would be kept in this machine's /var/lib.
AS_A_USER = ("unshare", "--user", "--map-user=54321", "--map-group=54321")
ACTIVATED = ("sh", "-c", '. ./*/bin/activate && exec "$@"', "sh")
CUDAFIX = (sys.executable, "-m", "cudafix")
IMPORTS = {
    "vllm": "import torch, vllm; from vllm import LLM; assert torch.version.cuda",
    "faster-whisper": "import ctypes, faster_whisper; ctypes.CDLL('libcublas.so.12')",
    "torch xformers bitsandbytes": "import bitsandbytes, torch, xformers.ops; assert torch.version.cuda",
}


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("specs", IMPORTS)
def test_an_install_ends_in_a_clean_check_and_a_real_import(specs, installer, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    variables |= PLAIN | {"CUDAFIX_TORCH_MIRROR": "http://127.0.0.1:9/whl", "UV_PYTHON_DOWNLOADS": "never"}
    variables["PIP_CONFIG_FILE"] = os.devnull  # a machine's own constraints would change the answer
    variables["USER"] = "plain"  # PyTorch asks for a name, and /etc/passwd has none for this user

    def run(*command):
        done = subprocess.run([*AS_A_USER, *command], cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)
        return done.stdout

    install = (*CUDAFIX, "install", *specs.split(), *HARDWARE, "--yes")
    if installer == "uv":
        run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, "env")
        run(*ACTIVATED, *install)
    else:  # cudafix makes the environment
        run(*install)
    run(*ACTIVATED, *CUDAFIX, "check", "--strict", *HARDWARE)
    run(*ACTIVATED, "python", "-c", IMPORTS[specs])
    assert "installed already" in run(*ACTIVATED, *CUDAFIX, "plan", *specs.split(), *HARDWARE)
