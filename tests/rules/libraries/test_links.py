import shutil
import subprocess

import pytest

from tests.support.compiling import program, shared_object
from tests.support.machines.linux import SYSTEM_LIBRARIES
from tests.support.repairs import assert_repairs


def test_copies_become_links_again(cached_machine):
    cached_machine.flatten(f"{cached_machine.lib}/libcudnn.so")
    cached_machine.flatten(f"{cached_machine.lib}/libcudnn.so.8")
    assert cached_machine.faults() == [("link.not-symlink", "warning")]
    assert cached_machine.commands() == [
        f"ln -sfn libcudnn.so.8 {cached_machine.lib}/libcudnn.so",
        f"ln -sfn libcudnn.so.8.1.1 {cached_machine.lib}/libcudnn.so.8",
    ]
    assert "same bytes" in cached_machine.steps()[0]["reason"]
    assert_repairs(cached_machine)


def test_a_copy_that_differs_says_so(cached_machine):
    cached_machine.place(f"{cached_machine.lib}/libcudnn.so.8", shared_object("libcudnn.so.8", note="8.9.9"))
    assert "changes which code loads" in cached_machine.steps()[0]["reason"]


def test_a_copy_goes_back_to_its_twin_and_not_to_the_newest(cached_machine):
    cached_machine.place(f"{cached_machine.lib}/libcudnn.so.8.9.7", shared_object("libcudnn.so.8", note="8.9.7"))
    cached_machine.flatten(f"{cached_machine.lib}/libcudnn.so.8")
    assert cached_machine.commands() == [f"ln -sfn libcudnn.so.8.1.1 {cached_machine.lib}/libcudnn.so.8"]


def test_a_working_copy_of_the_driver_is_not_traded_for_another_version(cached_machine):
    cached_machine.flatten(f"{SYSTEM_LIBRARIES}/libcuda.so.1")
    (cached_machine / f"{SYSTEM_LIBRARIES}/libcuda.so.550.107.02").rename(
        cached_machine / f"{SYSTEM_LIBRARIES}/libcuda.so.470.57.02"
    )
    assert [step["manual"] for step in cached_machine.steps("--only", "link.*")] == [True]


def test_the_drivers_32_bit_graphics_libraries_count(cached_machine):
    cached_machine.flatten(cached_machine.library("/usr/lib32/nvidia-550", "libEGL.so.1", "550.107.02", bits=32))
    assert "The desktop uses this library" in cached_machine.steps()[0]["reason"]
    assert_repairs(cached_machine)


@pytest.mark.parametrize("target", ["libcublas.so.11.0.0", "libcublas.so.11", "libcublas.so", "/gone/libcublas.so.11"])
def test_a_dangling_or_looping_soname_is_one_fault(cached_machine, target):
    cached_machine.link(f"{cached_machine.lib}/libcublas.so.11", target)
    (finding,) = cached_machine.findings()
    assert (finding["id"], finding["severity"], finding["subject"]) == (
        "link.dangling",
        "error",
        f"{cached_machine.lib}/libcublas.so.11",
    )
    assert_repairs(cached_machine)


def test_leftover_links_go_and_the_cache_follows(cached_machine):
    cached_machine.library(cached_machine.lib, "libnccl.so.2", "2.8.4")
    cached_machine.ldconfig()
    cached_machine.remove(f"{cached_machine.lib}/libnccl.so.2.8.4")
    assert cached_machine.faults() == [("link.dangling", "warning")]
    assert cached_machine.commands() == [
        f"rm -f {cached_machine.lib}/libnccl.so.2",
        f"rm -f {cached_machine.lib}/libnccl.so",
        "ldconfig -X -r ",
    ]
    assert_repairs(cached_machine)


def test_a_link_is_never_pointed_at_another_soname(cached_machine):
    cached_machine.remove(f"{cached_machine.lib}/libcudnn.so.8.1.1")
    cached_machine.place(f"{cached_machine.lib}/libcudnn.so.9.1.0", shared_object("libcudnn.so.9"))
    assert cached_machine.faults()[0] == ("link.dangling", "error")
    assert not [
        command
        for command in cached_machine.commands()
        if command.startswith("ln") and command.endswith("libcudnn.so.8")
    ]
    assert "library.missing" in [fault for step in cached_machine.steps() for fault in step["fixes"]]


