"""Read the files and folders of a request, each with the reader of its format."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cudafix.model.errors import UsageError
from cudafix.projects.conda import read_environment, read_export
from cudafix.projects.contents import Contents, Source
from cudafix.projects.disk import Disk
from cudafix.projects.dockerfile import read_dockerfile
from cudafix.projects.extras import needs_a_gpu, split_extras
from cudafix.projects.folders import candidates_in, other_files_in
from cudafix.projects.pixi import read_pixi
from cudafix.projects.poetry_lock import read_poetry_lock
from cudafix.projects.pylock import read_pylock
from cudafix.projects.pyproject import load_pyproject, read_pyproject
from cudafix.projects.reading import PACKAGE_FILES, Reading, beside
from cudafix.projects.requirements_txt import read_requirements
from cudafix.projects.setuptools_files import read_setup_cfg, read_setup_py
from cudafix.projects.uv_lock import read_uv_lock

_MOST_NAMED = 6
_EXPORTED_BY = {"Pipfile": "pipenv requirements", "pdm.lock": "pdm export"}  # the formats that are not read
# Each format by its file's name and, for a file that was renamed or piped, by a line that only it has.
_FORMATS = {
    "uv.lock": (r"(.*[._-])?uv\.lock", r"source = \{ (registry|virtual|editable) = "),
    "poetry.lock": (r"(.*[._-])?poetry\.lock", r"content-hash = "),
    "pylock.toml": (r"pylock(\..+)?\.toml", r"\[\[packages\]\]"),
    "pixi.lock": (r"pixi\.lock", ""),
    "Pipfile": (r"pipfile(\.lock)?", ""),
    "pdm.lock": (r"pdm\.lock", ""),
    "pixi.toml": (r"pixi\.toml", r"\[(workspace|dependencies|pypi-dependencies)\]"),
    "pyproject.toml": (r"pyproject\.toml", r"\[(project|build-system|dependency-groups|tool\..*)\]"),
    "setup.cfg": (r".*\.cfg", r"\[options\]"),
    "setup.py": (r".*\.py", ""),
    "Dockerfile": (r"(.*[._-])?(docker|container)file([._-](?!.*\.txt$).*)?", r"FROM +[\w$-]"),
    "environment.yml": (r".*\.ya?ml", r"dependencies *:"),
    "conda list": ("", r"(# platform: \S+|@EXPLICIT)$"),
}


def read_files(paths: Sequence[str], disk: Disk, variables: Mapping[str, str]) -> Contents:
    """Read the files as one, as pip does. A path may be a folder, and may end in [extras]."""
    reading = Reading(disk, variables)
    for given in paths:
        path, wanted = split_extras(given)
        if wanted and (disk.names(given) is not None or reading.files.exists(given)):
            path, wanted = given, []
        names = disk.names(path)
        if names is None:
            read_file(reading, path, wanted)
        else:
            _read_folder(reading, path, names, wanted)
    _read_local_packages(reading)
    _settle_lock(reading)
    return reading.contents


def format_of(path: str, text: str) -> str:
    name = posixpath.basename(path.replace("\\", "/")).lower()
    for known, (pattern, _) in _FORMATS.items():
        if pattern and re.fullmatch(pattern, name):
            return known
    for known, (_, line) in _FORMATS.items():
        if line and re.search(f"^{line}", text, re.M):
            return known
    return "pyproject.toml" if name.endswith(".toml") else "requirements.txt"


def read_file(reading: Reading, path: str, wanted: Sequence[str] = ()) -> None:
    """Read one file of any format, with the extras, groups or environment that are `wanted`."""
    text = reading.files.text(path)
    known = format_of(path, text)
    if not text.strip():  # as a failed export leaves it
        reading.note(f"{path} is empty.")
    if known in _EXPORTED_BY:
        hint = f"Save the output of `{_EXPORTED_BY[known]}`, and give -r that file."
        raise UsageError(f"{path} is a {known}, which cudafix does not read.", hint)
    with_extras = {
        "uv.lock": read_uv_lock,
        "poetry.lock": read_poetry_lock,
        "pylock.toml": read_pylock,
        "pixi.lock": _read_pixi_manifest,
        "pixi.toml": read_pixi,
        "pyproject.toml": _read_pyproject,
        "setup.cfg": _read_setup_cfg,
        "setup.py": read_setup_py,
    }
    if known in with_extras:
        with_extras[known](reading, path, wanted)
    elif wanted:
        raise UsageError(f"{path} has no extras or groups to choose among.", f"Leave out [{','.join(wanted)}].")
    elif known == "Dockerfile":
        read_dockerfile(reading, path, read_file)
    elif known == "environment.yml":
        read_environment(reading, path)
    elif known == "conda list":
        read_export(reading, path)
    else:
        read_requirements(reading, path)


def _read_pixi_manifest(reading: Reading, path: str, wanted: Sequence[str]) -> None:
    """Read the manifest in place of a pixi.lock, whose builds from conda the matrix does not list."""
    manifests = [beside(path, name) for name in ("pixi.toml", "pyproject.toml")]
    manifest = next(filter(reading.files.exists, manifests), None)
    if manifest is None:
        raise UsageError(f"{path} is pixi's lock file, and its manifest is not beside it.", "Give -r the pixi.toml.")
    reading.note(f"{manifest} was read in place of {path}: the builds that are locked there are not judged.")
    read_file(reading, manifest, wanted)


def _read_pyproject(reading: Reading, path: str, wanted: Sequence[str]) -> None:
    """Read a pyproject.toml or, where it leaves the dependencies to setuptools' own files, those."""
    toml, document = load_pyproject(reading, path)
    older = [each for each in (beside(path, "setup.cfg"), beside(path, "setup.py")) if reading.files.exists(each)]
    if older and not document.states_dependencies:
        reading.note(f"{path} states no dependencies, so {older[0]} was read.")
        read_file(reading, older[0], wanted)
        return
    if "dependencies" in document.project.dynamic and not document.states_dependencies:
        problem = (
            f"{toml.where(('project', 'dynamic'))} leaves the dependencies to the build, which cudafix never runs."
        )
        reading.note(f"{problem} Those are not in the plan.")
        reading.contents.obstacle = UsageError(problem, "Name the GPU packages beside it, as in: torch -r PATH")
    read_pyproject(reading, toml, document, wanted)


