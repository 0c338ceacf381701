"""Find a Python that pycaffe can be built for. Boost.Python is compiled for one minor version."""

import glob
import posixpath
import re

from cudafix.frameworks.caffe.search import Search, first_file
from cudafix.model.caffe_inputs import PythonKit
from cudafix.model.snapshot import PythonEnvironment

_SYSTEM_PYTHON = "/usr/bin/python3"


def python_kit(search: Search, environment: PythonEnvironment | None, packaged: str) -> PythonKit | None:
    """Return the parts for the chosen Python if it has them all, or else for the system's, whose can be installed.

    `packaged` is the version of the distribution's own Python.
    """
    reader = search.reader
    installed = re.search(r"3\.\d+$", reader.real(_SYSTEM_PYTHON))
    version = installed[0] if installed else packaged
    sites: tuple[str, ...] = ()
    if environment:
        base = posixpath.dirname(posixpath.dirname(reader.real(environment.interpreter)))
        kit = _kit(search, environment.version, environment.interpreter, base, environment.site_folders)
        if kit.headers and kit.numpy_headers and kit.library and kit.boost_library:
            return kit
        if environment.version == version:
            sites = environment.site_folders
    if not version:
        return None
    sites += ("/usr/lib/python3/dist-packages", *reader.files.glob(f"/usr/lib*/python{version}/site-packages"))
    return _kit(search, version, _SYSTEM_PYTHON, "/usr", sites)


def _kit(search: Search, version: str, interpreter: str, base: str, sites: tuple[str, ...]) -> PythonKit:
    reader = search.reader
    names = (f"python{version}", f"python{version}m")
    digits = version.replace(".", "")
    # Another prefix's lib folder would bring its own protobuf and Boost into the link, so only the build's own count.
    boosts = [search.library(f"boost_python{suffix}").path for suffix in (digits, f"-py{digits}")]
    libraries = [search.library(name).path for name in names]
    header = first_file(reader, [f"{base}/include/{name}" for name in names], "Python.h")
    numpy = [path for site in sites for path in reader.files.glob(f"{glob.escape(site)}/numpy/*core/include/numpy")]
    return PythonKit(
        version=version,
        interpreter=interpreter,
        headers=posixpath.dirname(header),
        numpy_headers=posixpath.dirname(numpy[0]) if numpy else "",
        library=next(filter(None, libraries), ""),
        boost_library=next(filter(None, boosts), ""),
    )
