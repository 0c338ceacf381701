"""Cut the text files in a snapshot down to the lines that rules and plans use, at their line numbers.

No pattern can find every secret, so a line stays only if it is known to matter.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from cudafix.model import codec
from cudafix.planning.privileges import SUDO_GROUPS
from cudafix.probes.variables import is_relevant
from cudafix.projects.builds import build_system

_LEFT_OUT = "#"
_BLOCK_START = "# >>> cudafix"
_BLOCK_END = "# <<< cudafix"
_LONGEST_LINE = 4096
_IN_ANY_FILE = re.compile(r"# Added by cudafix.*|deactivate *\(\) *\{ *")
_SETTING = re.compile(
    r"""
      (include\s+\S+|/|lib[\w+.-]*\.so).*                                     # the loader's
    | (blacklist|options|install|alias|softdep)\s+(nvidia|nouveau|nova|vfio).*  # modprobe's
    | (deb\s|URIs:|baseurl|https?:).*(nvidia|/compute/cuda/).*                # NVIDIA's repositories
    | (?i:enabled)\s*[:=]\s*\w+ | \[cuda-[\w.-]+\] | (Package|Pin|Pin-Priority):.*
    | <(Cuda\w+|CuDnn\w+|UseCuDNN|CpuOnlyBuild)\b.*                           # Caffe's, on Windows
    | ((export|override)\s+)*(CUDA_\w+|USE_CUDNN|CPU_ONLY|CUSTOM_CXX)(:\w+)?\s*[:+?]*=.*  # Caffe's
    | (__version__|cuda)\s*[:=].*                                             # a wheel's version.py
    """,
    re.X,
)
_VERSION_MACRO = re.compile(r"#\s*define\s+\w*(MAJOR|MINOR|PATCH|VERSION)\w*\s+\d+")
_SHELL_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s;&|])*"""


def essential_text(path: str, text: str) -> str:
    """Return what a published snapshot keeps of a file's text."""
    if "/alternatives/" in path:  # only paths and priorities
        return text
    if path.endswith("/etc/group"):
        return "".join(f"{name}:x:{gid}:\n" for name, gid in administrators(text).items())
    if path.endswith("/direct_url.json"):
        return _essential_origin(text)
    if path.endswith("/setup.py"):
        return "import torch\n" if build_system(text, "").needs_torch else _LEFT_OUT
    if path.endswith(".json"):
        return _essential_kernel_spec(text)
    if path.endswith(".repo"):
        text = text.removeprefix("\ufeff")
    is_code = "activate" in path.lower() or path.endswith((".sh", ".ps1", ".bat", ".h"))
    return "\n".join(_essential_lines(text, is_code=is_code))


def _essential_lines(text: str, *, is_code: bool) -> Iterator[str]:
    """Yield one line for each line of the text. A block that cudafix wrote stays whole, if the text has an end mark."""
    has_block_end = _BLOCK_END in text
    in_our_block = False
    is_continuation = False
    for number, raw_line in enumerate(text.split("\n")):
        line = raw_line.removesuffix("\r")
        if has_block_end and line.startswith(_BLOCK_START):
            in_our_block = True
        kept = line if in_our_block else _essential_line(line, number, is_code=is_code, is_continuation=is_continuation)
        if line.startswith(_BLOCK_END):
            in_our_block = False
        is_continuation = kept.endswith("\\")
        line_ending = raw_line[len(line) :]
        yield kept + line_ending


def _essential_line(line: str, number: int, *, is_code: bool, is_continuation: bool) -> str:
    """Return the part of a line that cudafix uses, or a placeholder."""
    if not line.strip() or _IN_ANY_FILE.fullmatch(line):
        return line
    if len(line) > _LONGEST_LINE:
        return _LEFT_OUT
    macro = _VERSION_MACRO.match(line)
    if macro:
        return macro[0]
    if is_continuation or (not is_code and _SETTING.fullmatch(line.strip())):
        return without_comment(line)
    if re.fullmatch(r"\[.*\]\s*", line):
        return f"[section{number}]"
    return _LEFT_OUT


def administrators(groups: str) -> dict[str, int]:
    """Return the ids of the groups in /etc/group that may use sudo, by name. Their members are private."""
    return {name: int(gid) for name, gid in SUDO_GROUPS.findall(groups)}


def without_comment(line: str) -> str:
    return line.partition("#")[0].rstrip() if "#" in line else line


def essential_assignment(variable: str, line: str) -> str:
    """Return only the assignments to `variable` from a line of a start-up file or an environment module."""
    name = re.escape(variable)
    parts = re.findall(
        rf"(?:export\s+)?\b{name}\+?={_SHELL_WORD}"
        rf"""|\b(?:setenv|pushenv|set(?:\s+-\w+)*|(?:pre|ap)pend[-_]path)[\s("']+{name}\b[^;&|#]*""",
        line,
    )
    return "; ".join(part.strip() for part in parts) or variable


def _essential_origin(text: str) -> str:
    """Return a package's direct_url.json with only its folder. A repository's address may be a private one."""
    with suppress(ValueError):
        record = codec.decode(text, dict[str, object])
        if "dir_info" in record:
            return json.dumps({key: record[key] for key in ("url", "dir_info", "subdirectory") if key in record})
        if "vcs_info" in record:
            return json.dumps(
                {"url": "https://host.invalid/repository", "vcs_info": {"vcs": "git", "commit_id": "HEAD"}}
            )
    return _LEFT_OUT


def _essential_kernel_spec(text: str) -> str:
    """Return a Jupyter kernel.json with only the environment variables that matter, which a plan may change.

    A file that did not parse still does not.
    """
    with suppress(ValueError):
        variables = codec.convert(codec.decode(text, dict[str, object]).get("env", {}), dict[str, str])
        return json.dumps({"env": {name: value for name, value in variables.items() if is_relevant(name)}}, indent=1)
    return _LEFT_OUT
