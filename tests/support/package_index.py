"""A package index on the loopback interface, for the real pip, uv and conda."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Index:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def wheel(self, name, version, *requires, also=None, tag="py2.py3-none-any", published=""):
        stem = f"{name.replace('-', '_')}-{version}"
        metadata = [
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        ]
        files = {
            f"{name.replace('-', '_')}.py": f"version = {version!r}\n",
            f"{stem}.dist-info/METADATA": "\n".join(metadata) + "\n",
            f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
            **(also or {}),
        }
        files[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{stem}.dist-info/RECORD"])
        with zipfile.ZipFile(path := self._place(name, f"{stem}-{tag}.whl"), "w") as wheel:
            for member, text in files.items():
                wheel.writestr(member, text)
        if published:  # then every file of that name needs its day
            with open(path.with_name("index.html"), "a") as page:
                page.write(f'<a href="{path.name}" data-upload-time="{published}T12:00:00Z">{path.name}</a>\n')
        return path

    def source(self, name, version, backend, also=None):
        """A package that has to be built, by the module whose text is `backend`."""
        project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        files = {f"{name}-{version}/pyproject.toml": project, f"{name}-{version}/backend.py": backend}
        files |= {f"{name}-{version}/{path}": text for path, text in (also or {}).items()}
        _write_tar(self._place(name, f"{name}-{version}.tar.gz"), "w:gz", files)

    def _place(self, name, file):
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name / file

    def conda(self, channel, name, version, *depends, also=None):
        """A conda package of one file, share/NAME, which holds its version."""
        folder = self.folder / channel / "noarch"
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": list(depends)}
        record |= {"subdir": "noarch", "noarch": "generic"}
        files = {f"share/{name}": version, **(also or {})}
        files |= {"info/index.json": json.dumps(record), "info/files": "".join(f"{path}\n" for path in files)}
        for each in (folder, folder.with_name("linux-64")):
            if not each.exists():
                each.mkdir(parents=True)
                (each / "repodata.json").write_text(json.dumps({"info": {"subdir": each.name}, "packages": {}}))
        _write_tar(path := folder / f"{name}-{version}-0.tar.bz2", "w:bz2", files)
        content, listed = path.read_bytes(), json.loads((folder / "repodata.json").read_text())
        sums = {kind: hashlib.new(kind, content).hexdigest() for kind in ("md5", "sha256")}
        listed["packages"][path.name] = {**record, **sums, "size": len(content)}
        (folder / "repodata.json").write_text(json.dumps(listed))
        return path


def _write_tar(path, mode, files):
    with tarfile.open(path, mode) as archive:
        for member, text in files.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
