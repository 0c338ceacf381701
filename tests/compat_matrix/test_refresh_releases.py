"""The script that makes the table of releases, on wheels that gcc built and an index on the loopback interface."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.compiling import compiled
from tests.support.machines.linux_parts import with_kernels

LINUX = "cp311-cp311-manylinux_2_28_x86_64"


class Index(ThreadingHTTPServer):
    """Serves the JSON form of the simple API, and ranges of files."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.contents, self.listed, self.asked = {}, {}, []

    def add(self, project, version, date, files, requires=(), tag=LINUX):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as wheel:
            for name, built in files.items():
                wheel.write(built, name)
            metadata = "".join(f"Requires-Dist: {line}\n" for line in requires)
            wheel.writestr(f"{project}-{version}.dist-info/METADATA", f"Name: {project}\n{metadata}")
        name = f"{project}-{version}-{tag}.whl"
        self.contents[f"/{name}"] = content.getvalue()
        entry = {"filename": name, "url": f"/{name}", "size": content.tell(), "upload-time": f"{date}T00:00:00Z"}
        self.listed.setdefault(project, []).append(entry)
        self.contents[f"/{project}/"] = json.dumps({"files": self.listed[project]}).encode()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.server.asked.append(self.path)
        content, wanted = self.server.contents[self.path], self.headers["Range"]
        if wanted:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            content = content[first : last + 1]
        self.send_response(206 if wanted else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def library(defines=(), uses=()):
    source = "".join(f"int {name}(void) {{ return 0; }}" for name in defines)
    source += "".join(f"int {name}(void); int call{name}(void) {{ return {name}(); }}" for name in uses)
    return compiled(source, "-shared", "-fPIC", "-nostdlib")


@pytest.fixture
def index(tmp_path, monkeypatch):
    server = Index()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    monkeypatch.setattr("matrix_releases.reading.CACHE", tmp_path)
    for version, date, symbols in (
        ("2.7.0", "2025-04-23", ["_ZN3c103oldEv"]),
        ("2.8.0", "2025-08-06", ["_ZN3c103newEv", "aoti_torch_empty"]),
        ("2.9.0", "2025-10-15", ["_ZN3c103newEv", "aoti_torch_empty"]),
    ):
        server.add("torch", version, date, {"torch/lib/libc10.so": library(symbols)})
    yield server
    server.shutdown()
    server.server_close()


def rows(name, present=(), may_unpack=True):
    projects, table = import_module("matrix_releases.projects"), import_module("matrix_releases.table")
    index = table.Index()
    project = next(project for project in projects.PROJECTS if project.name == name)
    made = table.ProjectTable(project, index, table.Torches(index, may_unpack=may_unpack))
    return list(made.rows(list(present), may_unpack=may_unpack))


def test_symbols_tell_the_torch_that_no_metadata_names(index):
    for version, symbol in (("0.5", "_ZN3c103oldEv"), ("0.6", "_ZN3c103newEv"), ("0.7", "aoti_torch_empty")):
        index.add("torchcodec", version, "2025-09-01", {"torchcodec/core.so": library(uses=[symbol])})
    found = [(row["torch"], row["stable_abi"], row["unverified"]) for row in rows("torchcodec")]
    assert found == [("2.7", "", ""), ("2.8", "", ""), ("2.8", "true", "")]


def test_binaries_tell_the_cuda_the_kernels_and_what_is_not_declared(index):
    binary = with_kernels("libctranslate2.so", ["libcufft.so.11"], "sm_80 compute_80", note="libcublas.so.12")
    files = {"ctranslate2.libs/libctranslate2-0123abcd.so": binary}
    index.add("ctranslate2", "4.5.0", "2024-10-22", files, ["nvidia-cufft-cu12"])
    (row,) = rows("ctranslate2")
    assert (row["cuda"], row["opens"], row["architectures"]) == ("12.x", "libcublas.so.12", "sm_80 compute_80")


def test_what_was_not_read_is_unverified_until_it_is(index):
    files = {"xformers/_C.so": with_kernels("_C.so", ["libcudart.so.12"], "sm_80")}
    index.add("xformers", "0.0.30", "2025-04-28", files, ["torch==2.7.0"])
    index.add("xformers", "0.0.30", "2025-04-28", {}, tag="cp311-cp311-win_amd64")
    unread = rows("xformers", may_unpack=False)
    assert unread[0]["torch"] == "2.7" and "architectures" in unread[0]["unverified"]
    linux, windows = rows("xformers", unread)
    assert (linux["architectures"], linux["unverified"]) == ("sm_80", "")
    assert windows["architectures"] == "" and "architectures" in windows["unverified"]


def test_a_release_in_the_table_is_not_fetched_again(index, tmp_path, monkeypatch):
    index.add("bitsandbytes", "0.45.5", "2025-04-07", {"bitsandbytes/libbitsandbytes_cuda128.so": library()})
    present = rows("bitsandbytes")
    index.add("bitsandbytes", "0.48.0", "2025-09-30", {"bitsandbytes/libbitsandbytes_cuda130.so": library()})
    monkeypatch.setattr("matrix_releases.reading.CACHE", tmp_path / "another")
    index.asked.clear()
    assert [row["cuda"] for row in rows("bitsandbytes", present)] == ["12.8", "13.0"]
    assert not any("0.45.5" in path for path in index.asked)
