"""`use` and `remove` on NVIDIA's real compilers, with real apt, dpkg, update-alternatives and ldconfig in Debian 12."""

import os
import shutil
import subprocess

import pytest

from tests.support.commands import COMMAND
from tests.support.lab import built
from tests.support.lab_systems import SPEC, bare_metal, build_rpm
from tests.support.sandbox import Sandbox

# As in NVIDIA's packages, scripts register the toolkit, and ld.so.conf goes through the link.
_REGISTER = "update-alternatives --install /usr/local/cuda cuda {home} {priority}; ldconfig"
_DEREGISTER = "update-alternatives --remove cuda {home}"


class Debian(Sandbox):
    def mounted(self, *words):
        return self.beside(*COMMAND, *words, "--root", self.root)

    def does(self, *words):
        done = self.mounted(*words, "--yes")
        assert done.status == 0, done.words
        return done.words

    def unpack(self, release, into=""):
        home = f"{into}/usr/local/cuda-{release}"
        self.sh(f"mkdir -p {into}/usr/local")
        subprocess.run(["cp", "-a", built("toolkits") / release / "nvidia/cu13", self / home], check=True)
        self.sh(f"ln -s lib {home}/lib64")

    def package(self, name, version, depends="", **scripts):
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: tests\nDescription: lab\n"
        self.sh(f"mkdir -p /build/{name}/DEBIAN /repository")
        (self / f"/build/{name}/DEBIAN/control").write_text(control + (f"Depends: {depends}\n" if depends else ""))
        for script, text in scripts.items():
            (self / f"/build/{name}/DEBIAN/{script}").write_text(f"#!/bin/sh\n{text}\n")
            (self / f"/build/{name}/DEBIAN/{script}").chmod(0o755)
        self.sh(f"""
            cd /repository; dpkg-deb -Znone --build /build/{name} {name}.deb; rm -r /build/{name}
            (dpkg-deb --field {name}.deb; echo Filename: ./{name}.deb; echo Size: $(stat -c %s {name}.deb)
             echo SHA256: $(sha256sum <{name}.deb | cut -c-64); echo) >>Packages
        """)

    def package_toolkit(self, release):
        suffix, names = release.replace(".", "-"), {"home": f"/usr/local/cuda-{release}"}
        self.unpack(release, into=f"/build/cuda-nvcc-{suffix}")
        postinst = _REGISTER.format(**names, priority=release.replace(".", ""))
        scripts = {"postinst": postinst, "prerm": _DEREGISTER.format(**names), "postrm": "ldconfig"}
        self.package(f"cuda-nvcc-{suffix}", f"{release}.0-1", **scripts)
        self.package(f"cuda-{suffix}", f"{release}.0-1", f"cuda-nvcc-{suffix}, cuda-drivers")

    def install(self, *names):
        self.sh(f"""
            rm -rf /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/repository ./' >/etc/apt/sources.list
            apt-get update; apt-get install --yes {" ".join(names)}
        """)

    @property
    def default(self):
        """The release that nvcc says it is, and the folder from which the loader takes the runtime."""
        release = self.sh("/usr/local/cuda/bin/nvcc --version | grep -o 'release [0-9.]*'").split()[1]
        runtime = self.sh("realpath $(ldconfig -p | grep -m1 -o '/.*libcudart.so.13')").strip()
        return release, runtime.split("/")[3]

    @property
    def packages(self):
        return self.sh("dpkg-query -W -f '${db:Status-Abbrev}${Package}\n' | grep -oP '^ii \\Kcuda.*' || true").split()


