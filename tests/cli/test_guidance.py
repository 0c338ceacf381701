"""What a newcomer is told: each message is true of their machine, and leads to a command that works."""

import pytest
from markdown_it import MarkdownIt

from cudafix.actions.base import Manual
from cudafix.actions.plan import Plan, Step
from cudafix.actions.system import RefreshCache
from cudafix.cli.plan import show_planned
from cudafix.execution import running
from cudafix.execution.journal import Elevated
from cudafix.execution.store import Store
from cudafix.exports.markdown import markdown
from cudafix.faults import FAULTS, MACHINE_FAULT_IDS
from cudafix.model.findings import Finding
from cudafix.model.notes import Note
from cudafix.model.request import Request
from cudafix.remedies.steps import advice_step
from cudafix.ui.page import Page
from cudafix.ui.plans import describe_steps
from tests.support.commands import cudafix
from tests.support.machines import LinuxMachine
from tests.support.machines.gpus import GTX_1080_TI, T4
from tests.support.machines.linux_parts import equip

ELSEWHERE = ("--gpu", "1080 Ti", "--os", "ubuntu22.04")


@pytest.fixture
def relinked_machine(tensorflow_machine):
    """Its one run has made `.link_made`."""
    machine = tensorflow_machine
    machine.link_made = f"{machine.lib}/libcudnn.so.8"
    machine.ldconfig()
    machine.remove(machine.link_made)
    assert machine.run("repair", "--yes").status == 0
    return machine


@pytest.fixture
def login_node(machine):
    machine.write("/etc/slurm/slurm.conf", "")
    return machine


def status_of(machine):
    return machine.run("history", "--json").json["runs"][-1]["status"]


@pytest.mark.parametrize("words", [["history"], ["undo", "--dry-run"]])
def test_the_suggested_undo_is_of_the_same_system(relinked_machine, words):
    _, *suggested = relinked_machine.run(*words).last_command
    assert suggested[-2:] == ["--root", str(relinked_machine.root)]
    assert cudafix(*suggested, "--yes").status == 0
    assert status_of(relinked_machine) == "undone"


def test_an_undo_that_took_nothing_back_leaves_the_run_done(relinked_machine):
    relinked_machine.link(relinked_machine.link_made, "libcudnn.so.8.9")
    result = relinked_machine.run("undo", "--yes")
    assert result.status == 1 and "Nothing was taken back" in result.words
    assert status_of(relinked_machine) == "done"


def test_undo_with_no_sudo_leaves_roots_part_to_root(relinked_machine, monkeypatch):
    (run,) = Store(str(relinked_machine.root)).runs()
    run.record(Elevated())
    monkeypatch.setattr(running, "through_sudo", lambda *_: pytest.fail("sudo was called"))
    result = relinked_machine.run("undo", "--yes", "--no-sudo")
    assert result.status == 1 and f"As root, run: `cudafix undo {run.id}" in result.words
    assert status_of(relinked_machine) == "partly undone"


def test_a_driver_fault_is_shown_without_talk_of_python(tmp_path):
    rig = LinuxMachine(tmp_path / "root").boot().gpus(T4).install_driver().load_driver()
    assert "--python" in rig.run("check").out
    rig.load_driver("535.183.01")
    result = rig.run("check")
    assert "driver.version-mismatch" in result.out and "--python" not in result.out


def test_a_login_node_is_told_how_to_judge_the_gpu_nodes(login_node):
    assert "srun" in login_node.run("check").out
    assert "srun" not in login_node.run("check", "--gpu", "A100", "--driver", "535").out


def test_a_stated_driver_that_cudafix_does_not_know_is_remarked_on(machine):
    assert "newest that cudafix knows" in machine.run("check", "--driver", "999").words
    assert "newest that cudafix knows" not in machine.run("check", "--driver", "535").words
    assert "but a CUDA version" in machine.run("check", "--driver", "12.2").words
    assert "53.5 is not a driver version. " in machine.run("check", "--driver", "53.5").words


def test_a_library_that_nothing_asks_for_ends_in_a_next_step(torch_machine):
    assert torch_machine.run("why", "libcudnn.so.7").words.endswith("--python or --for.")


def test_an_environment_that_is_not_active_is_not_activated_again(torch_machine):
    torch_machine.variables["CUDA_HOME"] = "/gone"
    assert torch_machine.steps()[-1]["title"] == "Activate the environment"
    torch_machine.variables["VIRTUAL_ENV"] = "/srv/env"
    assert torch_machine.steps()[-1]["title"] == "Activate the environment again"


def test_advice_becomes_a_step_under_the_catalogues_title():
    advice = "Power it off, as in v1.2. If it fails again, try another."
    finding = Finding(id="gpu.xid", severity="error", subject="", summary="It hangs", evidence=(), advice=advice)
    step = advice_step(finding)
    assert (step.title, step.reason) == (FAULTS["gpu.xid"].step_title, f"It hangs. {advice}")


def test_every_fault_of_a_machine_has_a_title_for_its_step():
    assert [fault for fault in MACHINE_FAULT_IDS if not FAULTS[fault].step_title] == []


