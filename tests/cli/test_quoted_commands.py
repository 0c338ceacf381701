"""A command that a sentence quotes is about the machine that was asked about, and can be pasted at any width."""

import re
import shlex
import subprocess

import pytest

from cudafix.cli.commands import load_command
from cudafix.cli.quoted_commands import FLAGS, QuotedCommands
from cudafix.model.preview import TransactionPreview
from cudafix.model.request import Request
from cudafix.ui.page import Page
from cudafix.ui.plans import show_steps
from tests.support.commands import cudafix

MOUNTED = Request(root="/mnt/old disk", python="/env")
ROOT = "--root '/mnt/old disk'"


def quoted_in(result):
    """Return the arguments of each cudafix command that an output quotes."""
    return [shlex.split(command) for command in re.findall("`cudafix ([^`]+)`", result.words)]


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_is_given_only_flags_that_it_has(name):
    shown = [parameter for parameter in load_command(name).params if not getattr(parameter, "hidden", False)]
    assert FLAGS[name] <= {flag for parameter in shown for flag in parameter.opts}


@pytest.mark.parametrize(
    ("asked", "text", "expected"),
    [
        (MOUNTED, "Run `cudafix repair`.", f"Run `cudafix repair {ROOT} --python /env`."),
        (MOUNTED, "`sudo cudafix check`", f"`sudo cudafix check {ROOT} --python /env`"),
        (MOUNTED, "`cudafix history --prune`", f"`cudafix history --prune {ROOT}`"),
        (MOUNTED, "`cudafix check --all`", f"`cudafix check --all {ROOT}`"),
        (MOUNTED, "`cudafix verify` tells", "`cudafix verify` on that machine tells"),
        (Request(pid=7), "`cudafix install jax --python new`", "`cudafix install jax --python new`"),
        (Request(python="/env", caffe="/c"), "`cudafix repair --caffe .`", "`cudafix repair --caffe . --python /env`"),
        (Request(driver="470"), "`cudafix check --driver 580`", "`cudafix check --driver 580`"),
        (Request(gpus=("T4",)), "`cudafix verify`", "`cudafix verify` on that machine"),
        (Request(from_file="a.json"), "`cudafix why cudnn`", "`cudafix why cudnn --from a.json`"),
        (Request(from_file="a.json"), "`cudafix repair`", "`cudafix repair` on that machine"),
        (Request(from_file="a.json"), "`cudafix snapshot`", "`cudafix snapshot` on that machine"),
        (Request(gpus=("T4",)), '`eval "$(cudafix env)"`', '`eval "$(cudafix env --gpu T4)"`'),
        (MOUNTED, '`eval "$(cudafix env --python x)"`', '`eval "$(cudafix env --python x)"` on that machine'),
        (Request(driver="580"), "`cudafix env | iex`", "`cudafix env --driver 580 | iex`"),
        (Request(os="rocky9"), "`cudafix plan jax`", "`cudafix plan jax --os rocky9`"),
        (Request(os="rocky9"), "`cudafix install jax`", "`cudafix install jax` on that machine"),
        (Request(variables={"HF_TOKEN": "hf_0123456789", "A": "b"}), "`cudafix check`", "`cudafix check --env A=b`"),
        (
            Request(python="/env"),
            "Run `cudafix check` in the built image. Or `cudafix plan`.",
            "Run `cudafix check` in the built image. Or `cudafix plan --python /env`.",
        ),
    ],
)
def test_a_quoted_command_gets_the_flags_that_chose_the_machine(asked, text, expected):
    assert QuotedCommands(asked).complete(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "`cudafix use` there chooses another.",
        "`cudafix plan --help` tells more.",
        "`cudafix matrix T4` lists them.",
        "`dmesg | cudafix explain` names it.",
        "On that machine, `cudafix repair` acts.",
        "Then run `cudafix verify` in that environment.",
    ],
)
def test_what_is_only_named_or_is_about_another_place_stays(text):
    assert QuotedCommands(MOUNTED).complete(text) == text


def test_the_install_that_a_conflict_quotes_is_for_that_machine(torch_machine):
    refusal = ("use", "cuda==12.6", "--dry-run")
    (install,) = quoted_in(torch_machine.run(*refusal))
    assert install == ["install", "cuda==12.6", *torch_machine.arguments()]
    assert str(torch_machine.root) in cudafix(*install, "--dry-run").out
    # JSON is the same however the machine was reached.
    assert "`cudafix install cuda==12.6`" in " ".join(torch_machine.run(*refusal, "--json").json["conflicts"])


def test_advice_for_other_hardware_quotes_no_repair_that_refuses_it(gpu_machine):
    def completed(gpu):
        return QuotedCommands(gpu_machine.request(gpus=(gpu,))).complete("`cudafix repair`")

    assert completed("A100") == "`cudafix repair` on that machine"
    assert completed("T4") == f"`cudafix repair --root {gpu_machine.root} --gpu T4`"


def test_a_text_from_any_machine_gets_no_flags_unless_it_is_from_here(torch_machine):
    text = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
    assert cudafix("explain", text, "--gpu", "T4").words.count("--gpu") == 0
    here = torch_machine.run("explain", "all is well", "--here")
    assert here.last_command == ["cudafix", "check", *torch_machine.arguments()]


