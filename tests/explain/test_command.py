import subprocess

import pytest

from tests.support.commands import COMMAND, cudafix

NO_CUDNN = "libcudnn.so.8: cannot open shared object file: No such file or directory"


@pytest.fixture
def paste(tmp_path):
    def write(text):
        (tmp_path / "paste.txt").write_text(text, encoding="utf-8")
        return tmp_path / "paste.txt"

    return write


def test_standard_input_is_read_and_an_error_exits_with_1():
    done = subprocess.run([*COMMAND, "explain"], input=NO_CUDNN.encode("utf-16"), capture_output=True)
    assert done.returncode == 1
    assert b"library.not-on-path" in done.stdout
    assert b"To tell which" in done.stdout


def test_the_exit_status_follows_severity_and_selection(paste):
    warning = paste("/opt/libcudnn.so.8 is not a symbolic link")
    assert (cudafix("explain", warning).status, cudafix("explain", warning, "--strict").status) == (0, 1)
    assert cudafix("explain", paste(NO_CUDNN), "--ignore", "library.*").status == 0


def test_json_holds_the_test_the_stack_and_the_plan(paste):
    data = cudafix("explain", paste(f"Python version: 3.10.4\n{NO_CUDNN}\ntorch 2.1.0+cu121"), "--json").json
    assert data["stack"] == {"python": "3.10", "torch": "2.1.0+cu121"}
    assert data["findings"][0]["test"]["command"].startswith("find ")
    assert "cuDNN 8" in data["plan"]["steps"][0]["title"]


def test_flags_supply_the_hardware_that_the_text_lacks(paste):
    file = paste("torch 2.4.1+cu121")
    assert cudafix("explain", file).status == 0
    data = cudafix("explain", file, "--driver", "470.82", "--gpu", "T4", "--json").json
    assert data["findings"][0]["id"] == "driver.too-old"


def test_here_settles_the_cause_on_the_machine(tensorflow_machine, paste):
    tensorflow_machine.remove(f"{tensorflow_machine.lib}/libcudnn.so.8")
    finding = tensorflow_machine.run("explain", paste(NO_CUDNN), "--here", "--json").json["findings"][0]
    assert (finding["id"], finding["alternatives"]) == ("link.missing", [])


def test_here_says_when_the_machine_does_not_show_the_fault(tensorflow_machine, paste):
    finding = tensorflow_machine.run("explain", paste(NO_CUDNN), "--here", "--json").json["findings"][0]
    assert "does not show that now" in finding["evidence"][-1]


def test_here_blames_no_warning_about_another_package(venv_machine, paste):
    venv_machine.torch("2.2.2", "12.1.105", "8.9.2.26", "sm_75")
    venv_machine.wheel("numpy", "2.2.6")
    assert venv_machine.faults() == [("framework.package-conflict", "warning")]
    text = paste("ImportError: /v/site-packages/flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi")
    finding = venv_machine.run("explain", text, "--here", "--json").json["findings"][0]
    assert "flash" in finding["summary"] and "could not look for that" in finding["evidence"][-1]


def test_the_message_itself_may_be_the_argument():
    assert cudafix("explain", NO_CUDNN).status == 1


def test_controls_in_the_text_do_not_reach_the_terminal(paste):
    result = cudafix("explain", paste("Xid (PCI:\x9b2J\x07\u202e): 79, pid=0"))
    assert "gpu.fell-off-bus" in result.out
    assert not set(result.out) & set("\x9b\x07\u202e")


def test_bad_input_is_refused_with_a_next_step(paste, tmp_path):
    for words in ([tmp_path], [tmp_path / "absent"], [paste(" \n")], ["-", "--pid", "1"], ["-", "--only", "nothing"]):
        result = cudafix("explain", *words)
        assert (result.status, result.out) == (2, "")
        assert len(result.err.splitlines()) >= 2


def test_a_windows_text_gets_windows_words_and_the_way_to_settle_it(paste):
    words = " ".join(cudafix("explain", paste("Could not load dynamic library 'cudart64_110.dll'")).out.split())
    assert "PS> where.exe" in words
    assert "Never rename another version to cudart64_110.dll" in words
    assert words.endswith("cudafix explain --here")
