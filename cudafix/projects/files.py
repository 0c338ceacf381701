"""Read the files of a request, each with the reader of its format."""

import re
from collections.abc import Mapping, Sequence

from cudafix.projects.conda import read_environment, read_export
from cudafix.projects.contents import Contents
from cudafix.projects.disk import Disk
from cudafix.projects.reading import Reading
from cudafix.projects.requirements_txt import read_requirements


def read_files(paths: Sequence[str], disk: Disk, variables: Mapping[str, str]) -> Contents:
    """Read the files as one, as pip does."""
    reading = Reading(disk, variables)
    for path in paths:
        text = reading.files.text(path)
        if path.lower().endswith((".yml", ".yaml")) or re.search(r"^dependencies *:", text, re.M):
            read_environment(reading, path)
        elif re.search(r"^(# platform: \S+|@EXPLICIT)$", text, re.M):
            read_export(reading, path)
        else:
            read_requirements(reading, path)
    for source in reading.contents.sources:
        reading.note(f"{source.where} names {source.written}, which the plan leaves to you.")
    return reading.contents