@pytest.mark.parametrize("words", [("undo", "20200101-000000-abcd"), ("history", "20200101-000000-abcd")])
def test_a_refusal_quotes_commands_for_the_same_root(machine, words):
    (command,) = quoted_in(machine.run(*words))
    assert command[-2:] == ["--root", str(machine.root)]


def test_a_run_that_the_user_typed_stays_one_word(machine):
    assert quoted_in(machine.run("history", "a; b")) == [["undo", "a; b", "--root", str(machine.root)]]


LONG = ["cudafix", "plan", "jax<=0.4", "--root", "/mnt/it's an old disk", "--gpu", "GTX 1080 Ti", "--env", 'A="b c"']


def as_a_shell_reads(command):
    done = subprocess.run(["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


@pytest.mark.parametrize("width", [40, 61, 80])
def test_a_long_command_fits_and_can_be_pasted(width):
    closing, advice = Page(width=width), Page(width=width)
    closing.command_line(shlex.join(LONG), 2)
    advice.prose(f"Fix: run `{shlex.join(LONG)}`, and look again.", 2)
    assert max(map(len, closing.lines + advice.lines)) <= width
    assert as_a_shell_reads(str(closing)) == as_a_shell_reads(str(advice).split("`")[1]) == LONG


def test_a_long_eval_fits_and_can_be_pasted():
    page = Page(width=40)
    page.prose("""Run: `eval "$(printf 'echo %s;' --python /srv/speech/env --gpu 'GTX 1080' --driver 580)"`""")
    done = subprocess.run(["sh", "-c", str(page).split("`")[1]], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["--python", "/srv/speech/env", "--gpu", "GTX 1080", "--driver", "580"]
    assert max(map(len, page.lines)) <= 40


def test_on_windows_a_long_command_stays_on_one_line():
    page, command = Page(width=40, for_windows=True), r'cudafix repair --python "C:\My envs\speech" --gpu T4'
    page.prose(f"Run `{command}` next.")
    page.command_line(command, 2)
    assert page.lines == ["Run", f"`{command}`", "next.", f"  {command}"]


def test_a_linkers_quotes_are_no_command():
    page = Page(width=40)
    page.prose("In function `main': undefined reference to the symbol that is called `cudaFree'")
    assert "\\" not in str(page) and max(map(len, page.lines)) <= 40


def test_the_command_that_corrects_the_open_shell_is_never_broken(torch_machine):
    torch_machine.library("/usr/local/cuda/lib64/stubs", "libcuda.so.1", "1.0")
    torch_machine.variables["LD_LIBRARY_PATH"] = "/usr/local/cuda/lib64/stubs"
    for width in range(40, 81, 5):
        page = Page(width=width)
        page.prose(torch_machine.plan().steps[-1].reason)
        assert 'eval "$(cudafix env --python /srv/env)"' in str(page).replace(" \\\n    ", " ")


def test_a_plan_for_windows_shows_its_commands_and_ends_in_the_install():
    result = cudafix("plan", "torch", "--os", "windows", "--gpu", "T4")
    assert r"PS> uv pip install --python .\torch" in result.out and "$ " not in result.out
    assert "administrator" in result.out and "root" not in result.out
    assert result.last_command == ["cudafix", "install", "torch"]


def test_two_frameworks_need_a_toolkit_in_the_plural(gpu_windows):
    gpu_windows.venv()
    gpu_windows.tensorflow()
    said = gpu_windows.run("plan", "torch").words
    assert "TensorFlow 2.10.1 need it" in said and "2.10.1 accept it" in said and "above" not in said


@pytest.mark.parametrize("stated", [(), ("--gpu", "T4", "--driver", "535")])
def test_a_driver_for_another_machine_is_refused_with_the_plan_for_it(machine, stated):
    (command,) = quoted_in(machine.run("install", "driver==580", "--dry-run", *stated))
    assert cudafix(*command, "--json").json["stack"] == {"driver": "580"}


def test_the_test_that_explain_proposes_fits():
    said = cudafix("explain", "Cannot dlopen some GPU libraries. Skipping registering GPU devices...").out
    assert "$ TF_CPP_MAX_VLOG_LEVEL=3" in said and max(map(len, said.splitlines())) <= 80


def test_a_missing_library_is_named_by_its_package(tensorflow_machine):
    for path in (tensorflow_machine / tensorflow_machine.lib).glob("libcudnn*"):
        path.unlink()
    assert "Install the release of cudnn that has it." in tensorflow_machine.said()


def test_a_preview_tells_a_reinstall_from_a_change(unlinked_cudnn):
    page = Page()
    preview = TransactionPreview(replaced={"torch": ("2.7.1", "2.7.1"), "numpy": ("2.0", "1.26")})
    show_steps(page, unlinked_cudnn.plan().steps, "/", {0: preview})
    assert "Changes 1: numpy 2.0 to 1.26." in str(page) and "Reinstalls 1: torch 2.7.1." in str(page)
