"""What a healthy check and a plain plan import, since imports are half of their time and their memory."""

import subprocess
import sys


def modules_imported_by(*arguments):
    code = "import sys\nfrom cudafix.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0
    return set(done.stdout.splitlines()[-1].split())


def test_a_healthy_check_imports_nothing_heavy(torch_machine):
    imported = modules_imported_by(*torch_machine.arguments())
    assert "cudafix.rules.engine" in imported
    assert imported.isdisjoint({"hashlib", "packaging.utils", "requests", "yaml", "tomlkit", "cudafix.solver"})


def test_a_plan_of_specs_imports_no_resolver_and_no_reader_of_projects(torch_machine):
    imported = modules_imported_by("plan", "jax", *torch_machine.arguments())
    assert "cudafix.solver.search" in imported
    assert imported.isdisjoint({"uv", "zipfile", "cudafix.projects.files", "cudafix.remedies"})
