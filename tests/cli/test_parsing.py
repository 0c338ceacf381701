"""Help, completion and usage errors, and what a check imports."""

import os
import shlex
import subprocess

import pytest

from cudafix import __version__
from cudafix.cli.commands import COMMANDS
from tests.support.commands import COMMAND, cudafix, cudafix_child


def test_the_version():
    assert cudafix("--version") == (0, f"cudafix {__version__}\n", "")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_listed_and_has_help(name):
    assert f"\n  {name} " in cudafix("--help").out
    result = cudafix(name, "-h")
    assert result.status == 0
    assert result.out.startswith(f"Usage: cudafix {name} [OPTIONS]")
    assert "--json" in result.out


def test_the_options_that_choose_a_machine_have_their_own_section():
    options, _, machine = cudafix("plan", "--help").out.partition("Which machine:")
    assert "[SPEC]..." in options
    assert "--format" in options
    assert "--from" in machine
    assert "--from" not in cudafix("repair", "--help").out


@pytest.mark.parametrize(
    "line", ["check --strictly", "check --pid", "why", "check --pid TOKEN=hunter2", "check TOKEN=hunter2"]
)
def test_a_usage_error_has_status_2_and_repeats_no_secret(line):
    result = cudafix(*line.split())
    assert (result.status, result.out) == (2, "")
    assert "--help" in result.err or "--pid" in result.err
    assert max(map(len, result.err.splitlines())) <= 80
    assert "hunter2" not in result.err


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_completion_script(shell):
    result = cudafix("--completion", shell)
    assert result.status == 0
    assert "_CUDAFIX_COMPLETE" in result.out


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("rep", ["repair"]),
        ("check --stri", ["--strict"]),
        ("plan --format d", ["dockerfile"]),
        ("check --only link.mis", ["link.missing"]),
        ("apply pl", []),  # so bash offers files
    ],
)
def test_bash_completes(tmp_path, line, offered):
    program = tmp_path / "cudafix"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    program.chmod(0o755)
    script = f"""
        eval "$(cudafix --completion bash)"
        COMP_WORDS=(cudafix {line}) COMP_CWORD={len(line.split())}
        _cudafix_completion cudafix
        echo "${{COMPREPLY[@]}}"
    """
    variables = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=variables, text=True).split() == offered


def test_a_check_imports_no_other_command_and_nothing_heavy(torch_machine):
    variables = {**os.environ, "PYTHONVERBOSE": "1"}
    result = cudafix_child("check", *torch_machine.arguments(), env=variables)
    imported = {line.split("'")[1] for line in result.err.splitlines() if line.startswith("import '")}
    assert {name for name in COMMANDS if f"cudafix.cli.{name}" in imported} == {"check"}
    assert not imported & {"rich", "pydantic", "requests"}
