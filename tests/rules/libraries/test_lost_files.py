"""Files that an installed wheel lists, and that are gone."""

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
