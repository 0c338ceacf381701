"""Cut a snapshot's folder listings down to the names that matter to a GPU stack. Other names are then unknown."""

import ntpath
import posixpath
import re
from typing import NoReturn

from cudafix.model.errors import NOT_RECORDED, Unknown
from cudafix.model.files import Entry, FileRecord

# It stands for the names that were left out, so that such a folder is not taken for an empty one.
_OTHERS = "(other files)"
# Part of the file format: a name added here would seem to be absent from older snapshots. For the environments of
# frameworks that came later, recording.py records each answer.
_ALWAYS_LISTED = re.compile(
    r"(lib|ld)[\w+.-]*\.so(\.[\w+.-]*)?|[\w+.-]+\.dll|(cuda|cudnn|nvidia|caffe)([-_.][\d.]+)?"
    r"|(torch|tensorflow|jax|cupy|onnxruntime|caffe|cuda)-[\d.]+-env",
    re.I | re.A,
)


def with_short_listings(record: FileRecord) -> dict[str, tuple[str, ...]]:
    """Return the record's listings without the names that nothing asked about.

    A shortened listing gets a placeholder name, whose entry is added to `record`.
    """
    listings = {}
    asked = {path.lower() for path, entry in record.entries.items() if entry}  # Windows spells a path in any case
    for folder, names in record.listings.items():
        join = posixpath.join if folder.startswith("/") else ntpath.join
        kept = [name for name in names if is_always_listed(name) or join(folder, name).lower() in asked]
        if len(kept) < len(names):
            kept.append(_OTHERS)
            record.entries[join(folder, _OTHERS)] = Entry("other")
        listings[folder] = tuple(sorted(set(kept)))
    return listings


class Unrecorded:
    """The file source behind a replayed record. It knows only which names a listing shows to be absent."""

    def __init__(self, record: FileRecord) -> None:
        self._listings = record.listings

    def entry(self, path: str) -> None:
        """Return None if the path is known to be absent, and otherwise raise Unknown."""
        folder, name = posixpath.split(path)
        listed = self._listings.get(folder)
        if not name or listed is None or name in listed:
            raise Unknown(path, NOT_RECORDED)
        may_have_been_left_out = _OTHERS in listed and not is_always_listed(name)
        if may_have_been_left_out:
            raise Unknown(path, NOT_RECORDED)

    def _unknown(self, path: str) -> NoReturn:
        raise Unknown(path, NOT_RECORDED)

    names = elf = text = digest = cache = symbols = _unknown


def is_always_listed(name: str) -> bool:
    """Return whether a shortened listing always keeps this name."""
    return _ALWAYS_LISTED.fullmatch(name) is not None
