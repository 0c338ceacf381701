"""Edit a Caffe tree's Makefile.config or CMakeCache.txt, and give the command that then rebuilds it."""

import posixpath
import re
from collections.abc import Iterable

from msgspec import Struct

from compat_matrix import virtual_architecture
from cudafix.actions.base import Manual
from cudafix.actions.files import WriteText
from cudafix.actions.plan import Step
from cudafix.loader.files import Files
from cudafix.model.errors import Unknown
from cudafix.model.snapshot import Snapshot
from cudafix.model.toolchain import Caffe, Setting
from cudafix.planning.privileges import Privilege, privilege_to_write

_OVERRIDE = re.compile(r"\W*(export\s+)?override\s")


class Options(Struct, frozen=True, kw_only=True):
    """What to set. None and empty leave a setting as it is."""

    cpu_only: bool | None = None
    use_cudnn: bool | None = None
    toolkit: str = ""
    sms: tuple[int, ...] = ()
    compiler: str = ""
    settings: tuple[tuple[str, str], ...] = ()  # other variables, by the names that the tree's build system uses
    additions: tuple[tuple[str, str], ...] = ()  # words to add to variables of Makefile.config

    def for_make(self) -> dict[str, str]:
        codes = (f"-gencode arch=compute_{virtual_architecture(sm)},code=sm_{sm}" for sm in self.sms)
        values = {
            "CPU_ONLY": _switch(self.cpu_only, "1", "0"),
            "USE_CUDNN": _switch(self.use_cudnn, "1", "0"),
            "CUDA_DIR": self.toolkit,
            "CUDA_ARCH": " ".join(codes),
            "CUSTOM_CXX": self.compiler,
            **dict(self.settings),
        }
        return {name: value for name, value in values.items() if value}

    def for_cmake(self) -> dict[str, str]:
        values = {
            "CPU_ONLY:BOOL": _switch(self.cpu_only, "ON", "OFF"),
            "USE_CUDNN:BOOL": _switch(self.use_cudnn, "ON", "OFF"),
            "CUDA_TOOLKIT_ROOT_DIR:PATH": self.toolkit,
            "CUDA_HOST_COMPILER:FILEPATH": self.compiler,
            **{f"{name}:STRING": value for name, value in self.settings},
        }
        settings = {name: value for name, value in values.items() if value}
        if self.sms:
            settings["CUDA_ARCH_NAME:STRING"] = "Manual"
            settings["CUDA_ARCH_BIN:STRING"] = cmake_architectures(self.sms)
            settings["CUDA_ARCH_PTX:STRING"] = ""
        return settings


def cmake_architectures(sms: Iterable[int]) -> str:
    """Write CUDA_ARCH_BIN, such as "21(20) 35". A virtual architecture that differs stands in brackets."""
    words = []
    for sm in sms:
        virtual = virtual_architecture(sm)
        words.append(str(sm) if virtual == sm else f"{sm}({virtual})")
    return " ".join(words)


def _switch(value: bool | None, on: str, off: str) -> str:
    if value is None:
        return ""
    return on if value else off


