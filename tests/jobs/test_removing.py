import json
import os

import pytest

from tests.support.commands import cudafix, require_root

OLD, NEW = "/usr/local/cuda-11.2", "/usr/local/cuda-12.4"


def planned(machine, *words):
    result = machine.run("remove", *words, "--dry-run", "--json")
    assert result.status == 0, result.words
    return result.json


def commands(machine, *words):
    found = [command for step in planned(machine, *words)["steps"] for command in step["commands"]]
    return [
        " ".join(command).replace(f"chroot {machine.root} ", "").replace(str(machine.root), "") for command in found
    ]


def cache_of(machine):
    return (machine / "/etc/ld.so.cache").read_bytes()


def refusal(machine, *words):
    before = machine.state()
    result = machine.run("remove", *words, "--yes")
    assert result.status == 1 and machine.state() == before, result.words
    return result.words


def deb(machine, name, version, *paths, **fields):
    machine.deb(name, version, *paths)
    status = (machine / "/var/lib/dpkg/status").read_text()[:-1]
    machine.write("/var/lib/dpkg/status", status + "".join(f"{key}: {text}\n" for key, text in fields.items()) + "\n")


def package_the_old_toolkit(machine):
    inside = [str(path).removeprefix(str(machine.root)) for path in (machine / OLD).rglob("*")]
    deb(machine, "cuda-cudart-11-2", "11.2.152-1", *inside)
    deb(machine, "gds-tools-11-2", "1.0-1")
    deb(machine, "cuda-11-2", "11.2.2-1", Depends="cuda-cudart-11-2, cuda-drivers (>= 460)")
    deb(machine, "cuda-drivers", "535.183.01-1", Depends="libcuda1")
    deb(machine, "libcuda1", "535.183.01-1")
    deb(machine, "cuda-repo-ubuntu2004-11-2-local", "11.2.2-1")
    deb(machine, "cuda-cudart-12-4", "12.4.127-1")
    automatic = "".join(f"Package: {name}\nAuto-Installed: 1\n\n" for name in ("cuda-drivers", "libcuda1"))
    machine.write("/var/lib/apt/extended_states", automatic)


def test_a_folder_goes_with_its_link_and_its_place_in_the_cache_and_undo_is_exact(two_toolkits):
    require_root()
    two_toolkits.write(f"{NEW}/big", "x" * 3_000_000)
    before = two_toolkits.state()
    done = two_toolkits.run("remove", "cuda==12.4", "--yes")
    assert done.status == 0 and "This frees 3." in done.words and "CUDA 12.4 is not installed" in done.words, done.words
    assert os.readlink(two_toolkits / "/usr/local/cuda") == OLD and not (two_toolkits / NEW).exists()
    assert b"libcudart.so.12" not in cache_of(two_toolkits) and two_toolkits.faults() == []
    assert "remove cuda==12.4 " in two_toolkits.run("history").out
    assert two_toolkits.run("remove", "cuda==12.4", "--yes", "--json").json["run"] is None
    assert two_toolkits.run("undo", "--yes").status == 0
    assert two_toolkits.state() == before


def test_pruning_frees_the_room_and_undo_overwrites_nothing(two_toolkits):
    require_root()
    assert two_toolkits.run("remove", "cuda==11.2", "--yes").status == 0
    two_toolkits.write(f"{OLD}/mine", "")
    assert two_toolkits.run("undo", "--yes").status == 1 and os.listdir(two_toolkits / OLD) == ["mine"]
    assert two_toolkits.run("history", "--prune", "--yes").status == 0
    assert sorted(os.listdir(two_toolkits / "/usr/local")) == ["cuda", "cuda-11.2", "cuda-12.4"]


def test_an_environment_that_is_not_active_keeps_its_toolkit_even_off_the_search_path(tensorflow_machine):
    tensorflow_machine.flags = []
    tensorflow_machine.ldconfig()
    for spec in ("cuda==11.2", "cudnn==8"):
        assert "tensorflow 2.10.1) in /srv/env" in refusal(tensorflow_machine, spec)
    tensorflow_machine.remove("/etc/ld.so.conf.d/cuda.conf")
    tensorflow_machine.ldconfig()
    assert "/srv/env needs libcudart.so.11.0" in refusal(tensorflow_machine, "cuda==11.2")


def test_an_environment_with_its_own_copy_does_not_need_the_one_that_shadows_it(two_toolkits):
    two_toolkits.venv()
    two_toolkits.torch()
    two_toolkits.variables["LD_LIBRARY_PATH"] = f"{NEW}/lib64"
    assert f"mv -T {NEW} /usr/local/.cuda-12.4.removed" in commands(two_toolkits, "cuda==12.4")


