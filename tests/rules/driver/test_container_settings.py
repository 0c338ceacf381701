"""A container's /dev/shm, and the host paths that a CDI specification names."""

import json

import pytest
import yaml

from tests.support.machines.linux import DRIVER, SYSTEM_LIBRARIES

SMALL_SHM = [("container.shm-too-small", "warning")]
BAD_SPEC = [("container.gpu-not-passed", "warning")]


def mount_shm(machine, *options):
    lines = [f"7{n} 70 0:6{n} / /dev/shm rw,nosuid - tmpfs shm rw{each}\n" for n, each in enumerate(options)]
    machine.write("/proc/self/mountinfo", "".join(lines))


@pytest.fixture
def two_gpus(loaded_t4):
    loaded_t4.with_torch().gpu()
    loaded_t4.bind("nvidia")
    loaded_t4.node("/dev/nvidia1")
    loaded_t4.write("/.dockerenv", "")
    mount_shm(loaded_t4, ",size=65536k,inode64")
    return loaded_t4


def shm_faults(machine, *words):
    return machine.faults("--only", "container.shm-too-small", *words)


def test_the_default_shm_gets_the_fix_of_its_engine(two_gpus):
    assert shm_faults(two_gpus) == SMALL_SHM
    assert "--shm-size" in two_gpus.said() and "shm_size" in two_gpus.said()
    two_gpus.folder("/run/secrets/kubernetes.io")
    assert "emptyDir" in two_gpus.said() and "--shm-size" not in two_gpus.said()


@pytest.mark.parametrize("mounts", [[",size=1048576k"], [""], [",size=65536k", ",size=8388608k"], [",size=65536k", ""]])
def test_a_larger_shm_or_one_mounted_over_the_default_is_enough(two_gpus, mounts):
    mount_shm(two_gpus, *mounts)
    assert shm_faults(two_gpus) == []


@pytest.mark.parametrize("setting", ["CUDA_VISIBLE_DEVICES=1", "NCCL_SHM_DISABLE=1"])
def test_shm_does_not_matter_where_nccl_will_not_use_it(two_gpus, setting):
    assert shm_faults(two_gpus, "--env", setting) == []


def test_the_hosts_other_gpus_do_not_count(two_gpus):
    two_gpus.remove("/dev/nvidia1")
    assert shm_faults(two_gpus) == []


def test_shm_does_not_matter_without_nccl(two_gpus):
    two_gpus.venv(prefix="/srv/empty")
    assert shm_faults(two_gpus) == []


@pytest.fixture
def podman_host(loaded_t4):
    for program in ("podman", "nvidia-ctk", "nvidia-cdi-hook"):
        loaded_t4.write(f"/usr/bin/{program}", "")
    return loaded_t4


def write_spec(machine, path="/etc/cdi/nvidia.yaml", kind="nvidia.com/gpu", node=None, **edits):
    common = {
        "mounts": [{"hostPath": f"{SYSTEM_LIBRARIES}/libcuda.so.{DRIVER}", "containerPath": "/only/inside"}],
        "hooks": [{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook"}],
    }
    for key, items in edits.items():
        common[key] = common.get(key, []) + items
    device = {"name": "all", "containerEdits": {"deviceNodes": [node or {"path": "/dev/nvidia0"}]}}
    spec = {"cdiVersion": "0.5.0", "kind": kind, "devices": [device], "containerEdits": common}
    machine.write(path, json.dumps(spec, indent="\t") if path.endswith(".json") else yaml.safe_dump(spec))


@pytest.mark.parametrize("path", ["/etc/cdi/nvidia.yaml", "/etc/cdi/nvidia.json", "/var/run/cdi/nvidia.yaml"])
@pytest.mark.parametrize(
    ("edits", "gone"),
    [
        ({"mounts": [{"hostPath": "/usr/lib/libnvidia-egl-gbm.so.1.1.1"}]}, "libnvidia-egl-gbm.so.1.1.1"),
        ({"hooks": [{"path": "/opt/old toolkit/hook"}]}, "/opt/old toolkit/hook"),
        ({"node": {"path": "/dev/dri/card1"}}, "/dev/dri/card1"),
    ],
)
def test_a_host_path_that_is_gone_stops_containers(podman_host, path, edits, gone):
    write_spec(podman_host, path, **edits)
    assert podman_host.faults() == BAD_SPEC and gone in podman_host.said()
    assert podman_host.commands() == [f"nvidia-ctk cdi generate --output={path}"]


@pytest.mark.parametrize(
    "edits",
    [
        {},
        {"node": {"path": "/dev/inside", "hostPath": "/dev/nvidia0"}},
        {"node": {"path": "/dev/made", "type": "c", "major": 195}},
        {"mounts": [{"hostPath": "tmpfs", "type": "tmpfs"}]},
        {"kind": "example.com/camera", "mounts": [{"hostPath": "/gone"}]},
    ],
)
def test_what_the_host_need_not_have_is_no_fault(podman_host, edits):
    write_spec(podman_host, **edits)
    assert podman_host.faults() == []


def test_a_fresh_specification_in_run_overrides_a_stale_one(podman_host):
    write_spec(podman_host, mounts=[{"hostPath": "/usr/lib/libcuda.so.535.54.03"}])
    write_spec(podman_host, "/run/cdi/nvidia.yaml")
    assert podman_host.faults() == []


def test_a_node_that_is_made_on_demand_is_made_rather_than_dropped(podman_host):
    write_spec(podman_host, deviceNodes=[{"path": "/dev/nvidia-modeset"}])
    assert podman_host.commands() == ["nvidia-modprobe -m"]


@pytest.mark.parametrize("text", ["path: /gone\n: [", "[" * 5000 + "path: /gone", "kind: nvidia.com/gpu\npath: /gone"])
def test_a_file_of_another_shape_is_passed_over(podman_host, text):
    podman_host.write("/etc/cdi/nvidia.yaml", text)
    assert podman_host.faults() == []


def test_a_specification_that_cannot_be_parsed_is_a_skip(podman_host):
    podman_host.write("/etc/cdi/nvidia.json", '{"kind": "nvidia.com/gpu", "hooks": [{"path": "/gone"},]}')
    skipped = podman_host.run("check", "--json").json["skipped"]
    assert any("/etc/cdi/nvidia.json" in skip["reason"] for skip in skipped)