def _read_setup_cfg(reading: Reading, path: str, wanted: Sequence[str]) -> None:
    script = beside(path, "setup.py")
    if not read_setup_cfg(reading, path, wanted) and reading.files.exists(script):
        reading.note(f"{path} states no dependencies, so {script} was read.")
        read_setup_py(reading, script, wanted)


def _read_folder(reading: Reading, folder: str, names: Sequence[str], wanted: Sequence[str]) -> None:
    """Read the one file that says most of what a folder needs, and say which that is."""
    candidates = candidates_in(folder, names)
    others = other_files_in(reading, folder, names)
    if wanted:
        candidates = [path for path in candidates if path.endswith((".lock", ".toml", ".cfg", ".py"))] or candidates
    path = _best_of(reading, candidates, wanted) if others or len(candidates) > 1 else ""
    if not path and len(others) > 1:
        problem = f"{folder} lists its packages in several files, and only you know which is meant."
        raise UsageError(problem, f"Give -r one of: {_listed(others)}.")
    if not candidates and not others:
        problem = f"{folder} has none of the usual files that list a project's packages."
        raise UsageError(problem, "Give -r the file that lists them.")
    path = path or (others or candidates)[0]
    unread = [other for other in (*candidates, *others) if other != path]
    reading.note(f"From the folder, {path} was taken" + (f", not {_listed(unread)}." if unread else "."))
    read_file(reading, path, wanted)
    if path.endswith(PACKAGE_FILES) and _is_built(reading, path, names):
        reading.add_source(".", path, path, editable=True, is_read=True)


def _best_of(reading: Reading, candidates: Sequence[str], wanted: Sequence[str]) -> str:
    """Return the first file that names a GPU package, or else the first that names any. Empty if none does."""
    with_packages = []
    for path in candidates:
        if path.endswith(".lock"):  # a lock is slow to read twice, and nothing says more
            return path
        trial = reading.apart()
        read_file(trial, path, wanted)
        _read_local_packages(trial)
        found = trial.contents
        names = [*(line.name for line in found.requirements), *(origin.spec.name for origin in found.specs)]
        if needs_a_gpu(names):
            return path
        if found.requirements or found.sources or found.obstacle:
            with_packages.append(path)
    return next(iter(with_packages), "")


def _is_built(reading: Reading, path: str, names: Sequence[str]) -> bool:
    """Whether a folder is a package to install, and not only a list of dependencies."""
    if "setup.py" in names or "pyproject.toml" not in names:
        return "setup.py" in names
    toml, document = load_pyproject(reading, beside(path, "pyproject.toml"))
    tools = toml.data.get("tool", {})
    is_disclaimed = False in (tools.get("uv", {}).get("package"), tools.get("poetry", {}).get("package-mode"))
    return bool(document.build_system) and not is_disclaimed


def _read_local_packages(reading: Reading) -> None:
    """Add the dependencies of the local folders that are to be installed, since they may be what needs the GPU."""
    contents = reading.contents
    if contents.kind == "lock" or "--require-hashes" in contents.options.places:  # they are all listed
        return
    reading.chooses_extras = False
    for position, source in enumerate(contents.sources):  # which grows
        if source.folder and (source.address, source.extras) not in reading.read_packages:
            reading.read_packages.add((source.address, source.extras))
            contents.sources[position] = _with_dependencies(reading, source, reading.local_paths[source.address])


def _with_dependencies(reading: Reading, source: Source, folder: str) -> Source:
    """Read a local package's dependencies, and return it with its name."""
    names = reading.disk.names(folder) or ()
    paths = [posixpath.normpath(f"{folder}/{name}") for name in PACKAGE_FILES if name in names]
    if not paths:
        hint = "If it is a submodule, run `git submodule update --init --recursive`."
        reading.note(f"{source.where} names {source.written}, where there is no package yet. {hint}")
        return source
    first = len(reading.contents.requirements)
    read_file(reading, paths[0], source.extras)
    reading.restrict_since(first, source.marker)
    if source.name or "pyproject.toml" not in names:
        return source
    return replace(source, name=load_pyproject(reading, paths[0])[1].name)


def _settle_lock(reading: Reading) -> None:
    """Have a lock file's hashes checked, where it has them all. With other files beside it, it is only pins."""
    contents = reading.contents
    if contents.kind != "lock":
        return
    if not all(line.is_locked for line in contents.requirements):
        contents.kind = "requirements"
        reading.note("Beside other requirements, a lock file counts as its versions: its hashes are not checked.")
        return
    unhashed = [line for line in contents.requirements if not line.hashes]
    if unhashed:
        reading.note(f"{unhashed[0].where} lacks a hash for {unhashed[0].name}, so no hashes are checked.")
    elif contents.requirements:
        contents.options.add("--require-hashes", "", "", contents.requirements[0].where)


def _listed(paths: Sequence[str]) -> str:
    return ", ".join(paths[:_MOST_NAMED]) + (" and others" if len(paths) > _MOST_NAMED else "")