def test_steps_that_wait_are_not_counted_as_by_hand():
    manual = Step(title="", reason="", action=Manual())
    later = Step(title="", reason="", action=RefreshCache(), blocked=True)
    assert describe_steps(Plan(steps=(manual, later, later))) == "3 steps: 1 by hand, and 2 for a later run."


def test_a_plan_that_waits_only_for_leave_to_disrupt_names_the_flag(capsys):
    step = Step(title="Reload", reason="", action=RefreshCache(), blocked=True, disrupts="It stops a job.")
    show_planned(Plan(steps=(step,)), Request(), "repair")
    assert capsys.readouterr().out.splitlines()[-1] == "  cudafix repair --allow-disruption"


def test_markdown_shows_our_commands_as_code():
    note = "Run `conda activate ./a_b<i>`, then `cudafix verify`."
    *_, children = (
        token.children for token in MarkdownIt().parse(markdown(Plan(notes=(Note(note),)))) if token.children
    )
    assert [child.content for child in children] == [
        "Run ",
        "conda activate ./a_b<i>",
        ", then ",
        "cudafix verify",
        ".",
    ]


def test_a_dockerfile_keeps_the_notes_that_hold_in_an_image():
    result = cudafix("plan", "tensorflow==2.3", *ELSEWHERE, "--format", "dockerfile")
    comments = result.out.partition("\nFROM")[0]
    assert "protobuf 4 rejects" in comments and "Afterwards" not in comments


def test_an_environment_that_is_not_there_is_told_how_to_get_a_new_one(tmp_path):
    result = cudafix("install", "torch", "--python", tmp_path / "new")
    assert result.status == 2 and "For a new one" in result.words


def test_a_missing_offline_folder_stops_an_install_before_it_makes_an_environment(tmp_path, monkeypatch):
    (tmp_path / "micromamba").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.chdir(tmp_path)
    words = ("tensorflow==2.3", "--gpu", "T4", "--driver", "550", "--offline", "wheels", "--yes")
    result = cudafix("install", *words)
    assert result.status == 2 and "--dry-run" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["micromamba"]


def test_a_message_may_be_pasted_without_quotes(tmp_path):
    result = cudafix("explain", "--json", "libcudnn.so.7:", "cannot", "open", "shared", "object", "file")
    assert result.json["findings"][0]["id"] == "library.missing"
    (log := tmp_path / "a.log").write_text("text")
    assert "reads one file" in cudafix("explain", log, log).err


def test_other_tools_words_lead_to_ours():
    assert cudafix("help", "plan") == cudafix("plan", "--help")
    assert cudafix("help") == cudafix("--help")
    assert "Did you mean repair?" in cudafix("fix").err


def test_an_install_on_a_login_node_says_how_to_learn_the_driver_and_where_the_files_go(login_node):
    usage_error = login_node.run("plan", "torch")
    assert usage_error.status == 2 and "srun" in usage_error.words
    notes = " ".join(login_node.run("plan", "torch", "--gpu", "A100", "--json").json["notes"])
    assert "give it with --driver" in notes and "quota" in notes


def test_a_driver_beyond_the_matrix_is_blamed_only_for_the_gpu_that_is_too_old(machine):
    assert "newest that cudafix knows" in machine.run("plan", "torch", "--gpu", "H100", "--driver", "999").words
    result = machine.run("plan", "jax", "--gpu", "V100", "--gpu", "H100", "--driver", "999", "--json")
    assert result.json["conflicts"][0] == "Driver 999 does not support the Tesla V100 (sm_70)."


@pytest.fixture
def too_new_torch(machine):
    equip(machine, GTX_1080_TI, driver="535.183.01").torch("2.9.1", "13.0.48", "9.13.0.50", "sm_75 sm_80")
    return machine


def test_what_one_fix_covers_is_not_called_a_result(too_new_torch):
    (finding,) = too_new_torch.findings()
    assert finding["evidence"][-1].startswith("The same fix covers this: The driver is too old")


def test_removing_another_frameworks_wheels_is_said_with_a_way_to_keep_it(too_new_torch):
    reason = too_new_torch.steps("tensorflow")[0]["reason"]
    assert "PyTorch may no longer import" in reason
    both = reason.split("`")[1].split()[2:]
    stack = too_new_torch.run("plan", "--json", *both).json
    assert {"torch", "tensorflow"} <= set(stack["stack"])
    assert not any("no longer import" in step["reason"] for step in stack["steps"])


def test_an_old_tutorials_version_is_understood_and_its_pins_take_one_note():
    plan = cudafix("plan", "tensorflow==1.x", *ELSEWHERE, "--json").json
    assert plan["stack"]["tensorflow"] == "1.15.5"
    (pins,) = (note for note in plan["notes"] if "protobuf" in note)
    assert "numpy<1.20" in pins


def test_a_command_in_a_sentence_is_broken_only_if_no_line_holds_it():
    page = Page(width=30)
    page.prose("Afterwards, do run `cudafix verify --json`.")
    page.prose(f"Run `{'word ' * 10}end`.")
    assert page.lines[1] == "`cudafix verify --json`." and max(map(len, page.lines)) <= 30
