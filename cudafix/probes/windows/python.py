"""Choose the Python to judge on Windows, and list its packages. No interpreter is ever started."""

import glob
import ntpath
import re
import sys
from collections.abc import Iterator

from compat_matrix import load
from cudafix.host.windows.machine import WindowsHost
from cudafix.loader.windows.paths import key
from cudafix.model.errors import UsageError
from cudafix.model.facts import Fact, absent, known
from cudafix.model.snapshot import EnvironmentKind, OtherEnvironment, Package, PythonEnvironment
from cudafix.model.versions import numbers
from cudafix.model.windows import Loading
from cudafix.probes.packages import declared_requirements, distributions
from cudafix.probes.projects import activation_variables, project_environments, with_project
from cudafix.probes.python import venv_settings
from cudafix.probes.workloads import frameworks_in

# Portable apps keep an embedded Python, or a venv, in one of these. ComfyUI's spelling is the first.
_INSIDE_AN_APP = ("python_embeded", "python_embedded", "python", "system\\python", "venv", ".venv", "env")
_STORE = re.compile(r"PythonSoftwareFoundation\.Python\.(3\.\d+)_", re.I)
_MANAGER = "PythonSoftwareFoundation.PythonManager"
_CONDA_FOLDERS = ("", "\\Library\\mingw-w64\\bin", "\\Library\\usr\\bin", "\\Library\\bin", "\\Scripts", "\\bin")
_MOST_OTHERS = 200


def probe_python(host: WindowsHost, asked: str, asked_by: str) -> Fact[PythonEnvironment]:
    if not asked:
        described = next(filter(None, (describe(host, *found) for found in _defaults(host))), None)
        return known(with_project(host, described), described.chosen_by) if described else absent("no python on PATH")
    path = host.meant_by(asked)
    inside = (interpreter_in(host, ntpath.join(path, name)) for name in ("", *_INSIDE_AN_APP))
    interpreter = path if host.files.is_file(path) else next(filter(None, inside), "")
    if not interpreter:
        raise UsageError(f"There is no Python at {asked}.", "Give --python a python.exe, or an environment's folder.")
    if not (described := describe(host, interpreter, asked_by)):
        hint = "Give --python the interpreter itself, or use --app for another program."
        raise UsageError(f"{interpreter} is not a Python interpreter.", hint)
    return known(with_project(host, described), asked_by)


def interpreter_in(host: WindowsHost, folder: str) -> str:
    paths = (ntpath.normpath(ntpath.join(folder, name)) for name in ("python.exe", "Scripts\\python.exe"))
    return next(filter(host.files.is_file, paths), "")


def describe(host: WindowsHost, interpreter: str, chosen_by: str) -> PythonEnvironment | None:
    """Describe an interpreter's environment from its files. Return None if they are not a Python's."""
    interpreter = _behind_alias(host, ntpath.normpath(interpreter))
    folder = ntpath.dirname(interpreter)
    settings = _venv_settings(host, interpreter)
    prefix = ntpath.dirname(folder) if settings else folder
    base = settings.get("home", folder)
    stated = re.match(r"\d\.\d+", settings.get("version") or settings.get("version_info", ""))
    version = stated[0] if stated else _version(host, base)
    if not version or not ntpath.basename(interpreter).lower().startswith("python"):
        return None
    kind: EnvironmentKind = "conda" if host.exists(f"{prefix}\\conda-meta") else "system"
    folders = host.path_list("PYTHONPATH")
    if settings:
        kind = "uv" if "uv" in settings else "venv"
        folders.append(f"{prefix}\\Lib\\site-packages")
    if path_file := next(iter(host.files.glob(f"{glob.escape(folder)}\\python*._pth")), ""):
        kind, folders = "embedded", _embedded_folders(host, path_file)
    elif not settings or settings.get("include-system-site-packages", "").lower() == "true":
        folders += [*_user_site(host, base, version), f"{base}\\Lib\\site-packages"]
    return PythonEnvironment(
        interpreter=interpreter,
        prefix=prefix,
        version=version,
        kind=kind,
        chosen_by=chosen_by,
        site_folders=_existing_folders(host, folders),
        conda_tool=next(filter(host.which, ("conda", "mamba", "micromamba")), "conda"),
    )


