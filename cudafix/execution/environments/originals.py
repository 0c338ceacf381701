"""Keep the files that a step will remove or overwrite, and afterwards note what it really did."""

import filecmp
import os
import re
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import PurePath

from cudafix.execution.environments.footprint import Footprint
from cudafix.execution.environments.manifest import Incoming, InstalledPackage, Manifest, PathChange, Written
from cudafix.execution.environments.records import bytecode_of, installed_packages, recorded_files, unrecorded_files
from cudafix.execution.environments.tree import Tree
from cudafix.model.files import Entry
from cudafix.model.unfinished import ORIGINALS

# What installers leave when they are killed. Those with a group are named after the file that they stand for.
_TEMPORARY = {
    "pip": re.compile(r"(RECORD|INSTALLER|direct_url\.json)\w{8}\.tmp|\.tmp[A-Za-z0-9]{6}"),  # the last is uv's
    "conda": re.compile(r"(.+)\.(?:c~|conda_trash(?:_\d+)?|mamba_trash)|mamba[fd]\w{10}|mamba\.lock|conda-meta\.lock"),
}
# Above this size, the hash in the installer's record is believed, to spare reading gigabytes.
SMALL_FILE = 1 << 16


def outgoing_bytes(tree: Tree, prefix: str, footprint: Footprint) -> int:
    """Return the size of the packages that a step removes or replaces."""
    paths: set[str] = set()
    for package in _outgoing(footprint, installed_packages(tree, prefix, footprint.site_folders)):
        paths.update(recorded_files(tree, package), unrecorded_files(tree, package))
    return sum(entry.size for entry in map(tree.entry, paths) if entry)


def keep_originals(tree: Tree, prefix: str, footprint: Footprint, folder: str) -> Manifest:
    """List every path that a step may touch, and keep the files among them in `folder`."""
    packages = installed_packages(tree, prefix, footprint.site_folders)
    removed: set[str] = set()
    at_risk = set(map(tree.resolve, footprint.edited))
    for package in _outgoing(footprint, packages):
        removed.update(recorded_files(tree, package))
        at_risk.update(unrecorded_files(tree, package))
        if package.manager == "pip" and not package.metadata.endswith(".dist-info") and footprint.scripts:
            # pip removes the commands of an egg or a `setup.py develop` too, though no record lists them.
            at_risk.update(tree.children(footprint.scripts))
    for package in packages if footprint.keeps_everything else ():
        at_risk.update(recorded_files(tree, package), unrecorded_files(tree, package))
    at_risk.update(_neighbours(tree, removed, footprint))
    incoming = {tree.resolve(path): each for path, each in footprint.incoming.items()}
    # A hard link is the file itself, so it would not survive being written in place.
    written_in_place = (incoming.keys() - removed) | set(map(tree.resolve, footprint.edited))

    paths = removed | at_risk | incoming.keys()
    paths.update(bytecode_of(tree, paths))
    paths.update(_folders_above(tree, paths, prefix))
    changes = {path: PathChange(tree.entry(path), incoming=_with_hash(tree, incoming.get(path))) for path in paths}
    manifest = Manifest(prefix, folder, footprint.site_folders, packages, changes, footprint.manager)
    manifest.python, manifest.has_folder = footprint.python, not footprint.needs_empty_folder
    manifest.older_leftovers = temporary_files(tree, manifest)
    if not manifest.has_folder:
        return manifest
    os.makedirs(tree.native(folder))
    for number, (path, change) in enumerate(sorted(changes.items())):
        if change.before and change.before.kind == "file":
            change.kept = str(number)
            duplicate(tree, path, os.path.join(folder, change.kept), may_link=path not in written_in_place)
    tree.flush(folder)
    return manifest


def list_files(tree: Tree, prefix: str) -> dict[str, Entry | None]:
    """Return what an environment holds, without bytecode, cudafix's folder, and a base's cache and environments."""
    tops = [path for path in tree.children(prefix) if os.path.basename(path) not in (ORIGINALS, "pkgs", "envs")]
    paths = [*tops, *(path for top in tops for path in tree.descendants(top))]
    return {path: tree.entry(path) for path in paths if "__pycache__" not in path and not is_bytecode(path)}


def unforeseen_changes(tree: Tree, manifest: Manifest, before: dict[str, Entry | None]) -> list[str]:
    """Return the files outside the manifest that differ from an earlier `list_files`."""
    after = list_files(tree, manifest.place)
    changed = [path for path in before.keys() | after.keys() if before.get(path) != after.get(path)]
    return sorted(path for path in changed if path not in manifest.paths and not tree.is_folder(path))