class Tree(Struct, frozen=True):
    """A Caffe tree as it was inspected, before any step of a plan."""

    caffe: Caffe
    files: Files
    privilege: Privilege

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Tree | None":
        """Return the snapshot's tree, or None if there is nothing to configure: no Caffe, or only an installed one."""
        caffe, files = snapshot.building.caffe, Files(snapshot.files)
        if not caffe:
            return None
        try:
            if caffe.config:
                folder = files.stat(posixpath.dirname(caffe.config.path))
            elif _can_start_from_example(caffe, files):
                folder = files.stat(caffe.folder)
            else:
                return None
        except Unknown:
            return None
        return cls(caffe, files, privilege_to_write(folder, snapshot.user)) if folder else None

    def configure(self, options: Options, reason: str, first_lines: tuple[str, ...] = ()) -> list[Step]:
        """Return the step that sets the options, unless they are set. `first_lines` go only into a new file."""
        config = self.caffe.config
        if config and config.system == "cmake":
            lines = {key.partition(":")[0]: f"{key}={value}" for key, value in options.for_cmake().items()}
        else:
            lines = {name: f"{name} := {value}" for name, value in options.for_make().items()}
        if not config:
            return [self._write_from_example([*lines.values(), *first_lines], reason)]
        text = self.files.text(config.path) or ""
        edited = _with_additions(_edited(text, config.settings, lines), options.additions)
        if edited == text:
            return []
        names = dict.fromkeys([*lines, *(name for name, _ in options.additions)])
        title = f"Set {', '.join(names)} in {config.path}"
        action = WriteText.over(self.files, config.path, edited)
        return [Step(title=title, reason=reason, action=action, privilege=self.privilege)]

    def _write_from_example(self, lines: list[str], reason: str) -> Step:
        path = f"{self.caffe.folder}/Makefile.config"
        text = _appended(self.files.text(_example(self.caffe)) or "", lines)
        resolved = WriteText.over(self.files, path, text).path
        action = WriteText(resolved, None, text, tuple(f"+ {line}" for line in lines))  # show only what is added
        return Step(title=f"Write {path} from its example", reason=reason, action=action, privilege=self.privilege)

    def rebuild(self) -> Step:
        config, folder = self.caffe.config, self.caffe.folder
        commands: tuple[tuple[str, ...], ...] = (("make", "-C", folder, "clean"), ("make", "-C", folder, "all"))
        if config and config.system == "cmake":
            build = posixpath.dirname(config.path)
            commands = (("cmake", build), ("cmake", "--build", build, "--clean-first"))
        reason = "Old objects keep the old settings."
        return Step(title="Build Caffe from clean", reason=reason, action=Manual(commands), privilege=self.privilege)


def _example(caffe: Caffe) -> str:
    return f"{caffe.folder}/Makefile.config.example"


def _can_start_from_example(caffe: Caffe, files: Files) -> bool:
    """Whether a tree has a readable example, and no Makefile.config that could not be read."""
    if not caffe.has_makefile or files.lstat(f"{caffe.folder}/Makefile.config"):
        return False
    return bool(files.text(_example(caffe)))


def _edited(text: str, settings: tuple[Setting, ...], wanted: dict[str, str]) -> str:
    """Return a configuration with the wanted line for each name.

    A setting is rewritten where it is first made. One that is new, or that a conditional touches, goes last.
    """
    lines: list[str | None] = list(text.split("\n"))  # None marks a deleted line, so that the numbers stay valid
    at_the_end = []
    for name, line in wanted.items():
        assignments = [setting for setting in settings if setting.name == name]
        old_lines = [lines[setting.first - 1] or "" for setting in assignments]
        if any(map(_OVERRIDE.match, old_lines)):
            line = f"override {line}"
        if not assignments:
            at_the_end.append(line)
        elif not any(setting.conditional for setting in assignments):
            _replace_assignments(lines, assignments, line)
        elif assignments[-1].conditional or old_lines[-1].strip() != line:
            at_the_end.append(line)
    return _appended("\n".join(line for line in lines if line is not None), at_the_end)


def _with_additions(text: str, additions: tuple[tuple[str, str], ...]) -> str:
    """Return a Makefile.config with a last line that adds each word to its variable."""
    lines = []
    for name, word in dict.fromkeys(additions):
        is_overridden = re.search(rf"^\s*(export\s+)?override\s+{name}\b", text, re.M)
        lines.append(f"{'override ' if is_overridden else ''}{name} += {word}")
    return _appended(text, lines)


def _replace_assignments(lines: list[str | None], assignments: list[Setting], line: str) -> None:
    """Put `line` where the first assignment stands, with the same line ending, and delete the others."""
    first = assignments[0].first - 1
    if (lines[first] or "").endswith("\r"):
        line += "\r"
    for setting in assignments:
        for index in range(setting.first - 1, min(setting.last, len(lines))):
            lines[index] = None
    lines[first] = line


def _appended(text: str, lines: list[str]) -> str:
    if not lines:
        return text
    end = "\r\n" if "\r\n" in text else "\n"
    # The blank line also ends any line that a last backslash would continue.
    return text + ("" if text.endswith("\n") else end) + end + "".join(line + end for line in lines)