def test_a_link_whose_file_a_package_lost_is_mended_through_the_package(cached_machine):
    cached_machine.deb(
        "libcudnn8", "8.1.1-1", f"{cached_machine.lib}/libcudnn.so.8", f"{cached_machine.lib}/libcudnn.so.8.1.1"
    )
    cached_machine.remove(f"{cached_machine.lib}/libcudnn.so.8.1.1")
    (command,) = cached_machine.commands()
    assert "--reinstall" in command and command.endswith("libcudnn8")


def test_a_link_into_a_disk_that_is_not_mounted_is_kept(cached_machine):
    cached_machine.write("/etc/fstab", "server:/apps /apps nfs defaults 0 0\n")
    cached_machine.link(f"{cached_machine.lib}/libnccl.so.2", "/apps/nccl/libnccl.so.2")
    (step,) = cached_machine.steps()
    assert step["manual"] and "Mount /apps" in step["title"]


def test_a_missing_soname_explains_the_linkers_dangling_name(cached_machine):
    cached_machine.remove(f"{cached_machine.lib}/libcusolver.so.11")
    assert cached_machine.faults() == [("link.missing", "error")]
    assert_repairs(cached_machine)


def test_only_still_includes_the_cache_that_a_new_link_needs(cached_machine):
    cached_machine.remove(f"{cached_machine.lib}/libcudnn.so.8", f"{cached_machine.lib}/libcudnn.so.8.1.1")
    cached_machine.ldconfig()
    cached_machine.place(f"{cached_machine.lib}/libcudnn.so.8.1.1", shared_object("libcudnn.so.8"))
    assert cached_machine.commands("--only", "link.*")[-1].startswith("ldconfig -X")
    assert cached_machine.run("repair", "--yes", "--only", "link.*").status == 0
    assert cached_machine.faults() == []


def test_the_linkers_name_is_made_for_a_triton_that_links_against_it(cached_machine):
    cached_machine.remove(f"{SYSTEM_LIBRARIES}/libcuda.so")
    cached_machine.wheel("triton", "2.1.0", {"triton/common/build.py": 'command = [cc, src, "-lcuda"]'})
    assert cached_machine.commands()[0] == f"ln -sfn libcuda.so.1 {SYSTEM_LIBRARIES}/libcuda.so"
    assert_repairs(cached_machine)


def test_a_link_across_sonames_is_pointed_back(cached_machine):
    cached_machine.place(f"{cached_machine.lib}/libcudart.so.12.4.127", shared_object("libcudart.so.12"))
    cached_machine.link(f"{cached_machine.lib}/libcudart.so.12", "libcudart.so.12.4.127")
    cached_machine.ldconfig()
    cached_machine.link(f"{cached_machine.lib}/libcudart.so.11.0", "libcudart.so.12")
    assert cached_machine.faults() == [("link.wrong-target", "error")]
    assert_repairs(cached_machine)


@pytest.mark.parametrize("copied", [False, True])
def test_a_stand_in_that_is_in_use_stays_until_the_real_library_is_there(cached_machine, copied):
    cached_machine.remove(f"{cached_machine.lib}/libcusolver.so.11.2.152", f"{cached_machine.lib}/libcusolver.so")
    cached_machine.library(cached_machine.lib, "libcusolver.so.12", "12.0.4")
    cached_machine.link(f"{cached_machine.lib}/libcusolver.so.11", "libcusolver.so.12")
    if copied:
        cached_machine.flatten(f"{cached_machine.lib}/libcusolver.so.11")
    assert cached_machine.faults()[0] == ("link.wrong-target", "error")
    install, *later = cached_machine.commands("--only", "link.*")
    assert " install " in install and f"rm -f {cached_machine.lib}/libcusolver.so.11" in later


def test_a_driver_link_goes_to_the_loaded_version_not_the_newest(cached_machine):
    cached_machine.library(SYSTEM_LIBRARIES, "libcuda.so.1", "570.86.10")
    assert cached_machine.faults()[0] == ("link.wrong-target", "error")
    assert cached_machine.commands() == [f"ln -sfn libcuda.so.550.107.02 {SYSTEM_LIBRARIES}/libcuda.so.1"]
    assert "Remove the leftover libcuda.so.570.86.10" in cached_machine.steps()[0]["reason"]
    assert_repairs(cached_machine)


def test_the_default_toolkit_is_chosen_by_need(cached_machine):
    cached_machine.toolkit("12.4.127", configured=False)
    cached_machine.write("/etc/ld.so.conf.d/cuda.conf", "/usr/local/cuda/lib64\n")
    cached_machine.link("/usr/local/cuda", "cuda-11.0")
    cached_machine.ldconfig()
    assert cached_machine.faults() == [("link.dangling", "error")]
    assert cached_machine.commands()[0] == "ln -sfn /usr/local/cuda-11.2 /usr/local/cuda"
    assert_repairs(cached_machine)


