"""Read pasted text into a Paste: the versions that it states, and the known messages in it."""

from collections.abc import Iterable

from compat_matrix import Matrix
from cudafix.explain.logparse.cleaning import clean
from cudafix.explain.logparse.decoding import MOST_BYTES, decode, slices
from cudafix.explain.logparse.guesses import guesses
from cudafix.explain.logparse.listings import Listings
from cudafix.explain.logparse.prose import prose_hits
from cudafix.explain.logparse.scanning import Hit, Scanner
from cudafix.explain.logparse.stack import snapshot_of
from cudafix.explain.logparse.values import normalised, typed_matches
from cudafix.explain.paste import Paste

__all__ = ["MOST_BYTES", "read_paste", "read_paste_bytes"]

_OVERLAP = 2048  # longer than any message, so that one which straddles two pieces is whole in the second


def read_paste(text: str, matrix: Matrix) -> Paste:
    return _read(slices(text), matrix, on_windows=False)


def read_paste_bytes(data: bytes, matrix: Matrix, *, on_windows: bool = False) -> Paste:
    """Decode and read a text. `on_windows` counts only if the text itself shows no operating system.

    Raises UsageError if it is too long, or is not text.
    """
    return _read(decode(data), matrix, on_windows=on_windows)


def _read(pieces: Iterable[str], matrix: Matrix, *, on_windows: bool) -> Paste:
    scanner, listings = Scanner(), Listings()
    first_piece = last_piece = overlap = ""
    for piece in pieces:
        cleaned = clean(piece)
        first_piece = first_piece or cleaned
        if cleaned.strip():
            last_piece = cleaned
        text = overlap + cleaned
        scanner.scan(text)
        listings.scan(text)
        overlap = _end_of(text)

    hits = [*scanner.hits(), *listings.hits(), *guesses(first_piece, last_piece)]
    hits += prose_hits(first_piece, last_piece)
    if on_windows:
        hits.append(Hit("says-windows", "", {}))
    hits = [normalised(hit) for hit in hits]
    return Paste(snapshot_of(hits, listings.packages(), matrix), typed_matches(hits), matrix)


def _end_of(text: str) -> str:
    """Return the part to scan again with the next piece, from the start of a line if there is one."""
    line_start = text.find("\n", -_OVERLAP, -1)
    return text[max(line_start, len(text) - _OVERLAP, 0) :].rstrip()
