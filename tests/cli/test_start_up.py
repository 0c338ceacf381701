"""What a healthy check imports, since imports are half of its time and its memory."""

import subprocess
import sys


def test_a_healthy_check_imports_nothing_heavy(torch_machine):
    code = "import sys\nfrom cudafix.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *torch_machine.arguments()], capture_output=True, text=True)
    imported = set(done.stdout.splitlines()[-1].split())
    assert done.returncode == 0 and "cudafix.rules.engine" in imported
    assert imported.isdisjoint({"hashlib", "packaging.utils", "requests", "yaml", "tomlkit", "cudafix.solver"})