def test_with_nothing_to_go_by_the_default_toolkit_is_the_users_choice(gpu_machine):
    for version in ("11.8.89", "12.4.127"):
        gpu_machine.toolkit(version, configured=False)
    gpu_machine.link("/usr/local/cuda", "cuda-11.0")
    (step,) = gpu_machine.steps()
    assert step["manual"] and "cuda-11.8 or /usr/local/cuda-12.4" in step["reason"]


@pytest.mark.skipif(not shutil.which("update-alternatives"), reason="needs update-alternatives")
def test_alternatives_are_mended_by_update_alternatives(cached_machine):
    cached_machine.folder("/usr/local/cuda-12.1")
    cached_machine.remove("/usr/local/cuda")
    for folder in ("/etc/alternatives", "/var/lib/dpkg/alternatives", "/var/log"):
        cached_machine.folder(folder)
    for home, priority in (("/usr/local/cuda-11.2", "112"), ("/usr/local/cuda-12.1", "121")):
        subprocess.run(
            [
                "update-alternatives",
                "--root",
                cached_machine.root,
                "--install",
                "/usr/local/cuda",
                "cuda",
                home,
                priority,
            ],
            check=True,
        )
    cached_machine.remove("/usr/local/cuda-12.1")
    before = cached_machine.state()
    assert cached_machine.commands() == ["update-alternatives --root  --auto cuda"]
    assert cached_machine.run("repair", "--yes").status == 0
    assert str((cached_machine / "/etc/alternatives/cuda").readlink()) == "/usr/local/cuda-11.2"
    assert cached_machine.run("undo", "--yes").status == 0
    assert {path for path, state in cached_machine.state().items() if before.get(path) != state} == {
        "/var/log/alternatives.log"
    }


def test_a_debian_chain_that_breaks_in_the_middle(machine):
    machine.gpu()
    machine.driver(folder=f"{SYSTEM_LIBRARIES}/nvidia/current")
    machine.link(f"{SYSTEM_LIBRARIES}/libcuda.so.1", "/etc/alternatives/nvidia--libcuda.so.1")
    machine.link("/etc/alternatives/nvidia--libcuda.so.1", f"{SYSTEM_LIBRARIES}/nvidia/tesla-470/libcuda.so.1")
    assert [(f["id"], f["subject"]) for f in machine.findings("--only", "li*")] == [
        ("link.dangling", "/etc/alternatives/nvidia--libcuda.so.1")
    ]
    assert_repairs(machine, "--only", "li*")


def test_a_program_that_is_not_python(gpu_machine):
    lib = gpu_machine.toolkit("12.4.127")
    gpu_machine.place("/opt/llama/server", program(["libcublas.so.12"]))
    gpu_machine.flags = ["--app", "/opt/llama/server"]
    gpu_machine.remove(f"{lib}/libcublas.so.12")
    assert "So server cannot load libcublas.so.12." in gpu_machine.findings()[0]["evidence"]
    assert_repairs(gpu_machine)


@pytest.mark.skipif(not shutil.which("update-alternatives"), reason="needs update-alternatives")
@pytest.mark.parametrize("also", [[], ["/etc/alternatives/nvidia--libcuda.so.1"]])
def test_a_deleted_link_of_debians_driver_is_made_by_update_alternatives(machine, also):
    folder, link = f"{SYSTEM_LIBRARIES}/nvidia/current", f"{SYSTEM_LIBRARIES}/libcuda.so.1"
    machine.gpu()
    machine.driver(folder=folder)
    for each in ("/etc/alternatives", "/var/lib/dpkg/alternatives", "/var/log", "/usr/lib/nvidia"):
        machine.folder(each)
    group = ["--install", "/usr/lib/nvidia/nvidia", "nvidia", folder, "550"]
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        group += ["--slave", f"{SYSTEM_LIBRARIES}/{name}", f"nvidia--{name}", f"{folder}/{name}"]
    subprocess.run(["update-alternatives", "--root", machine.root, *group], check=True)
    for path in (link, *also):
        machine.remove(path)
    assert [(each["id"], each["subject"]) for each in machine.findings()] == [("link.missing", link)]
    assert machine.commands()[0] == "update-alternatives --root  --auto nvidia"
    assert machine.run("repair", "--yes").status == 0
    assert str((machine / link).readlink()) == "/etc/alternatives/nvidia--libcuda.so.1"
