"""What the name of a Dockerfile's base image says that it holds."""

import re

from cudafix.projects.contents import BaseImage
from cudafix.projects.reading import Reading
from cudafix.projects.specs import Spec

_WITHOUT_CUDA = re.compile(
    r"(.*/)?(ubuntu|debian|alpine|fedora|centos|rockylinux|almalinux|amazonlinux|ubi\d*|scratch|python|uv"
    r"|(mini|ana)conda3?|miniforge3?|mambaforge|micromamba|pixi)"
)


def add_base_image(reading: Reading, image: str, where: str) -> None:
    repository, _, tag = image.partition("@")[0].rpartition(":")
    if not repository or "/" in tag:
        repository, tag = image.partition("@")[0], ""
    cuda = re.match(r"(\d+\.\d+)", tag) if re.search(r"(^|/)nvidia/cuda(gl)?$", repository) else None
    torch = re.match(r"(\d+\.\d+(?:\.\d+)?)-cuda(\d+\.\d+)", tag) if repository.endswith("pytorch/pytorch") else None
    tensorflow = re.match(r"(\d+\.\d+\.\d+)-gpu", tag) if repository.endswith("tensorflow/tensorflow") else None
    if cuda:
        reading.contents.images.append(BaseImage(image, cuda[1], where, "devel" in tag, "-base" not in tag))
    elif torch:
        reading.add_spec(Spec("torch", f"=={torch[1]}", torch[2]), where)
    elif tensorflow:
        reading.add_spec(Spec("tensorflow", f"=={tensorflow[1]}"), where)
    elif not _WITHOUT_CUDA.fullmatch(repository):
        problem = f"{where} starts from {image[:100]}, and cudafix cannot tell what that image holds."
        reading.contents.unjudged.append(problem)
    python = re.match(r"\d\.\d+", tag) if re.fullmatch(r"(.*/)?python", repository) else None
    if python:
        reading.add_python(f"=={python[0]}.*", where)
