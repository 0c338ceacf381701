"""Files that an installed wheel lists, and that are gone."""

import pytest

from tests.support.compiling import shared_object

ENGINES = "libcudnn_engines_precompiled.so.9"


def test_a_part_of_cudnn_that_its_wheel_lost_is_reinstalled(gpu_machine):
    machine = gpu_machine.with_torch()
    path = f"nvidia/cudnn/lib/{ENGINES}"
    machine.place(f"{machine.site}/{path}", shared_object(ENGINES))
    machine.remove(f"{machine.site}/{path}")
    record = f"{machine.site}/nvidia_cudnn_cu12-9.5.1.17.dist-info/RECORD"
    assert machine.faults() == []  # a build that never had it
    machine.append(record, f"{path},,\n")
    assert machine.faults() == [("library.missing", "warning")]
    assert ENGINES in machine.said()
    assert machine.commands()[0].endswith("--force-reinstall --no-deps nvidia-cudnn-cu12==9.5.1.17")


def test_missing_libraries_with_different_fixes_are_each_shown_in_full(gpu_machine):
    machine = gpu_machine.with_torch()
    names = ["alpha", "beta", "gamma", "delta"]
    for name in names:
        path = f"{name}/lib{name}.so"
        machine.wheel(name, "1.0", {path: shared_object(f"lib{name}.so")}, ["torch"])
        machine.remove(f"{machine.site}/{path}")
    said = machine.run("check").words
    assert [name for name in names if f"Fix: Reinstall {name}." in said] == names


@pytest.mark.parametrize(
    ("name", "severity"), [("libnvrtc-builtins.so.12.6", "error"), ("libnvrtc.alt.so.12", "warning")]
)
def test_a_library_that_is_opened_later_is_missed_unless_another_copy_serves(gpu_machine, name, severity):
    machine, folder = gpu_machine.with_torch(), "nvidia/cuda_nvrtc/lib"
    nvrtc = shared_object("libnvrtc.so.12")
    machine.wheel("nvidia-cuda-nvrtc-cu12", "12.6.77", {f"{folder}/libnvrtc.so.12": nvrtc, f"{folder}/{name}": nvrtc})
    user = shared_object("_C.so", ["libnvrtc.so.12", "libcudart.so.12"], rpath=f"$ORIGIN/../{folder}")
    machine.wheel("alpha", "1.0", {"alpha/_C.so": user}, ["torch"])
    assert machine.faults() == []
    machine.remove(f"{machine.site}/{folder}/{name}")
    assert machine.faults() == [("library.missing", severity)]
    assert machine.commands()[0].endswith("--no-deps nvidia-cuda-nvrtc-cu12==12.6.77")
    machine.place(f"/opt/more/{name}", shared_object(name))
    assert machine.faults("--env", "LD_LIBRARY_PATH=/opt/more") == []
