"""The cudafix commands that messages suggest work when they are pasted."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from cudafix.cli.commands import COMMANDS, load_command
from cudafix.cli.next_command import next_command
from cudafix.execution.store import Store
from cudafix.model.preview import TransactionPreview
from cudafix.model.request import Request
from cudafix.ui.page import Page
from cudafix.ui.plans import show_steps
from tests.support.commands import cudafix
from tests.support.machines.gpus import GTX_1080_TI
from tests.support.machines.linux_parts import equip, with_kernels

PACKAGE = Path(__file__).parents[2] / "cudafix"
# In backticks, or a text that is nothing but a command.
SUGGESTION = re.compile(rf"`cudafix ([^`]+)`|\Acudafix ((?:{'|'.join(COMMANDS)})\b[^.,`]*)\Z")
COMPUTED = "{}"


def texts_in(path):
    """Yield each string of a module that is no docstring, with COMPUTED for what an f-string fills in."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    inner = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    inner |= {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else COMPUTED for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in inner:
            yield node.value


def suggestions_in_source():
    paths = [path for path in PACKAGE.rglob("*.py") if re.search('[`"]cudafix ', path.read_text())]
    found = (match for path in paths for text in texts_in(path) for match in SUGGESTION.finditer(text))
    return sorted({match[1] or match[2] for match in found})


def problem_with(suggestion):
    """Say what keeps a command from being accepted. One that a sentence merely names may lack its arguments."""
    name, *rest = shlex.split(re.split(r" [|>]", suggestion)[0])
    if name.startswith(("{", "--")):
        return ""
    if name not in COMMANDS:
        return "no such command"
    command = load_command(name)
    flags = {flag for parameter in command.params for flag in parameter.opts} | {"--help"}
    own = rest[: rest.index("--")] if "--" in rest else rest
    unknown = [word for word in own if word.startswith("--") and "{" not in word and word not in flags]
    if unknown:
        return f"no option {unknown[0]}"
    if rest and not rest[-1].startswith("--") and not re.search(r"\{|\b[A-Z]+\b", suggestion):
        command.make_context(name, rest)
    return ""


def test_every_command_in_a_message_is_real():
    suggestions = suggestions_in_source()
    assert len(suggestions) > 30
    assert {each: problem_with(each) for each in suggestions if problem_with(each)} == {}
    assert problem_with("mend") and problem_with("history --purge")


def follow(result):
    """Run the command that an output ends in, as it is pasted, and agree to it."""
    program, *words = result.last_command
    assert program == "cudafix", result.out
    if words[0] in ("repair", "apply", "undo") and "--dry-run" not in words:
        words.append("--yes")
    followed = cudafix(*words)
    assert followed.status in (0, 1), followed.words
    return followed


def test_the_suggestions_lead_from_a_fault_to_its_repair_and_undo(unlinked_cudnn):
    result = unlinked_cudnn.run("why", "libcudnn.so.8")
    for expected in ("link.missing", "To go ahead", "no fault is left", "Took back"):
        result = follow(result)
        assert expected in result.words
    run_id = unlinked_cudnn.run("history", "--json").json["runs"][0]["id"]
    assert "undone" in follow(unlinked_cudnn.run("undo", run_id)).out


def test_the_suggestions_lead_from_a_snapshot_to_its_plan(unlinked_cudnn, tmp_path):
    checked = follow(unlinked_cudnn.run("snapshot", "-o", tmp_path / "my machine.json"))
    assert "ln -sfn" in follow(checked).out


def test_a_plan_for_another_root_names_the_command_that_applies_it(unlinked_cudnn, tmp_path):
    unlinked_cudnn.run("plan", "--out", tmp_path / "fix.json")
    refused = cudafix("apply", tmp_path / "fix.json")
    _, *words = shlex.split(refused.words.split("`")[1])
    assert (refused.status, cudafix(*words, "--yes").status) == (2, 0)


@pytest.mark.parametrize("stated", [("--driver", "535"), ("--gpu", "A100")], ids=" ".join)
def test_other_hardware_never_leads_to_a_repair_that_refuses_it(unlinked_cudnn, stated):
    planned = follow(unlinked_cudnn.run("check", *stated))
    assert "not this machine's" in planned.words
    assert "To go ahead" in follow(planned).words


def test_the_fix_of_what_an_install_leaves_is_not_a_plan_of_the_same_stack():
    request = Request(specs=("cuda==12.4",), gpus=("T4",), relax=True)
    assert next_command("repair --dry-run", request) == "cudafix plan --gpu T4"
    assert next_command("install", request) == "cudafix install cuda==12.4 --relax --gpu T4"


def test_check_says_that_a_stated_driver_drops_the_gpu(machine):
    equip(machine, GTX_1080_TI, GTX_1080_TI)
    assert machine.faults("--driver", "580") == []
    (finding,) = machine.findings("--driver", "590")
    assert (finding["id"], finding["severity"]) == ("driver.gpu-unsupported", "error")
    _, *words = shlex.split(finding["advice"].split("`")[1])
    assert "to 580" in cudafix(*words).out


def test_relax_takes_the_cuda_that_the_refusal_calls_nearest(machine):
    refusal = equip(machine, GTX_1080_TI, driver="550.107.02").run("plan", "cuda==13").words
    assert "nearest that works is cuda==12.9" in refusal and "--relax to use cuda 12.9" in refusal
    assert machine.run("plan", "cuda==13", "--relax", "--json").json["stack"]["cuda"] == "12.9"


def test_undo_says_only_that_a_run_is_at_work(unlinked_cudnn):
    unlinked_cudnn.run("repair", "--yes")
    unlinked_cudnn.run("undo", "--yes")
    store = Store(str(unlinked_cudnn.root))
    (run,) = store.runs()
    with store.lock():
        store.mark(run.id)
        result = unlinked_cudnn.run("undo", run.id)
    assert (result.status, result.out) == (2, "")
    assert "Wait for it" in result.err


def test_one_screen_gives_one_cuda_for_a_package(machine):
    equip(machine, GTX_1080_TI, driver="470.256.02").nvidia_wheels()
    extension = with_kernels("_ext.so", ("libcudart.so.12",), "sm_61")
    files = {"ctranslate2/__init__.py": "from ctranslate2 import _ext", "ctranslate2/_ext.so": extension}
    machine.wheel("ctranslate2", "4.5.0", files)
    assert re.findall(r"built for CUDA ([\d.]*\d)", machine.run("check").words) == ["12", "12"]


def test_a_line_of_a_file_shows_its_tabs_as_spaces():
    page = Page()
    page.verbatim("-\tCUDA_ARCH := \x1b")
    assert str(page) == "-   CUDA_ARCH := \\x1b"


def test_a_partial_preview_does_not_give_its_count_as_the_whole(unlinked_cudnn):
    page = Page()
    preview = TransactionPreview(added={"torch": "2.7.1"}, is_complete=False)
    show_steps(page, unlinked_cudnn.plan().steps, "/", {0: preview})
    assert "Adds at least 1: torch 2.7.1." in str(page)