def _existing_folders(host: WindowsHost, folders: list[str]) -> tuple[str, ...]:
    """Return the folders that exist, each once."""
    by_key = {key(folder): ntpath.normpath(folder) for folder in folders if host.files.is_folder(folder)}
    return tuple(by_key.values())


def dll_search_of(host: WindowsHost, python: PythonEnvironment) -> Loading:
    """Describe how an interpreter searches for DLLs before any import."""
    program = running_program(host, python)
    # A conda environment is judged as it is once activated, which is the only way that conda supports.
    activated = tuple(python.prefix + folder for folder in _CONDA_FOLDERS) if python.kind == "conda" else ()
    return Loading(
        program=program,
        extensions="safe" if load().has_feature("python", "safe-dll-search", python.version) else "beside",
        added=activated,
        activated=activated,
        is_packaged=is_from_the_store(program),
    )


def running_program(host: WindowsHost, python: PythonEnvironment) -> str:
    """Return the python.exe that really runs.

    In all but old releases, a venv's python.exe only starts the base's, whose folder is then the program's.
    """
    home = _venv_settings(host, python.interpreter).get("home")
    if home and load().has_feature("python", "venv-launcher", python.version):
        return ntpath.join(home, "python.exe")
    return python.interpreter


def is_from_the_store(program: str) -> bool:
    return _STORE.search(program) is not None


def probe_packages(host: WindowsHost, python: PythonEnvironment) -> list[Package]:
    return [*_wheels(host, python), *_conda_packages(host, python.prefix)]


def _wheels(host: WindowsHost, python: PythonEnvironment) -> Iterator[Package]:
    for site in python.site_folders:
        for name, version, metadata in distributions(host, site):
            binaries = re.findall(r"(?im)^([^,\n]*\.(?:dll|pyd)),", host.text(f"{metadata}/RECORD", 1 << 25))
            yield Package(
                manager="pip",
                name=name,
                version=version.replace("_", "+"),
                location=site,
                files=tuple(ntpath.normpath(ntpath.join(site, path)) for path in binaries),
                requires=declared_requirements(host, metadata),
            )


def _conda_packages(host: WindowsHost, prefix: str) -> Iterator[Package]:
    records = f"{prefix}\\conda-meta"
    for entry in host.names(records):
        parts = re.fullmatch(r"(.+)-([^-]+)-[^-]+\.json", entry)  # name, version and build
        if not parts:
            continue
        dlls = []
        if re.match(r"(lib)?(cu[dbfrs]|nv)", entry):
            dlls = re.findall(r'"(Library[^":]*\.dll)"', host.text(f"{records}\\{entry}", 1 << 25))
        files = dict.fromkeys(ntpath.normpath(ntpath.join(prefix, dll)) for dll in dlls)
        yield Package(manager="conda", name=parts[1], version=parts[2], location=prefix, files=tuple(files))


def probe_other_environments(host: WindowsHost, judged: PythonEnvironment | None) -> list[OtherEnvironment]:
    """Return the other environments, with those that have a framework first."""
    found: dict[str, OtherEnvironment] = {}
    for folder in usual_places(host)[:_MOST_OTHERS]:
        interpreter = interpreter_in(host, folder)
        python = describe(host, interpreter, "") if interpreter else None
        if python and not (judged and key(python.prefix) == key(judged.prefix)):
            frameworks = frameworks_in(host, python)
            if not frameworks and sys.prefix != sys.base_prefix and key(python.prefix) == key(sys.prefix):
                continue  # cudafix's own
            other = OtherEnvironment(python=interpreter, kind=python.kind, frameworks=frameworks)
            found.setdefault(key(python.prefix), other)
    return sorted(found.values(), key=lambda other: not other.frameworks)


