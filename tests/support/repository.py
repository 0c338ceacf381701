"""A signed apt repository in the layout of NVIDIA's: flat, with a keyring package that brings the entry and a pin."""

import hashlib
import subprocess
from email.utils import formatdate

from tests.support.compiling import program

_KEY = "/usr/share/keyrings/cuda-archive-keyring.gpg"


def deb(folder, name, version, files, relations=""):
    """Its control paragraph and its bytes."""
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: tests\nDescription: A stand-in\n"
    if relations:
        control += f"{relations}\n"
    conffiles = "".join(f"{path}\n" for path in files if path.startswith("/etc/"))
    for path, content in {**files, "/DEBIAN/control": control, "/DEBIAN/conffiles": conffiles}.items():
        file = folder / name / path[1:]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        file.chmod(0o755 if "/bin/" in path else 0o644)
    subprocess.run(["dpkg-deb", "--root-owner-group", "--build", folder / name], check=True, capture_output=True)
    return control, (folder / f"{name}.deb").read_bytes()


def publish(mirror, folder, others=(), system="debian12"):
    """Each of `others` is the arguments of `deb` after the folder."""
    location = f"/compute/cuda/repos/{system}/x86_64"
    (folder / "gpg").mkdir(0o700, parents=True)

    def gpg(*words, text=b""):
        command = ["gpg", "--homedir", folder / "gpg", "--batch", "--passphrase", "", *words]
        return subprocess.run(command, input=text, check=True, capture_output=True).stdout

    gpg("--quick-generate-key", "cudafix tests", "ed25519", "sign")
    keyring = {
        _KEY: gpg("--export"),
        f"/etc/apt/sources.list.d/cuda-{system}-x86_64.list": (
            f"deb [signed-by={_KEY}] https://developer.download.nvidia.com{location}/ /\n"
        ),
        "/etc/apt/preferences.d/cuda-repository-pin-600": "Package: *\nPin: release l=NVIDIA CUDA\nPin-Priority: 600\n",
    }
    toolkit = {
        "/usr/local/cuda-12.4/bin/nvcc": program().read_bytes(),
        "/usr/local/cuda-12.4/version.json": '{"cuda": {"version": "12.4.1"}}',
    }
    index = ""
    packages = [("cuda-keyring", "1.1-1", keyring), ("cuda-toolkit-12-4", "12.4.1-1", toolkit), *others]
    for name, version, *rest in packages:
        control, content = deb(folder / version, name, version, *rest)
        mirror.files[f"{location}/{name}_{version}_all.deb"] = content
        index += f"{control}Filename: ./{name}_{version}_all.deb\nSize: {len(content)}\nSHA256: {_sum(content)}\n\n"
    release = f"Origin: NVIDIA\nLabel: NVIDIA CUDA\nDate: {formatdate(usegmt=True)}\n"
    release += f"SHA256:\n {_sum(index.encode())} {len(index)} Packages\n"
    mirror.files[f"{location}/Packages"] = index.encode()
    mirror.files[f"{location}/InRelease"] = gpg("--clearsign", text=release.encode())
    subprocess.run(["gpgconf", "--homedir", folder / "gpg", "--kill", "gpg-agent"], check=True)


def _sum(content):
    return hashlib.sha256(content).hexdigest()
