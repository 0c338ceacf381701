"""Find the installed package that a message comes from, by the path in it or the traceback above it."""

import re

from cudafix.explain.packages import distribution_of

_LOOK_BACK = 4000
_LONGEST_LINE = 600
_IN_PACKAGE = r"(?:site|dist)-packages[/\\](?P<module>[A-Za-z_]\w{0,60})(?P<rest>[./\\][^\s\"':,]{0,160})"
_PATH = re.compile(_IN_PACKAGE)
# Python ends a frame's path with `", line 3`, IPython with `:3, in` or ` in name(`, and rich and pytest with `:3 in`.
_FRAME = re.compile(rf'{_IN_PACKAGE}(?:", line \d|:\d{{1,6}}[,:]? in | in \S{{1,80}}\()')
# These only pass on a call, a load or a build that another package asked for.
_PASSES_ON = re.compile(
    r"nvidia/|(?:numpy|setuptools|pkg_resources|IPython|ipykernel)/"
    r"|torch/(?:_ops|_classes|_library|library|_dynamo|_compile|autograd/function|nn/modules/module"
    r"|utils/(?:cpp_extension|_contextlib|_device))"
)


def package_at(text: str, start: int, end: int) -> str:
    """Return the package of the message at text[start:end], or "" if the text shows none.

    A file that the message itself names counts first, and then the innermost frame above it.
    """
    line_start = max(text.rfind("\n", max(start - _LONGEST_LINE, 0), start), start - _LONGEST_LINE, 0)
    line_end = text.find("\n", end - 1, end + _LONGEST_LINE)
    on_its_line = _PATH.finditer(text, line_start, max(line_end, end))
    above = _FRAME.finditer(text, max(start - _LOOK_BACK, 0), start)
    for found in reversed([*above, *on_its_line]):
        path = found["module"] + found["rest"].replace("\\", "/")
        if not _PASSES_ON.match(path):
            return distribution_of(found["module"])
    return ""
