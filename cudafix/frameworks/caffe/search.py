"""Look for headers and libraries as the compiler and the linker would, and then where else they are kept."""

import glob
import posixpath
import re
from collections.abc import Iterable, Sequence

from cudafix.frameworks.reading import Reader
from cudafix.model.caffe_inputs import SoughtFile

# Where distributions keep what the compiler does not search by itself.
_OTHER_INCLUDES = ("include/hdf5/serial", "include/opencv4", "include/openblas")
_OTHER_LIBRARIES = ("lib/*-linux-gnu/hdf5/serial", "lib*/atlas", "lib/atlas-base")


class Search:
    """The folders of one build."""

    def __init__(
        self, reader: Reader, processor: str, includes: Iterable[str], libraries: Iterable[str], compiler: str
    ) -> None:
        self.reader = reader
        triplet = f"{processor}-linux-gnu"
        own = posixpath.dirname(posixpath.dirname(compiler))  # conda's and a module's compilers search their prefix
        prefixes = list(dict.fromkeys(filter(None, (own.rstrip("/"), "/usr/local", "/usr"))))
        prefixes.sort(key=lambda prefix: prefix == "/usr")
        system_includes = [f"{prefix}/{name}" for prefix in prefixes for name in (f"include/{triplet}", "include")]
        # gcc keeps one of its own folders in its usual place, even if -I names it earlier.
        given = [folder for folder in (*includes, *reader.path_list("CPATH")) if folder not in system_includes]
        self.includes = [*given, *reader.path_list("CPLUS_INCLUDE_PATH"), *system_includes]
        self.libraries = [*libraries, *reader.path_list("LIBRARY_PATH")]
        for prefix in (*prefixes, ""):
            self.libraries += [f"{prefix}/{name}" for name in (f"lib/{triplet}", "lib64", "lib")]

    def header(self, name: str) -> SoughtFile:
        path = first_file(self.reader, self.includes, name)
        other = "" if path else first_file(self.reader, self._other_folders(_OTHER_INCLUDES), name)
        return SoughtFile("header", name, path, other.removesuffix(f"/{name}"))

    def library(self, name: str) -> SoughtFile:
        files = (f"lib{name}.so", f"lib{name}.a")
        path = first_file(self.reader, self.libraries, *files)
        other = "" if path else first_file(self.reader, self._other_folders(_OTHER_LIBRARIES), *files)
        return SoughtFile("library", name, path, posixpath.dirname(other))

    def program(self, name: str) -> SoughtFile:
        """Look on PATH, and in the folders that every shell has on it."""
        path = first_file(self.reader, [*self.reader.path_list("PATH"), "/usr/local/bin", "/usr/bin"], name)
        return SoughtFile("program", name, path)

    def _other_folders(self, patterns: Sequence[str]) -> list[str]:
        found = []
        for prefix in ("/usr/local", "/usr"):
            for pattern in patterns:
                found += self.reader.files.glob(f"{glob.escape(prefix)}/{pattern}")
        return found


def first_file(reader: Reader, folders: Iterable[str], *names: str) -> str:
    """Return the first of these files that is in one of the folders."""
    paths = (posixpath.join(folder, name) for folder in folders for name in names)
    return next((path for path in paths if reader.exists(path)), "")


def version_under(reader: Reader, folder: str, library: str) -> str:
    """Return the version that a library's headers in an include folder state, or an empty string."""

    def macro(header: str, name: str) -> int:
        found = re.search(rf"^#\s*define\s+{name}\s+(\d{{1,9}})", reader.text(f"{folder}/{header}"), re.M)
        return int(found[1]) if found else 0

    if library == "protobuf":
        number = macro("google/protobuf/stubs/common.h", "GOOGLE_PROTOBUF_VERSION")  # 3021012
        return f"{number // 10**6}.{number // 1000 % 1000}.{number % 1000}" if number else ""
    if library == "boost":
        number = macro("boost/version.hpp", "BOOST_VERSION")  # 107400
        return f"{number // 10**5}.{number // 100 % 1000}" if number else ""
    if library == "opencv":
        parts = [macro("opencv2/core/version.hpp", f"CV_VERSION_{part}") for part in ("EPOCH", "MAJOR", "MINOR")]
        first, second = parts[:2] if parts[0] else parts[1:]  # 2.4 calls its 2 the epoch
        return f"{first}.{second}" if first else ""
    return ""
