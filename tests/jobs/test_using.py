import os
import subprocess

import pytest

from tests.support.commands import require_root

OLD, NEW = "/usr/local/cuda-11.2", "/usr/local/cuda-12.4"


def planned(machine, *words):
    return machine.run("use", *words, "--dry-run", "--json")


def commands(machine, *words):
    return [" ".join(command) for step in planned(machine, *words).json["steps"] for command in step["commands"]]


def activated(machine, *names):
    script = f". {machine / '/srv/env/bin/activate'}; " + "; ".join(f'echo "${name}"' for name in names)
    done = subprocess.run(["sh", "-c", script], env={"PATH": "/usr/bin"}, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def own_the_link(machine, *homes):
    machine.link("/usr/local/cuda", "/etc/alternatives/cuda")
    machine.link("/etc/alternatives/cuda", homes[0])
    choices = "".join(f"{home}\n100\n" for home in homes)
    machine.write("/var/lib/dpkg/alternatives/cuda", f"auto\n/usr/local/cuda\n\n{choices}\n")


def test_the_system_switches_its_link_and_its_cache_and_undo_is_exact(two_toolkits):
    require_root()
    before = two_toolkits.state()
    assert planned(two_toolkits, "cuda==11.2").status == 0 and two_toolkits.state() == before
    done = two_toolkits.run("use", "cuda==11.2", "--yes")
    assert done.status == 0 and "CUDA 11.2 is the system's default" in done.words, done.words
    assert os.readlink(two_toolkits / "/usr/local/cuda") == OLD
    cache = (two_toolkits / "/etc/ld.so.cache").read_bytes()
    assert b"libcudart.so.11.0" in cache and b"libcudart.so.12" in cache
    assert two_toolkits.run("use", "11.2", "--yes", "--json").json["run"] is None
    assert two_toolkits.run("undo", "--yes").status == 0
    assert two_toolkits.state() == before


def test_alternatives_that_own_the_link_are_asked_and_learn_of_a_runfiles_toolkit(two_toolkits):
    own_the_link(two_toolkits, NEW, OLD)
    assert commands(two_toolkits, "cuda==11.2")[0].endswith(f"--set cuda {OLD}")
    own_the_link(two_toolkits, NEW)
    first, second, *_ = commands(two_toolkits, "cuda==11.2")
    assert first.endswith(f"--install /usr/local/cuda cuda {OLD} 0") and second.endswith(f"--set cuda {OLD}")
    two_toolkits.link("/usr/local/cuda", NEW)  # as a runfile leaves it
    assert commands(two_toolkits, "cuda==11.2")[0].startswith("ln ")


def test_a_switch_that_takes_a_library_from_any_environment_is_a_disruption(two_toolkits):
    two_toolkits.link("/usr/local/cuda", OLD)
    two_toolkits.write("/etc/ld.so.conf.d/cuda.conf", "/usr/local/cuda/lib64\n")
    two_toolkits.ldconfig()
    two_toolkits.venv()
    two_toolkits.tensorflow()
    two_toolkits.flags = []
    steps = planned(two_toolkits, "cuda==12.4").json["steps"]
    assert "/srv/env" in steps[0]["disrupts"] and all(step["manual"] for step in steps)
    assert two_toolkits.run("use", "cuda==12.4", "--yes").status == 3
    assert not planned(two_toolkits, "cuda==12.4", "--allow-disruption").json["steps"][0]["manual"]


def test_a_shell_that_names_another_toolkit_is_left_to_the_user(two_toolkits):
    two_toolkits.variables.update(CUDA_HOME=NEW, PATH=f"{NEW}/bin:/usr/bin")
    assert commands(two_toolkits, "cuda==11.2")[-2:] == [
        "export CUDA_HOME=/usr/local/cuda",
        f"export PATH=/usr/local/cuda/bin:{NEW}/bin:/usr/bin",
    ]


def test_an_environment_switches_back_and_forth_and_the_system_stays(two_toolkits):
    two_toolkits.venv()
    before = two_toolkits.state()
    for release in ("11.2", "12.4", "11.2"):
        done = two_toolkits.run("use", f"cuda=={release}", "--yes")
        assert done.status == 0 and "source /srv/env/bin/activate" in done.words, done.words
        home = f"/usr/local/cuda-{release}"
        assert activated(two_toolkits, "CUDA_HOME", "PATH") == [home, f"{home}/bin:/usr/bin"]
    assert activated(two_toolkits, "LD_LIBRARY_PATH") == [f"{OLD}/lib64"]
    assert os.readlink(two_toolkits / "/usr/local/cuda") == NEW
    assert commands(two_toolkits, "cuda==11.2") == []
    assert commands(two_toolkits, "cuda==11.2", "--system")[0].startswith("ln ")
    for _ in range(3):
        assert two_toolkits.run("undo", "--yes").status == 0
    assert two_toolkits.state() == before


def test_the_toolkits_libraries_never_replace_an_environments_wheels(gpu_machine):
    gpu_machine.toolkit("12.4.127", configured=False)
    gpu_machine.venv()
    gpu_machine.torch()
    assert gpu_machine.run("use", "cuda==12.4", "--yes").status == 0
    assert activated(gpu_machine, "CUDA_HOME", "LD_LIBRARY_PATH") == [NEW, ""]


def test_what_cannot_be_the_default_is_refused_with_the_reason(two_toolkits):
    def conflict(spec):
        result = planned(two_toolkits, spec)
        assert result.status == 1 and result.json["steps"] == []
        return result.json["conflicts"][0]

    assert "cudafix install cuda==12.6" in conflict("cuda==12.6")
    two_toolkits.toolkit("11.8.89", configured=False)
    assert "11.2 or 11.8" in conflict("cuda==11")
    (two_toolkits / OLD).chmod(0o777)
    assert "no safe default" in conflict("cuda==11.2")
    two_toolkits.remove("/usr/local/cuda")
    (two_toolkits / NEW).rename(two_toolkits / "/usr/local/cuda")
    assert f"mv -T /usr/local/cuda {NEW}" in conflict("cuda==11.8")


@pytest.mark.parametrize("words", ["", "cuda", "torch==2.1", "cuda>=11", "driver==580", "cuda==11.2 cuda==12.4"])
def test_anything_but_one_release_is_a_usage_error(machine, words):
    assert planned(machine, *words.split()).status == 2


def test_cudnn_follows_the_toolkit_in_use(gpu_machine):
    def stack(*words):
        return gpu_machine.run("plan", "cudnn", *words, "--json").json

    gpu_machine.toolkit("12.4.127", configured=False)
    gpu_machine.toolkit("11.8.89")
    assert stack()["stack"]["cuda"] == "11.8"
    assert stack(f"--env=CUDA_HOME={NEW}")["stack"]["cuda"] == "12.4"
    gpu_machine.toolkit("11.8.89", cudnn="8.9.7")
    assert not any("cuDNN" in step["title"] for step in stack()["steps"])
    for_new = stack(f"--env=CUDA_HOME={NEW}")
    assert for_new["stack"]["cuda"] == "12.4" and any("cuDNN" in step["title"] for step in for_new["steps"])


def test_a_release_may_be_spelt_as_its_folder_is(two_toolkits):
    assert planned(two_toolkits, "cuda-11.2").json["stack"] == {"cuda": "11.2"}


def test_a_library_that_leaves_the_cache_with_the_former_default_is_named(gpu_machine):
    gpu_machine.toolkit("11.8.89", configured=False)
    gpu_machine.toolkit("11.2.152", cudnn="8.1.1", configured=False)
    gpu_machine.link("/usr/local/cuda", OLD)
    gpu_machine.write("/etc/ld.so.conf.d/cuda.conf", "/usr/local/cuda/lib64\n")
    gpu_machine.ldconfig()
    assert "no longer find libcudnn.so.8" in str(planned(gpu_machine, "cuda==11.8").json["notes"])
