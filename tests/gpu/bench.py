"""The machine under test: how to run cudafix and the witness on it, and where its recordings go."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.commands import COMMAND, Result

HERE = Path(__file__).parent
WITNESS = HERE / "witness.py"
REHEARSED_HARDWARE = ("--gpu", "H100", "--driver", "580.65.06")
REHEARSED_CAPABILITY = [9, 0]


def last_json(result):
    """Frameworks print lines of their own before the witness does."""
    assert result.status == 0, result.out + result.err
    return json.loads(result.out.splitlines()[-1])


def alarms(result, *severities):
    return [found for found in result.json["findings"] if found["severity"] in (severities or ("error", "warning"))]


@dataclass
class Bench:
    folder: Path  # outside the checkout, so that the cudafix that runs is the installed one
    wheels: Path
    out: Path
    is_rehearsal: bool
    capabilities: list = field(default_factory=list)
    _computed: dict = field(default_factory=dict)

    @property
    def device(self):
        return "cpu" if self.is_rehearsal else "cuda"

    @property
    def hardware(self):
        return REHEARSED_HARDWARE if self.is_rehearsal else ()

    def run(self, *command, variables=(), text=""):
        """Run a command whose installers see only the folder of wheels, and whose caches are temporary."""
        settings = {
            "CUDAFIX_DEBUG": "1",
            "CUDAFIX_NVIDIA_MIRROR": "http://127.0.0.1:9",
            "CUDAFIX_TORCH_MIRROR": "http://127.0.0.1:9",
            "CUDAFIX_RETRY_SECONDS": "0",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.wheels),
            "UV_NO_CONFIG": "1",
            "UV_OFFLINE": "1",
            "UV_FIND_LINKS": str(self.wheels),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "UV_CACHE_DIR": str(self.folder / "cache/uv"),
            "CUPY_CACHE_DIR": str(self.folder / "cache/cupy"),
            "XDG_STATE_HOME": str(self.folder / "state"),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        }
        done = subprocess.run(
            list(map(str, command)),
            input=text,
            capture_output=True,
            text=True,
            errors="replace",
            cwd=self.folder,
            env=os.environ | settings | dict(variables),
            timeout=900 if self.is_rehearsal else 120,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def cudafix(self, command, python, *words):
        return self.run(*COMMAND, command, "--python", python, *self.hardware, *words)

    def witness(self, *words, python=sys.executable):
        return last_json(self.run(python, WITNESS, *words))

    def computed(self, python):
        """Return the result of the witness's computation with each of an interpreter's frameworks."""
        if python not in self._computed:
            names = self.witness("frameworks", python=python)
            self._computed[python] = {name: self.run(python, WITNESS, "compute", name, self.device) for name in names}
        return self._computed[python]

    def recording(self, name):
        self.out.mkdir(parents=True, exist_ok=True)
        return self.out / f"{name}.json.gz"
