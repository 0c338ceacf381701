"""Output that is full, closed or cut short, and a user with no home."""

import os
import subprocess

import pytest

from tests.support.commands import COMMAND, cudafix_child

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")

LOOKING = ["--help", "matrix --json", "check", "plan --format sh", "repair --dry-run", "snapshot -o -"]


def redirected(redirection, *words):
    return cudafix_child(*words, before=["sh", "-c", f'exec "$@" {redirection}', "sh"])


def into_closed_pipe(*words):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        return subprocess.run([*COMMAND, *words], stdout=pipe, stderr=subprocess.PIPE, timeout=120)


@pytest.mark.slow
@pytest.mark.parametrize("line", LOOKING)
@pytest.mark.parametrize(("redirection", "reason"), [(">/dev/full", "No space left"), (">&-", "is closed")])
def test_lost_output_is_said_and_is_no_success(unlinked_cudnn, line, redirection, reason):
    about = [] if line.startswith(("--", "matrix")) else unlinked_cudnn.arguments()
    result = redirected(redirection, *line.split(), *about)
    assert result.status == 2
    assert len(result.err.splitlines()) == 1
    assert reason in result.err


def test_a_reader_that_leaves_early_changes_no_status(unlinked_cudnn):
    for words, status in (
        (["matrix"], 0),
        (["check", *unlinked_cudnn.arguments()], 1),
        (["watch", "--interval", "0.1"], 0),
    ):
        done = into_closed_pipe(*words)
        assert (done.returncode, done.stderr) == (status, b"")


@pytest.mark.slow
@pytest.mark.parametrize("redirection", [">/dev/full 2>/dev/full", ">&- 2>&- <&-"])
def test_a_repair_and_its_undo_go_on_without_any_output(unlinked_cudnn, redirection):
    before = unlinked_cudnn.state()
    assert redirected(redirection, "repair", "--yes", *unlinked_cudnn.arguments()).status == 0
    assert unlinked_cudnn.faults() == []
    assert redirected(redirection, "undo", "--yes", "--root", unlinked_cudnn.root).status == 0
    assert unlinked_cudnn.state() == before


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_an_error_keeps_its_status_and_stays_off_stdout(redirection):
    for words in (["check", "--strictly"], ["mend"]):
        assert redirected(redirection, *words) == (2, "", "")


def test_a_watched_command_keeps_its_status():
    assert redirected(">/dev/full 2>&-", "watch", "--json", "--", "sh", "-c", "exit 7").status == 7


@pytest.mark.parametrize("line", ["check --json", "history", "undo", "repair --dry-run --only link.missing"])
def test_a_user_with_no_home_and_no_passwd_entry(tmp_path, line):
    nobody = ["unshare", "--user", "--map-user=54321", "--map-group=54321"]
    if subprocess.run([*nobody, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    result = cudafix_child(*line.split(), before=nobody, env={"PATH": os.environ["PATH"]}, cwd=tmp_path)
    assert (result.status, result.err) == (0, "")
    assert list(tmp_path.iterdir()) == []
