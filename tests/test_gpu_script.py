"""scripts/test-gpu, as far as it goes with no wheels and no GPU."""

import os
import subprocess
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "scripts/test-gpu"


def test_an_images_installer_settings_do_not_reach_the_tests(tmp_path):
    (tmp_path / "pip-25.0-py3-none-any.whl").touch()
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nenv\nexit 1\n")
    python.chmod(0o755)
    settings = {"PIP_CONSTRAINT": "/etc/pip/constraint.txt", "UV_SYSTEM_PYTHON": "1"}
    variables = {"PATH": os.environ["PATH"], "PYTHON": str(python), **settings}
    command = [SCRIPT, "--wheels", tmp_path, "--out", tmp_path]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    seen = {line.partition("=")[0] for line in done.stdout.splitlines()}
    assert "PYTHON" in seen and seen.isdisjoint(settings)