def note_outcome(tree: Tree, prefix: str, footprint: Footprint, manifest: Manifest, *, creates: bool) -> list[str]:
    """Reduce the manifest to what the step changed. Return the originals that it turned out not to need."""
    written: dict[str, str] = dict.fromkeys(map(tree.resolve, footprint.edited), "")
    if creates:  # no record lists what a package's post-link script writes
        written.update(dict.fromkeys(list_files(tree, prefix), ""))
    for path, change in manifest.paths.items():
        if change.incoming:
            written[path] = ""
    for package in installed_packages(tree, prefix, manifest.site_folders):
        # The records also cover a source package, whose files could not be known ahead.
        if footprint.covers(package) or (creates and package.manager == footprint.manager):
            written.update(dict.fromkeys([package.metadata, *tree.descendants(package.metadata)], ""))
            written.update(recorded_files(tree, package))
    for path in written.keys() - manifest.paths.keys():
        manifest.paths[path] = PathChange()
    for path in _folders_above(tree, written, prefix) - manifest.paths.keys():
        manifest.paths[path] = PathChange()

    unneeded = _drop_untouched(tree, manifest, written)
    for path, change in manifest.paths.items():
        now = tree.entry(path)
        change.incoming = None
        change.after = _written(tree, path, now, written.get(path, "")) if now else None
    manifest.has_ended = manifest.has_folder = True
    os.makedirs(tree.native(manifest.folder), exist_ok=True)
    tree.flush(manifest.folder)
    return unneeded


def _drop_untouched(tree: Tree, manifest: Manifest, written: Collection[str]) -> list[str]:
    """Take out of the manifest what the step did not change, and return the originals kept of that."""
    needed = set()
    for path, change in manifest.paths.items():
        now = tree.entry(path)
        if now and now.kind == "folder":
            needed.add(path)  # undo may have to make it again, for an original
        elif (now is None or path in written) and not is_original(tree, path, now, manifest, change):
            needed.add(path)
    sources = {_source_of(path) for path in needed if path.endswith(".py")}
    needed.update(path for path in manifest.paths if is_bytecode(path) and _source_of(path) in sources)
    dropped = [manifest.paths.pop(path) for path in manifest.paths.keys() - needed]
    return [os.path.join(manifest.folder, change.kept) for change in dropped if change.kept]


def _source_of(path: str) -> tuple[str, str]:
    """Return the folder and the name of the module that a .py or .pyc file holds."""
    folder, name = os.path.split(path)
    return folder.removesuffix(f"{os.sep}__pycache__"), name.partition(".")[0]


def overwritten_files(tree: Tree, manifest: Manifest) -> dict[InstalledPackage, list[str]]:
    """Return the packages that stayed but of which the step gave files another content, with those files."""
    changed = set()
    for path, change in manifest.paths.items():
        if change.kept and change.after and change.after.sha256 and not is_bytecode(path):
            changed.add(path)
    found = {}
    for package in manifest.packages if changed else ():
        if package.manager != manifest.manager or not tree.entry(package.metadata):
            continue
        if package.metadata in changed or os.path.join(package.metadata, "RECORD") in changed:  # it was reinstalled
            continue
        shared = sorted(changed.intersection(recorded_files(tree, package)))
        kept = {path: os.path.join(manifest.folder, manifest.paths[path].kept) for path in shared}
        differing = [path for path in shared if not filecmp.cmp(tree.native(kept[path]), tree.native(path), False)]
        if differing:
            found[package] = differing
    return found


def is_original(tree: Tree, path: str, now: Entry | None, manifest: Manifest, change: PathChange) -> bool:
    """Return whether the path is as it was before the step."""
    before = change.before
    if before is None or now is None:
        return before is now
    if before.kind != "file" or now.kind != "file":
        return before.same_content(now)
    kept = tree.native(os.path.join(manifest.folder, change.kept))
    try:
        if os.path.samefile(kept, tree.native(path)):
            return True
        # Size and time alone do not tell: conda gives files the time at which they were packed.
        return before.same_content(now) and before.mode == now.mode and filecmp.cmp(kept, tree.native(path), False)
    except FileNotFoundError:  # an undo that was cut off has moved it back
        return before.same_content(now)
    finally:
        filecmp.clear_cache()


