"""The command: its job, its files and its views."""

import csv
import io
import os
import re
import signal
import subprocess

import pytest

from cudafix.watch.dashboard import dashboard
from cudafix.watch.lines import Lines
from cudafix.watch.rows import History, row_of
from cudafix.watch.samples import Card
from tests.support.commands import COMMAND, cudafix, cudafix_child
from tests.support.samples import phase

QUICKLY = ("watch", "--interval", "0.05")


def test_a_commands_output_and_status_are_its_own(nvml):
    result = cudafix_child(*QUICKLY, "--", "WORD=out", "sh", "-c", "echo $WORD; echo err >&2; exit 7")
    assert (result.status, result.out) == (7, "out\n") and "err\n" in result.err
    assert "It ended with status 7" in result.words and "The samples cannot tell" in result.words


def test_json_is_alone_on_stdout_and_a_killed_command_has_a_shells_status(nvml):
    result = cudafix_child(*QUICKLY, "--json", "sh", "-c", "echo out; kill -9 $$")
    assert (result.status, result.json["status"], result.err) == (137, 137, "out\n")


@pytest.mark.parametrize(("command", "number", "status"), [((), signal.SIGINT, 0), (("sleep", "600"), 15, 143)])
def test_a_signal_after_the_gpu_has_vanished_still_leaves_the_report(nvml, tmp_path, command, number, status):
    words = [*COMMAND, *QUICKLY, "--html", tmp_path / "page", "--csv", tmp_path / "log", "--", *command]
    with subprocess.Popen(
        words, stdout=-1, stderr=subprocess.STDOUT, text=True, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as watch:
        assert "GPU 0 load" in watch.stdout.readline()
        nvml.set({"fault": 15})
        next(line for line in watch.stdout if "GPU is lost" in line)
        watch.send_signal(number)
        assert "The GPU stopped answering" in watch.stdout.read()
    assert watch.returncode == status and "The GPU stopped answering" in (tmp_path / "page").read_text()
    loads = [row["gpu0_load_percent"] for row in csv.DictReader((tmp_path / "log").read_text().splitlines())]
    assert loads[0] and loads[-1] == ""


def test_unknown_stays_unknown_and_text_stays_text_in_every_form(nvml, tmp_path):
    nvml.set({"milliwatts": None, "name": "<script>\x1b[2J"})
    words = (*QUICKLY, "--duration", "0.1", "--csv", tmp_path / "log", "--html", tmp_path / "page")
    result = cudafix(*words)
    page = (tmp_path / "page").read_text()
    assert result.status == 0 and "power unknown" in result.out and "\x1b" not in result.out + page
    assert "Wrote " in result.words
    assert "GPU 0: unknown" in page and not re.search("<script|https?:|src=|href=", page)
    assert {row["gpu0_power_w"] for row in csv.DictReader((tmp_path / "log").read_text().splitlines())} == {""}
    assert cudafix(*words).status == 0, "its own earlier files are replaced"


def test_without_a_driver_it_says_so(nvml):
    nvml.set({"init": 9})
    (verdict, *_) = cudafix(*QUICKLY, "--duration", "0.05", "--json").json["verdicts"]
    assert verdict["id"] == "undecided" and "Driver Not Loaded" in verdict["evidence"][0]


def test_plain_lines_say_at_once_that_there_is_no_gpu_and_the_report_names_a_killer(nvml):
    nvml.set({"init": 9})
    result = cudafix_child(*QUICKLY, "--", "sh", "-c", "sleep 0.5; kill -9 $$")
    assert "] no GPU readings |" in result.err and "killed by SIGKILL" in result.words


def test_a_plain_line_fits_a_terminal_and_stays_one_line_in_a_log():
    (sample,) = phase(1)
    log, terminal = io.StringIO(), io.StringIO()
    terminal.isatty = lambda: True
    for stream in (log, terminal):
        Lines(stream, 80).show(sample, None)
    assert log.getvalue().count("\n") == 1
    assert max(map(len, terminal.getvalue().splitlines())) <= 80
    assert terminal.getvalue().split() == log.getvalue().replace("|", "").split()


def test_a_full_disk_is_reported_after_the_verdict(nvml):
    result = cudafix(*QUICKLY, "--duration", "0.1", "--csv", "/dev/full")
    assert result.status == 1 and "/dev/full is incomplete" in result.words and "Watched" in result.words


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--pid 99999999", "There is no process"),
        ("--pid 0", "There is no process"),
        ("--pid 1 -- true", "two different jobs"),
        ("--interval 0", "out of range"),
        ("--interval nan", "out of range"),
        ("--duration -1", "not a length of time"),
        ("--csv .", "is a folder"),
        ("--csv -", "takes a file"),
        ("--csv nowhere/log", "does not exist"),
        ("--csv a --html ./a", "the same file"),
        ("--csv train.py", "is not from cudafix watch"),
        ("--html train.py", "is not from cudafix watch"),
        ("-- ./nothing", "could not be started"),
    ],
)
def test_bad_input_is_refused_and_costs_no_file(nvml, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("precious")
    result = cudafix("watch", *words.split())
    assert result.status == 2 and message in result.words
    assert (tmp_path / "train.py").read_text() == "precious" and sorted(os.listdir()) == ["nvml", "train.py"]


@pytest.mark.parametrize(("width", "height"), [(80, 21), (200, 50), (60, 12), (30, 5), (5, 1)])
def test_the_graphs_fit_any_terminal(width, height):
    cards, (sample,) = [Card(0, "GTX 1080 Ti")], phase(1, gpu={"power": None})
    lines = dashboard("训练\x1b[2J", cards, sample, [row_of(sample, cards, True)] * 500, width, height, colour=False)
    assert 0 < len(lines) <= height and all(len(line) <= width and "\x1b" not in line for line in lines)
    assert ("⣿" in "".join(lines)) == (height >= 12)


def test_a_day_of_history_keeps_its_shape_in_a_bounded_number_of_points():
    history = History()
    for second in range(86400):
        history.add({"load": 100 if second < 43200 else 0, "power": None})
    loads = [row["load"] for row in history.rows()]
    assert 300 <= len(loads) <= 600 and "power" not in history.rows()[0]
    assert sum(loads) / len(loads) == pytest.approx(50, abs=1) and (loads[0], loads[-1]) == (100, 0)