def test_an_environments_default_and_a_running_program_keep_a_toolkit(two_toolkits):
    two_toolkits.venv()
    assert two_toolkits.run("use", "cuda==11.2", "--yes").status == 0
    assert "the default in /srv/env" in refusal(two_toolkits, "cuda==11.2")
    two_toolkits.write("/proc/42/maps", f"7f00-7f10 r-xp 00000000 08:01 7 {NEW}/lib64/libcudart.so.12.4.127\n")
    assert "Process 42" in refusal(two_toolkits, "cuda==12.4")


def test_packages_go_through_apt_and_the_driver_is_kept_from_autoremove(two_toolkits):
    package_the_old_toolkit(two_toolkits)
    assert commands(two_toolkits, "cuda==11.2") == [
        "apt-mark manual cuda-drivers",
        "apt-get remove --yes cuda-11-2 cuda-cudart-11-2 gds-tools-11-2",
    ]
    deb(two_toolkits, "site-solver", "1", Depends="libc6, cuda-cudart-11-2 | cuda-cudart-12-4")
    assert planned(two_toolkits, "cuda==11.2")["steps"]
    deb(two_toolkits, "site-renderer", "1", Depends="cuda-cudart-11-2 (>= 11.2)")
    assert "site-renderer" in refusal(two_toolkits, "cuda==11.2")


def test_a_folder_that_is_more_than_a_toolkit_stays(gpu_machine):
    gpu_machine.toolkit("11.2.152", home="/opt/renderer")
    gpu_machine.ldconfig()
    assert "/opt/renderer holds other software" in refusal(gpu_machine, "cuda==11.2")
    gpu_machine.toolkit("12.4.127")
    gpu_machine.write("/proc/self/mountinfo", f"30 1 0:40 / {NEW} rw - nfs server:/cuda rw\n")
    assert "mount point" in refusal(gpu_machine, "cuda==12.4")


def test_a_compat_driver_that_loads_keeps_its_folder(two_toolkits):
    two_toolkits.library(f"{NEW}/compat", "libcuda.so.1", "550.54.15")
    two_toolkits.variables["LD_LIBRARY_PATH"] = f"{NEW}/compat"
    assert "the driver's library" in refusal(two_toolkits, "cuda==12.4")


def test_a_copied_cudnn_goes_with_its_headers_and_leaves_the_toolkit(gpu_machine):
    require_root()
    folder = gpu_machine.toolkit("11.2.152", cudnn="8.1.1")
    header = "#define CUDNN_MAJOR 8\n#define CUDNN_MINOR 1\n#define CUDNN_PATCHLEVEL 1\n"
    gpu_machine.write(f"{OLD}/include/cudnn_version.h", header)
    gpu_machine.write(f"{OLD}/include/cuda.h", "")
    gpu_machine.library(folder, "libcudnn.so.7", "7.6.5")
    gpu_machine.ldconfig()
    before = gpu_machine.state()
    assert gpu_machine.run("remove", "cudnn==8.1", "--yes").status == 0
    left = sorted(path.name for path in (gpu_machine / OLD).rglob("*cudnn*"))
    assert left == ["libcudnn.so", "libcudnn.so.7", "libcudnn.so.7.6.5"]
    assert (gpu_machine / f"{OLD}/include/cuda.h").exists() and b"libcudnn.so.8" not in cache_of(gpu_machine)
    assert gpu_machine.run("undo", "--yes").status == 0 and gpu_machine.state() == before


def test_a_packaged_or_unpacked_cudnn_goes_as_it_came(gpu_machine):
    gpu_machine.library("/usr/lib/x86_64-linux-gnu", "libcudnn.so.9", "9.1.0")
    deb(gpu_machine, "libcudnn9-cuda-12", "9.1.0.70-1", "/usr/lib/x86_64-linux-gnu/libcudnn.so.9.1.0")
    deb(gpu_machine, "libcudnn9-dev-cuda-12", "9.1.0.70-1")
    deb(gpu_machine, "cudnn-local-repo-ubuntu2204-9.1.0", "9.1.0-1")
    gpu_machine.library("/usr/local/cudnn-8.9-cuda12/lib", "libcudnn.so.8", "8.9.7")
    assert commands(gpu_machine, "cudnn==9")[0] == "apt-get remove --yes libcudnn9-cuda-12 libcudnn9-dev-cuda-12"
    assert commands(gpu_machine, "cudnn==8.9")[0].startswith("mv -T /usr/local/cudnn-8.9-cuda12 ")


