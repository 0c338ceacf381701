"""What the verdict of `check` says was judged."""

from tests.support.compiling import shared_object


def judged(machine, *words):
    return {each["name"]: set(each["by"]) for each in machine.run("check", "--json", *words).json["judged"]}


def test_the_verdict_names_the_environment_the_package_and_the_aspects(gpu_machine):
    words = gpu_machine.with_torch().run("check").words
    assert "/srv/env: - PyTorch, by libraries" in words
    assert judged(gpu_machine)["torch"] >= {"libraries", "kernels", "driver"}


def test_an_aspect_that_is_left_out_is_not_claimed(gpu_machine):
    assert "kernels" not in judged(gpu_machine.with_torch(), "--ignore", "gpu.*")["torch"]


def test_kernels_are_not_judged_without_their_list(gpu_machine):
    gpu_machine.venv()
    gpu_machine.torch(architectures="")
    assert "kernels" not in judged(gpu_machine)["torch"]
    assert "No fault found." not in gpu_machine.run("check").words


def test_the_verdict_says_when_no_package_was_judged(gpu_machine):
    gpu_machine.venv()
    for command in ("check", "repair"):
        assert "No GPU package or program was judged in /srv/env" in gpu_machine.run(command).words


def test_no_tick_is_given_where_no_package_was_judged(gpu_machine):
    gpu_machine.venv()
    result = gpu_machine.run("check")
    assert result.status == 0 and "✓" not in result.out
    gpu_machine.torch()
    assert "✓" in gpu_machine.run("check").out


def test_a_dozen_extensions_share_a_row(gpu_machine):
    gpu_machine.with_torch()
    for number in range(12):
        name = f"a_long_named_kernel_library_{number}"
        gpu_machine.wheel(name, "1.0", {f"{name}/_C.so": shared_object("_C.so", ["libcudart.so.11.0"])})
    lines = gpu_machine.run("check").out.splitlines()
    assert sum(line.startswith("Packages  for CUDA 11: ") for line in lines) == 1


def test_a_variable_that_stated_hardware_sets_aside_is_listed_as_skipped(torch_machine):
    torch_machine.variables["CUDA_VISIBLE_DEVICES"] = "-1"
    skipped = torch_machine.run("check", "--json", "--gpu", "T4", "--driver", "570.86.15").json["skipped"]
    assert "gpu.hidden" in [skip["id"] for skip in skipped]
