"""What reading a build by make and one by CMake have in common."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from cudafix.frameworks.caffe.outputs import STAMP
from cudafix.frameworks.caffe.search import Search, version_under
from cudafix.frameworks.caffe.sources import includes_all_of_opencv, lacking_changes, opencv_changes, opencv_code
from cudafix.frameworks.reading import Reader
from cudafix.model.caffe_inputs import CaffeInputs, Prerequisite, SoughtFile
from cudafix.model.toolchain import CaffeConfig
from cudafix.model.versions import major


class TreeBuild:
    """Fills in the inputs of one tree."""

    def __init__(self, reader: Reader, processor: str, folder: str, config: CaffeConfig, inputs: CaffeInputs) -> None:
        self.reader, self.processor, self.folder, self.config, self.inputs = reader, processor, folder, config, inputs

    def read(self) -> Search | None:
        """Return the build's folders, or None if the tree has no build files to go by."""
        raise NotImplementedError

    def _add(self, name: str, files: Sequence[SoughtFile]) -> None:
        header = next((file for file in files if file.kind == "header"), None)
        version = version_under(self.reader, include_folder(header), name) if header else ""
        self.inputs.prerequisites.append(Prerequisite(name, tuple(files), version))

    def _read_sources(self, sources: str, flags: Sequence[str]) -> None:
        self.inputs.sources = sources
        self.inputs.edits += lacking_changes(self.reader, sources, self.config.system)
        for place, opencv in enumerate(self.inputs.prerequisites):
            if opencv.name != "opencv":
                continue
            code = opencv_code(self.reader.files, self.reader.text, sources)
            if not opencv.version or major(opencv.version) >= 4:
                self.inputs.edits += opencv_changes(code, " ".join(flags))
            if includes_all_of_opencv(code):
                self.inputs.prerequisites[place] = replace(opencv, files=(*opencv.files, *self._lacking_module(opencv)))

    def _lacking_module(self, opencv: Prerequisite) -> list[SoughtFile]:
        """Return a header that opencv.hpp includes and that is absent. Debian packages each module apart."""
        folder = include_folder(opencv.files[0]) if opencv.version else ""
        if not folder:
            return []
        built = self.reader.text(f"{folder}/opencv2/opencv_modules.hpp")
        included = re.findall(r'#ifdef (\w+)\s+#include "(\S+)"', self.reader.text(f"{folder}/opencv2/opencv.hpp"))
        names = ["opencv2/opencv.hpp", *(name for macro, name in included if f"#define {macro}\n" in built)]
        return [SoughtFile("header", name) for name in names if not self.reader.exists(f"{folder}/{name}")][:1]

    def _read_stamp(self, objects: str) -> None:
        self.inputs.is_unfinished = self.reader.text(f"{objects}/{STAMP}").startswith("started")

    def _file_with(self, text: str, names: Iterable[str]) -> str:
        """Return the first of the tree's build files that has this text outside a comment."""
        for name in names:
            if text in re.sub("#.*", "", self.reader.text(f"{self.folder}/{name}")):
                return name
        return ""


def include_folder(header: SoughtFile) -> str:
    """Return the include folder that has a header, whether the build searches it or not."""
    return header.path.removesuffix(f"/{header.name}") if header.path else header.elsewhere