def is_bytecode(path: str) -> bool:
    """Python writes these whenever it imports, so a new one is nobody's work."""
    return path.endswith((".pyc", ".pyo"))


def duplicate(tree: Tree, source: str, target: str, *, may_link: bool = True) -> None:
    """Make a hard link, or where the file system refuses one, a copy with the same mode, owner and time."""
    source, target = tree.native(source), tree.native(target)
    if may_link:
        with suppress(OSError):
            os.link(source, target)
            return
    staged = os.path.join(
        os.path.dirname(target), f"{ORIGINALS}-{os.path.basename(source)[-100:]}"
    )  # the next try reuses it
    try:
        shutil.copy2(source, staged)
        status = os.stat(source)
        if os.name != "nt" and os.stat(staged)[4:6] != status[4:6]:
            with suppress(PermissionError):  # only root may give a file away
                os.chown(staged, status.st_uid, status.st_gid)
        os.replace(staged, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(staged)


def temporary_files(tree: Tree, manifest: Manifest) -> list[str]:
    """Return the installer's temporary files that lie beside the manifest's paths."""
    inside = tuple(tree.real_folder(folder) + os.sep for folder in (manifest.place, *manifest.site_folders))
    names: dict[str, set[str]] = {}
    for path in manifest.paths:
        if path.startswith(inside):
            folder, name = os.path.split(path)
            names.setdefault(folder, set()).add(name)
    found = []
    for folder, siblings in names.items():
        for path in tree.children(folder) if tree.is_folder(folder) else ():
            name = os.path.basename(path)
            if name not in siblings and _is_temporary(name, siblings, manifest.manager):
                found.append(path)
    return found


def _is_temporary(name: str, siblings: set[str], manager: str) -> bool:
    if manager == "pip" and name.startswith("~"):
        # Before it deletes "torch", pip renames it to "~orch", or "~-rch" if that is taken.
        ending = name.lstrip("-~.=%0123456789")
        return any(len(sibling) == len(name) and sibling.endswith(ending) for sibling in siblings)
    found = _TEMPORARY[manager].fullmatch(name)
    return found is not None and (found[1] is None or found[1] in siblings)


def _with_hash(tree: Tree, incoming: Incoming | None) -> Incoming | None:
    """An installer may hard-link an unpacked file, and then only a hash can tell that it has been edited."""
    if not incoming or not incoming.source or incoming.member or incoming.sha256:
        return incoming
    source = tree.resolve(incoming.source)
    entry = tree.entry(source)
    return Incoming(incoming.source, "", tree.sha256(source)) if entry and entry.kind == "file" else incoming


def _outgoing(footprint: Footprint, packages: list[InstalledPackage]) -> list[InstalledPackage]:
    return [each for each in packages if each.manager == footprint.manager and each.name in footprint.names]


def _neighbours(tree: Tree, removed: set[str], footprint: Footprint) -> list[str]:
    """Return what no record lists in a package's own folders. pip and uv delete such a folder whole."""
    if footprint.manager == "conda":
        return []
    inside_site = tuple(tree.real_folder(folder) + os.sep for folder in footprint.site_folders)
    folders = {folder for folder in map(os.path.dirname, removed) if folder.startswith(inside_site)}
    folders |= {os.path.join(folder, "__pycache__") for folder in folders}
    found = [path for folder in folders if tree.is_folder(folder) for path in tree.children(folder)]
    # Deeper down, a file keeps pip from doing so, but it overlooks empty folders and symlinks to folders.
    for unlisted in [path for path in found if path not in folders]:
        found += [path for path in tree.descendants(unlisted) if os.path.isdir(tree.native(path))]
    return found


def _folders_above(tree: Tree, paths: Iterable[str], prefix: str) -> set[str]:
    """Return the folders that an installer may make for these paths, or remove once they are empty."""
    untouched = {str(folder) for folder in PurePath(prefix).parents if tree.entry(str(folder))}
    folders: set[str] = set()
    for path in paths:
        folder = os.path.dirname(path)
        while folder not in folders and folder not in untouched:
            folders.add(folder)
            folder = os.path.dirname(folder)
    return folders


def _written(tree: Tree, path: str, entry: Entry, recorded_sha256: str) -> Written:
    if entry.kind != "file" or is_bytecode(path):
        return Written(entry)
    digest = recorded_sha256 if recorded_sha256 and entry.size > SMALL_FILE else tree.sha256(path)
    return Written(entry, os.lstat(tree.native(path)).st_ctime_ns, digest)
