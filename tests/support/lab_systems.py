"""A sandbox that looks like a machine with a GPU, and small rpms with the names of NVIDIA's."""

import subprocess

from tests.support.commands import COMMAND
from tests.support.compiling import shared_object
from tests.support.machines.kernel_modules import module_file

DEVICE = "/sys/bus/pci/devices/0000:01:00.0"
KERNEL = "6.1.0-lab"
MODULES = f"/usr/lib/modules/{KERNEL}"


class System:
    def __init__(self, sandbox):
        self.sandbox, self.sh = sandbox, sandbox.sh

    def cudafix(self, *words, **variables):
        result = self.sandbox.beside(*COMMAND, *words, "--root", self.sandbox.root, variables=variables)
        print(result.out, result.err)
        return result

    def boot(self, module, version=""):
        """As the kernel shows itself once that module has taken the GPU."""
        self.sh(f"echo '{module} 1 1 - Live' >/proc/modules; ln -sfn ../../drivers/{module} {DEVICE}/driver")
        if version:
            self.sh(f"""
                echo 'nvidia_uvm 1 0 - Live' >>/proc/modules; mkdir -p /sys/module/nvidia
                echo {version} >/sys/module/nvidia/version
                cd /dev; rm -f nvidia*; umask 0; touch nvidia0 nvidiactl nvidia-uvm
            """)

    def debs(self):
        return self.sh("dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\n'").splitlines()

    def rpms(self):
        return sorted(self.sh("rpm -qa").split())


def bare_metal(sandbox, pci_id="1eb8"):
    """With a /proc of plain files, so that the kernel is the test's to choose."""
    sandbox.add_gpu(pci_id)
    sandbox.sh(f"""
        umount /proc; rm -f /.dockerenv; mkdir -p /proc/sys/kernel /sys/module/kernel {MODULES}/build
        echo 'ext4 1 1 - Live' >/proc/modules; echo {KERNEL} >/proc/sys/kernel/osrelease
        touch /boot/vmlinuz-{KERNEL} {MODULES}/modules.dep {MODULES}/build/Makefile
    """)
    return System(sandbox)


SPEC = """Name: {name}
Version: {version}
Release: 1
Summary: A stand-in
License: MIT
AutoReqProv: no
{relations}
%define __os_install_post %{{nil}}
%define _build_id_links none
%description
%install
mkdir -p %{{buildroot}}/usr/lib64 %{{buildroot}}/usr/share/{name}
{install}
%posttrans -p <lua>
os.execute("ldconfig")
%files
/usr/share/{name}
{files}
"""
STREAM = """---
document: modulemd
version: 2
data:
  name: nvidia-driver
  stream: {0:.3}-open
  version: 1
  context: abcdef00
  arch: x86_64
  summary: A stand-in
  description: A stand-in
  license: {{module: [MIT]}}
  artifacts: {{rpms: ["nvidia-open-0:{0}-1.x86_64", "nvidia-driver-cuda-libs-0:{0}-1.x86_64"]}}
...
"""


def build_rpm(folder, name, version, relations="", libraries=(), module=False):
    install = [
        f"cp {shared_object(f'{stem}.so.1', note=version)} %{{buildroot}}/usr/lib64/{stem}.so.{version};"
        f"ln -s {stem}.so.{version} %{{buildroot}}/usr/lib64/{stem}.so.1"
        for stem in libraries
    ]
    files = "/usr/lib64/*" if libraries else ""
    if module:
        (folder / "nvidia.ko").write_bytes(module_file(version, "Dual MIT/GPL"))
        install.append(f"install -D -t %{{buildroot}}{MODULES}/extra {folder}/nvidia.ko")
        files = f"{MODULES}/extra"
    spec = folder / "package.spec"
    spec.write_text(
        SPEC.format(name=name, version=version, relations=relations, install="\n".join(install), files=files)
    )
    subprocess.run(["rpmbuild", "--quiet", "-bb", "--define", f"_topdir {folder}", spec], check=True)
