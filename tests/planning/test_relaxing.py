import shlex

import pytest

from cudafix.cli.next_command import next_command
from cudafix.model.request import Request
from cudafix.pipeline.planning import make_plan

OLD_PAIR = "torch==2.3.1\ntorchvision==0.18.1\n"


@pytest.fixture
def plan(tmp_path):
    def make(text, gpu="RTX 5090", **options):
        (tmp_path / "requirements.txt").write_text(text)
        files = (str(tmp_path / "requirements.txt"),)
        request = Request(requirement_files=files, gpus=(gpu,), driver="580.95.05", os="ubuntu24.04", **options)
        return make_plan(request, None)

    return make


def changes(plan):
    return [note.text.removeprefix("Relaxed: ") for note in plan.notes if note.text.startswith("Relaxed: ")]


def commands(plan):
    return "\n".join(shlex.join(command) for step in plan.steps for command in step.action.commands("/"))


def test_a_refusal_says_what_relax_would_take(plan):
    refused = plan(OLD_PAIR)
    assert not refused.steps
    assert refused.conflicts[-1] == "Add --relax to use torch 2.7.1+cu128 and torchvision 0.22.1 instead."


def test_only_the_pins_in_the_way_move(plan):
    relaxed = plan(OLD_PAIR + "numpy==1.26.4\ntqdm==4.66.1\n", relax=True)
    assert changes(relaxed) == ["torch==2.3.1 becomes 2.7.1+cu128.", "torchvision==0.18.1 becomes 0.22.1."]
    for pin in ("torch==2.7.1+cu128", "torchvision==0.22.1+cu128", "numpy==1.26.4", "tqdm==4.66.1"):
        assert pin in commands(relaxed)


def test_pins_that_run_are_left_alone(plan):
    assert plan(OLD_PAIR, "A100", relax=True) == plan(OLD_PAIR, "A100")


def test_a_frozen_dependency_of_the_old_torch_moves_with_it(plan):
    relaxed = plan(OLD_PAIR + "sympy==1.12\ntyping_extensions==4.9.0\n", relax=True)
    assert relaxed.stack["torch"] == "2.7.1+cu128"
    assert "sympy>=1.13.3" in commands(relaxed) and "typing-extensions>=4.10.0" in commands(relaxed)


def test_a_constraint_moves_too(plan, tmp_path):
    (tmp_path / "limits.txt").write_text("torch==2.3.1\ntqdm<5\n")
    relaxed = plan("-c limits.txt\ntorch\n", relax=True)
    assert relaxed.steps[-1].action.options.constraints == ("tqdm<5",)


def test_nothing_that_was_built_for_the_old_torch_stays(plan):
    text = (
        "--extra-index-url https://download.pytorch.org/whl/cu118\n"
        "-f http://127.0.0.1:9/whl/torch-2.1.0+cu118.html\n"
        "torch==2.1.0+cu118\npyg-lib==0.4.0+pt21cu118\n"
    )
    relaxed = plan(text, relax=True)
    assert relaxed.stack["torch"] == "2.7.1+cu128"
    assert "cu118" not in commands(relaxed) and "pyg-lib==0.4.0" in commands(relaxed)
    assert len(changes(relaxed)) == 4


def test_python_moves_only_if_it_must(plan):
    relaxed = plan(OLD_PAIR, python_version="3.8", relax=True)
    assert relaxed.stack["python"] != "3.8"
    assert changes(relaxed)[-1].startswith("python==3.8 becomes")
    assert plan(OLD_PAIR, python_version="3.9", relax=True).stack["python"] == "3.9"


def test_the_framework_is_never_changed(plan):
    refused = plan("tensorflow==2.10.0\n", relax=True)
    assert refused.conflicts and "torch" not in " ".join(refused.conflicts)


def test_hashes_are_never_given_up(plan):
    refused = plan(f"torch==2.3.1 --hash=sha256:{'0' * 64}\n", relax=True)
    assert not refused.steps and "does not change a lock" in refused.conflicts[-1]


def test_the_suggested_command_keeps_the_option():
    assert next_command("install", Request(specs=("torch",), relax=True)) == "cudafix install torch --relax"


def test_microsofts_index_selects_its_build_of_onnxruntime(plan):
    text = "torch==2.3.1+cu121\nonnxruntime-gpu==1.18.0\n"
    assert plan(text, "A100").conflicts
    assert plan("--extra-index-url http://127.0.0.1:9/onnxruntime-cuda-12/pypi/simple/\n" + text, "A100").steps


def test_the_nearest_onnxruntime_may_run_through_ptx(plan):
    assert plan("torch==2.3.1\nonnxruntime-gpu==1.19.2\n", relax=True).stack["onnxruntime"] == "1.22.0"


def test_the_cpus_onnxruntime_does_not_stay_over_the_gpus(plan):
    lines = commands(plan("faster-whisper\nonnxruntime-gpu==1.32.0\n")).splitlines()
    removal = next(at for at, line in enumerate(lines) if line.endswith("uninstall --yes onnxruntime"))
    assert "faster-whisper" in lines[removal - 1]
    assert lines[removal + 1].endswith("--force-reinstall --no-deps onnxruntime-gpu==1.32.0")
    assert "uninstall" not in commands(plan("faster-whisper\n"))
