"""`diff` and `fleet`."""

import json
import os
import shutil

from cudafix.model.findings import Selection
from cudafix.snapshots.fleet import summarise
from cudafix.snapshots.fleet_view import host_ranges
from cudafix.snapshots.saved import Verdict
from tests.support.commands import cudafix
from tests.support.machines import LinuxMachine


def torch_host(folder, user, driver="550.107.02"):
    machine = LinuxMachine(folder)
    machine.gpu()
    machine.driver(driver)
    machine.variables["HOME"] = f"/home/{user}"
    machine.venv(prefix=f"/home/{user}/{user}s-env")
    machine.torch()
    return machine


def test_diff_shows_the_cause_and_not_where_the_environment_lies(tmp_path, save):
    works, fails = torch_host(tmp_path / "a", "okonkwo"), torch_host(tmp_path / "b", "pascal", "560.35.03")
    fails.variables["LD_LIBRARY_PATH"] = fails.toolkit("12.1.105", configured=False)
    fails.wheel("requests", "2.32.0", {})
    a, b = save(works, "a.json"), save(fails, "b.json.gz")

    comparison = cudafix("diff", a, b, "--json").json
    differences = {each["name"]: (each["a"], each["b"]) for each in comparison["differences"]}
    assert ([each["id"] for each in comparison["only_in_b"]], comparison["only_in_a"]) == (["library.shadowed"], [])
    assert differences["driver"] == ("550.107.02", "560.35.03")
    assert differences["libnvJitLink.so.12"] == (
        "12.6.77 in $SITE/nvidia/nvjitlink/lib",
        "12.1.105 in /usr/local/cuda-12.1/lib64, through LD_LIBRARY_PATH",
    )
    assert not {"libcublas.so.12", "libcudnn.so.9", "HOME", "torch"} & set(differences)

    page = cudafix("diff", a, b)
    assert (page.status, "requests" in page.out, "1 other package" in page.out) == (0, False, True)
    assert f"cudafix check --from {b}" in page.words
    assert "requests (pip)" in cudafix("diff", a, b, "--all").out
    assert "Nothing that bears on the GPU stack differs" in cudafix("diff", a, a).out


def test_diff_does_not_take_unknown_for_different(gpu_machine, save):
    before = save(gpu_machine, "before.json")
    gpu_machine.remove("/sys/bus")
    comparison = cudafix("diff", before, save(gpu_machine, "after.json"), "--json").json
    assert ("gpu" in comparison["not_compared"], comparison["differences"]) == (True, [])


def test_fleet_groups_hosts_and_names_what_it_cannot_read(tensorflow_machine, save, tmp_path):
    machine, folder = tensorflow_machine, tmp_path / "fleet"
    healthy = save(machine, "fleet/gpu8.json")
    for number in (9, 10, 11):
        shutil.copy(healthy, folder / f"gpu{number}.json")
    machine.link(f"{machine.lib}/libcudnn.so.8", "gone")
    save(machine, "fleet/gpu12.json.gz")
    (folder / "gpu13.json").write_text(healthy.read_text()[:999])
    (folder / "gpu14.json").symlink_to("gpu14.json")
    os.mkfifo(folder / "pipe")

    result = cudafix("fleet", folder, "--json")
    fleet = result.json
    assert (result.status, fleet["hosts"], fleet["healthy"]) == (1, 5, ["gpu8", "gpu9", "gpu10", "gpu11"])
    assert [(fault["id"], fault["hosts"]) for fault in fleet["faults"]] == [("link.dangling", ["gpu12"])]
    assert [(each["file"], each["reason"]) for each in fleet["unreadable"]] == [
        *(("gpu13.json", "is cut short"), ("gpu14.json", "is a broken symlink"), ("pipe", "is not a regular file"))
    ]
    page = cudafix("fleet", folder).words
    assert "gpu[8-11]" in page
    assert f"cudafix check --from {folder}/gpu12.json.gz" in page
    assert [cudafix("fleet", folder, "--ignore", "link.*", *more).status for more in ([], ["--strict"])] == [0, 1]
    assert cudafix("fleet", folder, "--only", "lnik.*").status == 2


def test_fleet_judges_another_releases_snapshot_again(dangling_cudnn, save):
    file = save(dangling_cudnn, "fleet/old.json")
    saved = json.loads(file.read_text())
    file.write_text(json.dumps(saved | {"verdict": saved["verdict"] | {"judged_by": "cudafix 0.0.1", "faults": []}}))
    assert cudafix("fleet", file.parent, "--json").json["faults"][0]["id"] == "link.dangling"


def test_a_fleet_with_nothing_in_it_does_not_pass(tmp_path):
    assert [cudafix("fleet", place).status for place in (tmp_path, tmp_path / "nowhere")] == [2, 2]


def test_a_host_is_odd_only_among_those_with_its_gpu():
    stacks = {f"new{n}": {"gpu": "8 x H100", "driver": "580", "torch": "2.9"} for n in range(30)}
    stacks |= {f"old{n}": {"gpu": "4 x K80", "driver": "470", "torch": f"1.{n}"} for n in range(3)}
    stacks["new7"] = {"gpu": "7 x H100", "driver": "580", "torch": "2.9"}
    stacks["new9"] = {"gpu": "8 x H100", "driver": "470"}
    stacks["blind"] = {"driver": "580", "torch": "2.9"}
    verdicts = {host: Verdict(judged_by="", stack=stack, faults=[], skipped=[]) for host, stack in stacks.items()}
    assert [(odd.hosts, odd.part, odd.value, odd.usual) for odd in summarise(verdicts, [], Selection()).odd] == [
        (["new7"], "gpu", "7 x H100", "8 x H100"),
        (["new9"], "driver", "470", "580"),
        (["new9"], "torch", None, "2.9"),
        (["blind"], "gpu", None, "8 x H100"),
    ]


def test_host_ranges():
    hosts = ["a08.lab", "a09.lab", "a10.lab", "a12.lab", "a13.lab", "login"]
    assert host_ranges(hosts) == "a[08-10].lab, a12.lab, a13.lab, login"
    assert host_ranges([f"n{n}" for n in range(0, 40, 2)]).endswith("n22 and 8 more")


def test_a_gpu_that_could_not_be_looked_for_is_not_an_odd_one():
    stack = {"gpu": "8 x H100", "driver": "580"}
    verdicts = {f"n{n}": Verdict(judged_by="", stack=stack, faults=[], skipped=[]) for n in range(5)}
    verdicts["wsl"] = Verdict(judged_by="", stack={}, faults=[], skipped=["gpu.absent"])
    assert summarise(verdicts, [], Selection()).odd == []


def test_fleet_takes_files_as_well_as_a_folder(machine, save):
    files = [save(machine, name) for name in ("a/gpu1.json", "b/gpu1.json", "b/gpu2.json")]
    assert cudafix("fleet", *files, "--json").json["hosts"] == 3


def test_diff_folds_the_libraries_of_a_framework_that_one_side_lacks(tensorflow_machine, tmp_path, save):
    a, b = save(tensorflow_machine, "a.json"), save(torch_host(tmp_path / "b", "okonkwo"), "b.json")
    folded = cudafix("diff", a, b).out
    assert ("libcudnn.so.9" in folded, "on one side only" in folded) == (False, True)
    assert "libcudnn.so.9" in cudafix("diff", a, b, "--all").out