def test_an_environments_own_toolkit_goes_through_its_installer_unless_it_is_needed(gpu_machine):
    def conda_package(name, version, *depends):
        record = {"name": name, "version": version, "depends": depends, "files": []}
        gpu_machine.write(f"/srv/conda/conda-meta/{name}-{version}-0.json", json.dumps(record))

    gpu_machine.venv()
    gpu_machine.nvidia_wheels()
    removal = commands(gpu_machine, "cuda==12.6")[0]
    assert "uninstall" in removal and "nvidia-cublas-cu12" in removal and "cudnn" not in removal
    assert commands(gpu_machine, "cuda==12.6", "--system") == []
    record = f"{gpu_machine.site}/nvidia_cuda_runtime_cu12-12.6.77.dist-info/RECORD"
    gpu_machine.append(record, "\nnvidia/cuda_runtime/lib/libcudart_static.a,sha256=x,50000000\n")
    assert "This frees 50 MB" in planned(gpu_machine, "cuda==12.6")["steps"][0]["reason"]
    gpu_machine.torch()
    assert "PyTorch" in refusal(gpu_machine, "cuda==12.6")

    gpu_machine.conda()
    conda_package("cudatoolkit", "11.8.0")
    assert commands(gpu_machine, "cuda==11.8")[0].endswith("--prefix /srv/conda cudatoolkit")
    conda_package("cupy", "13.0.0", "cudatoolkit >=11.2,<12")
    assert "cupy" in refusal(gpu_machine, "cuda==11.8")


def test_a_folder_that_somebody_put_into_a_toolkit_keeps_it(two_toolkits):
    for own in ("samples", "cccl", ".metadata", "pkg-config", "nsight-compute-2020.3.1"):
        two_toolkits.write(f"{OLD}/{own}/file", "")
    two_toolkits.write(f"{OLD}/thesis/kernel.cu", "")
    assert f"{OLD} also holds thesis, which" in refusal(two_toolkits, "cuda==11.2")


@pytest.mark.parametrize("path", ["lib64/libmagma.so", "bin/nvcc"])
def test_a_folder_with_files_of_any_other_package_stays(two_toolkits, path):
    two_toolkits.write(f"{OLD}/lib64/libmagma.so", "")
    deb(two_toolkits, "site-tools", "1.0", f"{OLD}/{path}")
    assert f"site-tools has files in {OLD}" in refusal(two_toolkits, "cuda==11.2")


def test_a_project_that_is_named_after_cudnn_loses_only_cudnn(gpu_machine):
    gpu_machine.library("/opt/cudnn-experiments/lib", "libcudnn.so.8", "8.9.7")
    gpu_machine.write("/opt/cudnn-experiments/results.csv", "")
    [command] = commands(gpu_machine, "cudnn==8.9")
    assert command.startswith("rm -f ") and all("/lib/libcudnn.so" in path for path in command.split()[2:])


def test_packages_that_make_no_whole_toolkit_are_not_called_absent(two_toolkits):
    for name in ("libcublas-11-8", "cuda-toolkit-11-8-config-common", "cuda-compat-11-8", "libcublas-12-4"):
        deb(two_toolkits, name, "1.0-1")
    assert commands(two_toolkits, "cuda==11.8") == [
        "apt-get remove --yes cuda-toolkit-11-8-config-common libcublas-11-8"
    ]


@pytest.mark.parametrize(("home", "status"), [("/home/ana", 1), ("/root", 0)])
def test_a_plain_user_removes_nothing_while_another_persons_home_is_closed(two_toolkits, monkeypatch, home, status):
    two_toolkits.write(f"{home}/.profile", "")
    listdir = os.listdir

    def closed(path):
        if str(path).endswith(home):
            raise PermissionError
        return listdir(path)

    monkeypatch.setattr(os, "listdir", closed)
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    result = two_toolkits.run("remove", "cuda==11.2", "--dry-run")
    assert result.status == status and ("same command as root" in result.words) == bool(status), result.words


def test_the_default_passes_to_a_toolkit_that_the_driver_runs(machine):
    machine.gpu()
    machine.driver("470.256.02")
    machine.toolkit("11.2.152", configured=False)
    machine.toolkit("12.4.127", configured=False)
    machine.toolkit("11.8.89")
    assert f"ln -sfn {OLD} /usr/local/cuda" in commands(machine, "cuda==11.8")
    assert "becomes the default" not in str(planned(machine, "cuda==11.8")["notes"])
    notes = planned(machine, "cuda==11.8", "cuda==11.2")["notes"]
    assert "CUDA 12.4 becomes the default. What it builds needs driver 525" in str(notes)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("uninstall cuda", "Did you mean remove?"),
        ("remove cudnn", "cudafix remove cudnn==8.9"),
        ("remove /opt/cuda-11.2", "a release, not a folder"),
    ],
)
def test_a_slip_is_answered_with_what_was_meant(words, hint):
    result = cudafix(*words.split())
    assert result.status == 2 and hint in result.words
