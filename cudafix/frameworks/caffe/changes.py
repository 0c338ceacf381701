"""The changes that Caffe's source needs to build and run with libraries that came after it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cudafix.model.versions import numbers


class Rewrite(NamedTuple):
    """A piece of one line, and what takes its place."""

    old: str  # as BVLC's source has it
    new: str  # with a `pattern`, a template that may name its groups
    pattern: str = ""  # a regular expression, if forks spell it in other ways

    def replacements(self, text: str) -> dict[str, str]:
        """Return the new text for each spelling of the old one that a file has."""
        if not self.pattern:
            return {self.old: self.new} if self.old in text else {}
        return {found[0]: found.expand(self.new) for found in re.finditer(self.pattern, text)}


class SourceChange(NamedTuple):
    library: str  # what makes it necessary, by its name in LIBRARY_TITLES
    since: str  # the first release of that library with which the unchanged source fails
    problem: str  # completes "protobuf 3.18 ..."
    paths: tuple[str, ...]  # within the tree
    rewrites: tuple[Rewrite, ...]
    own_cure: str = ""  # a regular expression. A file that matches it deals with the problem in its own way
    stops_build: bool = True  # False: it fails only when that code runs

    @property
    def reason(self) -> str:
        return f"{LIBRARY_TITLES[self.library]} {self.since} {self.problem}."

    def is_needed_with(self, version: str) -> bool:
        """Whether the unchanged source fails with this release of the library."""
        return numbers(version) >= numbers(self.since)

    def replacements(self, text: str) -> dict[str, str]:
        """Return the old and new pieces for one of its files. There are none if the file has the change already."""
        if self.own_cure and re.search(self.own_cure, text):
            return {}
        return {old: new for rewrite in self.rewrites for old, new in rewrite.replacements(text).items()}

    @property
    def replacements_in_bvlc(self) -> dict[str, str]:
        """The same for BVLC's source, before it is fetched."""
        return self.replacements("\n".join(rewrite.old for rewrite in self.rewrites))


LIBRARY_TITLES = {
    "protobuf": "protobuf",
    "opencv": "OpenCV",
    "boost": "Boost",
    "cuda": "CUDA",
    "numpy": "NumPy",
    "scikit-image": "scikit-image",
}


def _as_attribute(field: str, attribute: str) -> Rewrite:
    """Ask for one of the device's attributes in place of a field of its properties, in Caffe::DeviceQuery."""
    query = f"[&] {{ int n = 0; cudaDeviceGetAttribute(&n, cudaDevAttr{attribute}, device); return n; }}()"
    return Rewrite(f"prop.{field}", query, pattern=rf"\b\w*prop\.{field}")


SOURCE_CHANGES = (
    SourceChange(
        library="protobuf",
        since="3.18",
        problem="dropped the second argument of SetTotalBytesLimit",
        paths=("src/caffe/util/io.cpp",),
        rewrites=(
            Rewrite(
                "SetTotalBytesLimit(kProtoReadBytesLimit, 536870912)",
                r"SetTotalBytesLimit(\1)",
                pattern=r"SetTotalBytesLimit\((\w+), *-?\w+\)",
            ),
        ),
        own_cure=r"#\s*if.*PROTOBUF_VERSION",
    ),
    SourceChange(
        library="opencv",
        since="4",
        problem="dropped the CV_LOAD_IMAGE constants",
        paths=("src/caffe/util/io.cpp", "src/caffe/layers/window_data_layer.cpp", "src/caffe/test/test_io.cpp"),
        rewrites=(Rewrite("CV_LOAD_IMAGE_", "cv::IMREAD_"),),
        own_cure=r"#\s*define\s+CV_LOAD_IMAGE_|legacy/constants_c\.h|#\s*if.*CV_(VERSION_MAJOR|MAJOR_VERSION)",
    ),
    SourceChange(
        library="boost",
        since="1.89",
        problem="dropped the library boost_system",
        paths=("Makefile",),
        rewrites=(Rewrite("protobuf boost_system", r"\1", pattern=r"(\w+|[+:]=) boost_system(?=\s|$)"),),
    ),
    SourceChange(
        library="boost",
        since="1.89",
        problem="dropped the component system",
        paths=("cmake/Dependencies.cmake",),
        rewrites=(Rewrite("COMPONENTS system thread", "COMPONENTS thread"),),
    ),
    SourceChange(
        library="boost",
        since="1.75",  # `import caffe` works with 1.74 and crashes with 1.90. The change harms none in between
        problem="or later may ask for NumPy's array type before pycaffe has imported NumPy",
        paths=("python/caffe/_caffe.cpp",),
        rewrites=(Rewrite("BOOST_PYTHON_MODULE(_caffe) {", "BOOST_PYTHON_MODULE(_caffe) { import_array1();"),),
        own_cure=r"BOOST_PYTHON_MODULE\(_caffe\) \{\s*import_array",
        stops_build=False,
    ),
    SourceChange(
        library="cuda",
        since="13",
        problem="dropped three fields of cudaDeviceProp",
        paths=("src/caffe/common.cpp",),
        rewrites=(
            _as_attribute("clockRate", "ClockRate"),
            Rewrite("prop.deviceOverlap", "prop.asyncEngineCount"),
            _as_attribute("kernelExecTimeoutEnabled", "KernelExecTimeout"),
        ),
        own_cure=r"#\s*if.*CUDA(RT)?_VERSION\s*[<>]=?\s*13\d{3}",
    ),
    SourceChange(
        library="numpy",
        since="2.3",
        problem="dropped tostring, and fromstring for bytes",
        paths=("python/caffe/io.py",),
        rewrites=(
            Rewrite("arr.tostring()", "arr.tobytes()"),
            Rewrite("np.fromstring(datum.data,", "np.frombuffer(bytearray(datum.data),"),  # which stays writable
        ),
        stops_build=False,
    ),
    SourceChange(
        library="scikit-image",
        since="0.16",
        problem="dropped the spelling as_grey",
        paths=("python/caffe/io.py",),
        # Only in that call: a fork's own function may have a parameter of the same name.
        rewrites=(Rewrite("imread(filename, as_grey=", r"\1as_gray=", pattern=r"(imread\([^()\n]*)as_grey="),),
        stops_build=False,
    ),
)


def changes_for(versions: Mapping[str, str]) -> list[SourceChange]:
    """Return the changes that these versions of the libraries need. A library that is left out needs none."""
    return [change for change in SOURCE_CHANGES if change.is_needed_with(versions.get(change.library, ""))]