def usual_places(host: WindowsHost) -> list[str]:
    """Return the folders that may hold a Python: where installers put one, and those that conda lists."""
    here, home, local = map(glob.escape, (host.working_folder, host.home, host.folder("LOCALAPPDATA")))
    patterns = [f"{here}\\{name}" for name in _INSIDE_AN_APP]
    patterns += [f"{local}\\Programs\\Python\\Python*", f"{host.folder('PROGRAMFILES')}\\Python*"]
    patterns += [f"{local}\\Python\\pythoncore-*"]
    for parent in (home, local, host.folder("PROGRAMDATA")):
        for conda in ("*conda*", "*forge*"):
            patterns += [f"{parent}\\{conda}", f"{parent}\\{conda}\\envs\\*"]
    folders = []
    for pattern in patterns:
        folders += host.files.glob(pattern)
    listed = host.text(f"{host.home}\\.conda\\environments.txt").splitlines()
    return folders + [line.strip() for line in listed if line.strip()]


def _defaults(host: WindowsHost) -> Iterator[tuple[str, str]]:
    for name in activation_variables(host):
        if interpreter := interpreter_in(host, host.absolute(host.variables[name])):
            yield interpreter, name
    for folder, lock in project_environments(host):
        if interpreter := interpreter_in(host, folder):
            yield interpreter, lock
    # uvx and `pipx run` put cudafix's own environment first on PATH.
    own = key(ntpath.dirname(sys.executable)) if sys.prefix != sys.base_prefix else None
    yield from ((path, "PATH") for path in host.which("python.exe") if key(ntpath.dirname(path)) != own)


def _behind_alias(host: WindowsHost, interpreter: str) -> str:
    """Return the interpreter that an app execution alias starts.

    The python.exe in WindowsApps stands for the newest of the Store's or the install manager's, if there is one.
    """
    folder, managed = ntpath.dirname(interpreter), f"{host.folder('LOCALAPPDATA')}\\Python"
    is_alias = ntpath.basename(folder).lower() == "windowsapps"
    if not is_alias and key(folder) != key(f"{managed}\\bin"):
        return interpreter
    homes = [ntpath.join(folder, name) for name in host.names(folder) if _STORE.match(name)]
    if not is_alias or any(name.startswith(_MANAGER) for name in host.names(folder)):
        homes += host.files.glob(f"{glob.escape(managed)}\\pythoncore-*-64")
    named = re.match(r"python(3\.\d+)", ntpath.basename(interpreter).lower())
    homes = [home for home in homes if not named or _version(host, home) == named[1]]
    newest = max(homes, key=lambda home: numbers(_version(host, home)), default="")
    return ntpath.join(newest, "python.exe") if newest else interpreter


def _venv_settings(host: WindowsHost, interpreter: str) -> dict[str, str]:
    text = host.text(ntpath.join(ntpath.dirname(ntpath.dirname(interpreter)), "pyvenv.cfg"))
    is_in_scripts = ntpath.basename(ntpath.dirname(interpreter)).lower() == "scripts"
    return venv_settings(text) if is_in_scripts else {}


def _version(host: WindowsHost, folder: str) -> str:
    """Return the version of the Python in a folder, by its DLL.

    Python 2 may keep that in System32, and then the folder's name tells.
    """
    if found := _STORE.search(folder):
        return found[1]
    names = [*host.names(folder), f"{ntpath.basename(folder)}.dll"]
    versions = (re.fullmatch(r"python([23])(\d+)t?\.dll", name.lower()) for name in names)
    return next((f"{found[1]}.{found[2]}" for found in versions if found), "")


def _embedded_folders(host: WindowsHost, path_file: str) -> list[str]:
    """Return an embedded Python's sys.path. Its ._pth file is the whole of that, unless it imports site."""
    lines = [line.strip() for line in host.text(path_file).splitlines()]
    listed = [line for line in lines if line and not line.startswith(("#", "import "))]
    if "import site" in lines:
        listed.append("Lib\\site-packages")
    return [ntpath.join(ntpath.dirname(path_file), line) for line in listed]


def _user_site(host: WindowsHost, base: str, version: str) -> list[str]:
    if host.variables.get("PYTHONNOUSERSITE"):
        return []
    below = f"Python{version.replace('.', '')}\\site-packages"
    if is_from_the_store(base):
        package = f"PythonSoftwareFoundation.Python.{version}_*"
        return host.files.glob(
            f"{glob.escape(host.folder('LOCALAPPDATA'))}\\Packages\\{package}\\LocalCache\\local-packages\\{below}"
        )
    return [ntpath.join(host.variables.get("PYTHONUSERBASE") or f"{host.folder('APPDATA')}\\Python", below)]
