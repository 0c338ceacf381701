"""The marks that a run leaves while it is at work, by which `check` knows of one that did not finish."""

from msgspec import Struct

# The folder in an environment that holds the originals of runs, and the mark.
ORIGINALS = ".cudafix"
# A mark in the folder of runs names the environment that the run changes, if any. One in there names that folder.
MARK = "unfinished-"


class UnfinishedRun(Struct, frozen=True):
    id: str
    store: str  # the folder that holds its journal
    environment: str = ""  # set if it has left the environment that is judged half changed
    mark: str = ""  # the file in that environment which says so
    changing: str = ""  # the environment that it last began to change, which may not be the one that is judged
