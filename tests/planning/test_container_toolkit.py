import os

import pytest

from tests.support.commands import cudafix

CONFIGURED = '{"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}'


@pytest.fixture
def docker_host(gpu_machine):
    gpu_machine.write("/usr/bin/dockerd", "")
    return gpu_machine


def titles(machine):
    return [step["title"] for step in machine.steps("container-toolkit")]


def test_a_docker_host_gets_the_repository_the_package_the_runtime_and_a_restart(docker_host):
    repository, package, runtime, restart = docker_host.steps("container-toolkit")
    assert "nvidia.github.io/libnvidia-container/stable/deb" in str(repository["commands"])
    assert package["commands"][-1][-1] == "nvidia-container-toolkit"
    assert runtime["commands"][0][-4:] == ["nvidia-ctk", "runtime", "configure", "--runtime=docker"]
    assert restart["disrupts"] and restart["manual"] and not runtime["manual"]


def test_repair_adds_the_repository_too(docker_host):
    docker_host.write("/etc/docker/daemon.json", CONFIGURED)
    assert [step["title"] for step in docker_host.steps()] == titles(docker_host)
    assert "repository" in titles(docker_host)[0] and len(titles(docker_host)) == 3


def test_only_what_is_left_is_planned(docker_host):
    entry = "deb https://nvidia.github.io/libnvidia-container/stable/ubuntu18.04/$(ARCH) /\n"
    docker_host.write("/etc/apt/sources.list.d/nvidia-docker.list", entry)
    assert titles(docker_host)[0] == "Install the NVIDIA Container Toolkit"
    docker_host.deb("nvidia-container-toolkit", "1.17.8-1")
    docker_host.write("/etc/docker/daemon.json", CONFIGURED)
    docker_host.write("/run/docker.pid", "7")
    os.utime(docker_host / "/etc/docker/daemon.json", (100, 100))
    assert titles(docker_host) == []
    os.utime(docker_host / "/run/docker.pid", (200, 200))
    docker_host.write("/etc/apt/sources.list.d/nvidia-container-toolkit.list", entry)
    assert titles(docker_host) == ["Restart Docker"]


@pytest.mark.parametrize("text", ['{"debug": true,}', "[]", '\ufeff{"debug": true}'])
def test_settings_that_docker_could_not_read_are_left_to_the_user(docker_host, text):
    docker_host.write("/etc/docker/daemon.json", text)
    runtime = docker_host.steps("container-toolkit")[2]
    assert runtime["manual"] and "First correct /etc/docker/daemon.json" in runtime["reason"]


def test_podman_gets_no_dockers_steps_and_a_container_is_sent_to_its_host(gpu_machine):
    gpu_machine.write("/usr/bin/podman", "")
    assert "cdi generate" in gpu_machine.commands("container-toolkit")[-1]
    assert "docker" not in str(gpu_machine.commands("container-toolkit"))
    gpu_machine.write("/.dockerenv", "")
    assert gpu_machine.run("plan", "container-toolkit").status == 1


@pytest.mark.parametrize(
    ("system", "command"), [("rocky9", "dnf makecache"), ("opensuse15", "zypper"), ("arch", "pacman -S")]
)
def test_each_family_has_its_commands(system, command):
    plan = cudafix("plan", "nvidia-container-toolkit", "--os", system, "--json").json
    assert command in " ".join(plan["steps"][0]["commands"][-1])


def test_it_goes_beside_a_stack(docker_host):
    commands = " ".join(docker_host.commands("container-toolkit", "cuda==12.6"))
    assert "cuda-toolkit-12-6" in commands and "--yes nvidia-container-toolkit" in commands