@pytest.fixture
def debian(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    with Debian(tmp_path / "sandbox", built("bookworm")) as box:
        box.package("cuda-drivers", "580.65.06-1")
        box.sh("echo /usr/local/cuda/lib64 >/etc/ld.so.conf.d/000_cuda.conf")
        yield box


def test_packaged_toolkits_are_switched_and_removed_and_come_back(debian):
    debian.package_toolkit("13.0")
    debian.package_toolkit("13.1")
    debian.install("cuda-13-0", "cuda-13-1")
    everything = debian.packages
    assert debian.default == ("13.1", "cuda-13.1")

    debian.does("use", "cuda==13.0")
    assert debian.default == ("13.0", "cuda-13.0") and "Status: manual" in debian.sh("update-alternatives --query cuda")
    assert " MB, and the driver stays" in debian.does("remove", "cuda==13.0")
    assert debian.default == ("13.1", "cuda-13.1") and not (debian / "/usr/local/cuda-13.0").exists()
    debian.does("remove", "cuda==13.1")
    debian.sh("apt-get autoremove --yes")
    assert debian.packages == ["cuda-drivers"]

    debian.does("undo")
    debian.does("undo")
    assert debian.packages == everything and debian.default == ("13.0", "cuda-13.0")
    assert "cuda-drivers" in debian.sh("apt-mark showauto")
    debian.does("undo")
    assert debian.default == ("13.1", "cuda-13.1") and "Status: auto" in debian.sh("update-alternatives --query cuda")


def test_a_runfiles_toolkit_joins_the_alternatives_and_leaves_them(debian):
    debian.package_toolkit("13.1")
    debian.install("cuda-13-1")
    debian.unpack("13.0")
    before = debian.listing("/usr/local", "/etc/alternatives", "/etc/ld.so.conf.d")

    debian.does("use", "cuda==13.0")
    assert debian.default == ("13.0", "cuda-13.0")
    debian.does("remove", "cuda==13.0")
    assert debian.default == ("13.1", "cuda-13.1") and "13.0" not in debian.sh("update-alternatives --list cuda")
    debian.does("undo")
    assert debian.default == ("13.0", "cuda-13.0")
    debian.does("undo")
    assert debian.listing("/usr/local", "/etc/alternatives", "/etc/ld.so.conf.d") == before

    debian.does("remove", "cuda==13.0")
    debian.does("history", "--prune")
    assert debian.sh("ls -A /usr/local | grep cuda").split() == ["cuda", "cuda-13.1"]


def test_an_older_toolkit_takes_over_the_cache_and_a_program_keeps_the_last_one(debian, tmp_path):
    debian.unpack("13.0")
    debian.unpack("13.1")
    debian.sh("""
        ln -s cuda-13.1 /usr/local/cuda; rm /etc/ld.so.conf.d/000_cuda.conf
        echo /usr/local/cuda-13.1/lib64 >/etc/ld.so.conf.d/cuda-13-1.conf; ldconfig
    """)
    toolkit = built("toolkits") / "13.0/nvidia/cu13"
    (tmp_path / "version.c").write_text(
        "#include <stdio.h>\nint cudaRuntimeGetVersion(int *);\n"
        'int main(void) { int version; cudaRuntimeGetVersion(&version); printf("%d", version); }'
    )
    subprocess.run(["cc", tmp_path / "version.c", toolkit / "lib/libcudart.so.13", "-o", debian / "/app"], check=True)
    assert debian.sh("/app") == "13010"

    debian.does("use", "cuda==13.0")
    assert debian.sh("/app") == "13000"
    debian.does("remove", "cuda==13.1", "--app", "/app")
    refused = debian.mounted("remove", "cuda==13.0", "--app", "/app", "--yes")
    assert refused.status == 1 and "/app loads" in refused.words and debian.sh("/app") == "13000"


def test_a_real_cudnn_that_was_copied_in_goes_and_comes_back(debian):
    debian.unpack("13.0")
    cudnn = next(built("torch").glob("lib/*/site-packages/nvidia/cudnn"))
    home = debian / "/usr/local/cuda-13.0"
    subprocess.run(["cp", cudnn / "lib/libcudnn.so.9", cudnn / "lib/libcudnn_cnn.so.9", home / "lib"], check=True)
    subprocess.run(["cp", *cudnn.glob("include/*.h"), home / "include"], check=True)
    debian.sh("ln -s cuda-13.0 /usr/local/cuda; ldconfig")
    before = debian.listing("/usr/local")
    debian.does("remove", "cudnn==9")
    assert not list(home.rglob("*cudnn*")) and "cudnn" not in debian.sh("ldconfig -p")
    debian.does("undo")
    assert debian.listing("/usr/local") == before and "libcudnn.so.9" in debian.sh("ldconfig -p")


def test_dnf_removes_a_toolkit_and_its_autoremove_then_leaves_the_driver(sandbox, tmp_path):
    if not all(map(shutil.which, ("dnf", "rpmbuild", "createrepo_c"))):
        pytest.skip("needs dnf, rpm and createrepo-c")
    runtime, home = built("toolkits") / "13.0/nvidia/cu13/lib/libcudart.so.13", "/usr/local/cuda-13.0"
    install = f"install -D -t %{{buildroot}}{home}/lib64 {runtime}"
    spec = SPEC.format(name="cuda-cudart-13-0", version="13.0.96", relations="", install=install, files=home)
    (tmp_path / "cudart.spec").write_text(spec)
    subprocess.run(["rpmbuild", "--quiet", "-bb", "-D", f"_topdir {tmp_path}", tmp_path / "cudart.spec"], check=True)
    build_rpm(tmp_path, "nvidia-open", "580.65.06")
    build_rpm(tmp_path, "cuda", "13.0.2", "Requires: cuda-cudart-13-0, nvidia-open")
    shutil.copytree(tmp_path / "RPMS/x86_64", sandbox / "/repository")
    system = bare_metal(sandbox)
    system.sh("""
        rm -rf /etc/os-release /var/lib/dpkg/status /usr/local/cuda*; createrepo_c --quiet /repository
        printf 'ID=rocky\\nVERSION_ID=9.6\\n' >/etc/os-release; mkdir -p /etc/yum.repos.d /etc/dnf/vars /etc/rpm
        echo 9 >/etc/dnf/vars/releasever; echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros; rpm --initdb
        printf '[lab]\\nbaseurl=file:///repository\\ngpgcheck=0\\n' >/etc/yum.repos.d/lab.repo; dnf install -y cuda
    """)
    before = system.rpms()
    assert system.cudafix("remove", "cuda==13.0", "--yes").status == 0
    system.sh("dnf autoremove -y")
    assert system.rpms() == ["nvidia-open-580.65.06-1.x86_64"]
    assert system.cudafix("undo", "--yes").status == 0 and system.rpms() == before
