"""Systems that boot an image, such as Silverblue, CoreOS and Bazzite. dnf cannot change their read-only /usr."""

from cudafix.distros.base import Distro


class Ostree(Distro, frozen=True):
    def other_driver_source(self, branch: int) -> str:
        return (
            "This system boots an image. Change to one that includes NVIDIA's driver, or add RPM Fusion's akmod "
            f"package of branch {branch} with `rpm-ostree install`."
        )
