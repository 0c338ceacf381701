"""Find the changes that a tree's source still lacks, in whichever files a fork has."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping

from cudafix.frameworks.caffe.changes import SOURCE_CHANGES
from cudafix.frameworks.reading import Reader
from cudafix.loader.files import Files
from cudafix.model.caffe_inputs import SourceEdit

_FOLDERS = ("include/caffe", "include/caffe/*", "src/caffe", "src/caffe/*", "tools", "examples/*")
# The constants of OpenCV's C interface, each with its C++ name, and the headers of OpenCV 4 that still define it.
_OF_CODECS, _OF_VIDEO = "imgcodecs/legacy/constants_c", "videoio/legacy/constants_c|videoio_c"
_OF_IMAGES = "imgproc/types_c|imgproc_c|highgui_c"
_CONSTANTS = (
    (r"CV_LOAD_IMAGE_(\w+)", r"cv::IMREAD_\1", _OF_CODECS),
    (r"CV_(IMWRITE_\w+)", r"cv::\1", _OF_CODECS),
    (r"CV_(CAP_PROP_\w+)", r"cv::\1", _OF_VIDEO),
    (r"CV_FOURCC\(", "cv::VideoWriter::fourcc(", _OF_VIDEO),
    (r"CV_((?:BGRA?|RGBA?|GRAY|HSV|Lab|YCrCb)2\w+)", r"cv::COLOR_\1", _OF_IMAGES),
    (r"CV_INTER_NN\b", "cv::INTER_NEAREST", _OF_IMAGES),
    (r"CV_FONT_VECTOR0\b", "cv::FONT_HERSHEY_SIMPLEX", _OF_IMAGES),
    (r"CV_((?:THRESH|INTER|FONT)_(?!NN\b|VECTOR0\b)\w+|FILLED\b)", r"cv::\1", _OF_IMAGES),
    (r"CV_AA\b", "cv::LINE_AA", _OF_IMAGES),
)
_ONLY_FOR_3 = r"#\s*if\s+\(?CV_(?:VERSION_MAJOR|MAJOR_VERSION) *== *3\)?(?=\s*$)"
_COMMENT = r"//.*|/\*[\s\S]*?(?:\*/|\Z)"


def lacking_changes(reader: Reader, folder: str, system: str) -> Iterator[SourceEdit]:
    """Yield the known changes that the tree lacks and that a build by make or CMake can stop at. OpenCV's are apart."""
    for change in SOURCE_CHANGES:
        if not change.stops_build or change.library == "opencv":
            continue
        for name in change.paths:
            is_of_other_system = name == "Makefile" if system == "cmake" else name.startswith("cmake/")
            replacements = {} if is_of_other_system else change.replacements(_code(reader, folder, name))
            if replacements:
                yield SourceEdit(change.library, change.since, change.reason, name, tuple(replacements.items()))


def opencv_code(files: Files, read: Callable[[str], str], folder: str) -> dict[str, str]:
    """Return the text, without comments, of each file that uses OpenCV, by its path within the tree."""
    names = [
        path.removeprefix(f"{folder}/")
        for place in _FOLDERS
        for path in files.glob(f"{glob.escape(folder)}/{place}/*")
        if path.endswith((".cpp", ".hpp", ".h", ".cu"))
    ]
    texts = {name: read(f"{folder}/{name}") for name in names}
    return {name: re.sub(_COMMENT, "", text) for name, text in texts.items() if "CV_" in text or "opencv2/" in text}


def includes_all_of_opencv(code: Mapping[str, str]) -> bool:
    """Whether the library or a tool includes the header of every module."""
    return any("opencv2/opencv.hpp" in text for name, text in code.items() if "/test/" not in name)


def opencv_changes(code: Mapping[str, str], flags: str) -> Iterator[SourceEdit]:
    """Yield the changes for OpenCV 4. A constant that a header of the tree or an option defines is left alone."""
    shared = "\n".join([flags, *(text for name, text in code.items() if name.endswith((".hpp", ".h")))])
    for name, text in code.items():
        replacements = _opencv_replacements(text, shared)
        if replacements:
            reason = "OpenCV 4 dropped the CV_ constants of its C interface."
            yield SourceEdit("opencv", "4", reason, name, tuple(replacements.items()))


def _opencv_replacements(text: str, shared: str) -> dict[str, str]:
    replacements = {}
    for guard in re.findall(_ONLY_FOR_3, text, re.M):  # SSD defines the constants, but for OpenCV 3 alone
        if _defined_in(text):
            replacements[guard] = guard.replace("==", ">=")
    if not replacements and re.search(r"#\s*(el)?if.*(CV_VERSION|CV_MAJOR_VERSION|OPENCV_VERSION)", text):
        return {}  # it chooses by the version itself
    defined = _defined_in(f"{text}\n{shared}")
    for pattern, new, headers in _CONSTANTS:
        if re.search(rf"({headers})\.h", f"{text}\n{shared}"):
            continue
        for found in re.finditer(rf"\b{pattern}", text):
            # An edit replaces text, not words, so it must not reach into a longer name that stays.
            if not any(found[0].rstrip("(") in name for name in defined):
                replacements[found[0]] = found.expand(new)
    return replacements


def _defined_in(text: str) -> set[str]:
    return set(re.findall(r"(?:#\s*define\s+|-D|\b(?:int|auto)\s+)(CV_\w+)", text))


def _code(reader: Reader, folder: str, name: str) -> str:
    """Return a file's text without its comments."""
    comment = _COMMENT if name.endswith(".cpp") else "#.*"
    return re.sub(comment, "", reader.text(f"{folder}/{name}"))
