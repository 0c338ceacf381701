"""`install container-toolkit` with real apt and dnf, against signed loopback repositories laid out as NVIDIA's are.

nvidia-ctk and systemctl are stand-ins.
"""

import hashlib
import json
import shutil
import subprocess
from email.utils import formatdate

import pytest

from tests.support.lab_systems import bare_metal, build_rpm
from tests.support.repository import deb

PACKAGE = "nvidia-container-toolkit"
NVIDIA_CTK = """#!/usr/bin/python3
import json, sys
assert sys.argv[1:] == ["runtime", "configure", "--runtime=docker"]
settings = json.load(open("/etc/docker/daemon.json"))
settings.setdefault("runtimes", {})["nvidia"] = {"args": [], "path": "nvidia-container-runtime"}
json.dump(settings, open("/etc/docker/daemon.json", "w"), indent=4)
"""
SYSTEMCTL = '#!/bin/sh\necho "$@" >>/run/systemctl.log; echo 7 >/run/docker.pid\n'


@pytest.fixture
def gpg(tmp_path, mirror):
    """Signs with a new key, which the mirror serves."""
    (tmp_path / "gpg").mkdir(0o700)

    def run(*words, text=b""):
        command = ["gpg", "--homedir", tmp_path / "gpg", "--batch", "--passphrase", "", *words]
        return subprocess.run(command, input=text, check=True, capture_output=True).stdout

    run("--quick-generate-key", "cudafix tests", "rsa2048", "sign")
    mirror.files["/gpgkey"] = run("--export", "--armor")
    yield run
    subprocess.run(["gpgconf", "--homedir", tmp_path / "gpg", "--kill", "gpg-agent"], check=True)


@pytest.fixture
def docker_host(sandbox, mirror):
    """Runs cudafix live, on a machine whose Docker is running and which has no other repository."""
    system = bare_metal(sandbox)
    sandbox.sh("""
        rm -rf /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/* /var/lib/apt/lists/* /etc/docker
        mkdir -p /run/systemd/system; echo 7 >/run/docker.pid; install /dev/null /usr/bin/dockerd
        install /dev/null /usr/bin/systemctl
    """)
    (sandbox / "/usr/bin/systemctl").write_text(SYSTEMCTL)
    variables = {"CUDAFIX_CONTAINER_MIRROR": mirror.url}
    system.live = lambda *words: sandbox.cudafix(*words, "--yes", variables=variables)
    system.install = lambda *words: system.live("install", "container-toolkit", "--ignore", "driver.*", *words)
    return system


@pytest.fixture
def debs(mirror, gpg, tmp_path):
    packages = [
        (PACKAGE, {"/usr/bin/nvidia-container-runtime-hook": ""}, f"Depends: {PACKAGE}-base"),
        (f"{PACKAGE}-base", {"/usr/bin/nvidia-ctk": NVIDIA_CTK, "/etc/nvidia-container-runtime/config.toml": ""}, ""),
    ]
    index = ""
    for name, files, relations in packages:
        control, content = deb(tmp_path, name, "1.19.0-1", files, relations)
        mirror.files[f"/stable/deb/amd64/{name}.deb"] = content
        index += (
            f"{control}Filename: {name}.deb\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n\n"
        )
    release = f"Date: {formatdate(usegmt=True)}\n"
    release += f"SHA256:\n {hashlib.sha256(index.encode()).hexdigest()} {len(index)} Packages\n"
    mirror.files["/stable/deb/amd64/Packages"] = index.encode()
    mirror.files["/stable/deb/amd64/InRelease"] = gpg("--clearsign", text=release.encode())


def settings_of(system):
    return system.sandbox.listing("/etc/apt", "/etc/docker", "/usr/share/keyrings")


def test_apt_installs_it_and_docker_restarts_only_with_consent(docker_host, debs):
    docker_host.sh("""mkdir /etc/docker; echo '{"data-root": "/srv/docker"}' >/etc/docker/daemon.json""")
    before, packages = settings_of(docker_host), docker_host.debs()
    waiting = docker_host.install()
    assert waiting.status == 3 and "--allow-disruption" in waiting.words, waiting.words
    settings = json.loads(docker_host.sh("cat /etc/docker/daemon.json"))
    assert settings["data-root"] == "/srv/docker" and "nvidia" in settings["runtimes"]
    assert not (docker_host.sandbox / "/run/systemctl.log").exists()

    for _ in range(2):
        done = docker_host.install("--allow-disruption")
        assert done.status == 0 and docker_host.sh("cat /run/systemctl.log") == "restart docker\n", done.words
    undone = docker_host.live("undo")
    assert undone.status == 0 and (settings_of(docker_host), docker_host.debs()) == (before, packages), undone.words


def test_a_key_that_is_an_error_page_stops_it_before_any_change(docker_host, debs, mirror):
    mirror.files["/gpgkey"] = b"<html>Sign in</html>"
    before = docker_host.sandbox.listing("/etc")
    failed = docker_host.install()
    assert failed.status == 1 and "is not a signing key" in failed.words
    assert docker_host.sandbox.listing("/etc") == before


def test_dnf_installs_it_from_a_repository_whose_index_is_signed(docker_host, mirror, gpg, tmp_path):
    if not all(map(shutil.which, ("dnf", "rpmbuild", "createrepo_c"))):
        pytest.skip("needs dnf, rpm and createrepo-c")
    build_rpm(tmp_path, PACKAGE, "1.19.0")
    served = tmp_path / "RPMS/x86_64"
    subprocess.run(["createrepo_c", "--quiet", served], check=True)
    gpg("--armor", "--detach-sign", served / "repodata/repomd.xml")
    for path in filter(lambda path: path.is_file(), served.rglob("*")):
        mirror.files[f"/stable/rpm/x86_64/{path.relative_to(served)}"] = path.read_bytes()
    docker_host.sh("""
        rm /etc/os-release; printf 'ID=rocky\\nVERSION_ID=9.6\\n' >/etc/os-release; : >/var/lib/dpkg/status
        mkdir -p /etc/yum.repos.d /etc/dnf/vars /etc/rpm; echo 9 >/etc/dnf/vars/releasever
        echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros; rpm --initdb; install /dev/null /usr/bin/nvidia-ctk
    """)
    (docker_host.sandbox / "/usr/bin/nvidia-ctk").write_text(NVIDIA_CTK)
    done = docker_host.install("--allow-disruption")
    assert done.status == 0 and docker_host.rpms() == [f"{PACKAGE}-1.19.0-1.x86_64"], done.words
    undone = docker_host.live("undo")
    assert undone.status == 0 and docker_host.rpms() == [], undone.words
    assert docker_host.sh("ls /etc/yum.repos.d; ls /etc | grep -x docker || true") == ""
