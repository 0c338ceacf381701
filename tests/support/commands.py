"""Run the command line, in this process for speed or as a child where that is the point."""

import io
import json
import os
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from cudafix.cli.main import main

COMMAND = [sys.executable, "-m", "cudafix"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def words(self):
        """All that was said, whatever the line breaks."""
        return " ".join(f"{self.out} {self.err}".replace(" \\\n", " ").split())

    @property
    def last_command(self):
        """The words of the command that the output ends in, as a shell reads them."""
        return shlex.split(self.out.replace("\\\n", "").splitlines()[-1])


def cudafix(*words):
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(word) for word in words])
        except SystemExit as exit:
            status = exit.code
    return Result(status, os.fsdecode(out.buffer.getvalue()), os.fsdecode(err.buffer.getvalue()))


def cudafix_child(*words, before=(), **options):
    done = subprocess.run(
        [*before, *COMMAND, *map(str, words)], capture_output=True, stdin=subprocess.DEVNULL, **options
    )
    return Result(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))


def require_root():
    if os.geteuid() != 0:
        pytest.skip("only root executes a step on the system's settings")
