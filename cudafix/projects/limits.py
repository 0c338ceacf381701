"""How much a project's files may hold. Past a limit they are refused at once, and below it reading is linear."""

import re

from cudafix.model.errors import UsageError

LARGEST_FILE = 4 << 20
LARGEST_TOTAL = 8 << 20  # of all files, with those that they include
LARGEST_YAML = 1 << 20
LARGEST_MANIFEST = 256 << 10  # TOML that is not a lock file
LARGEST_SETUP_PY = 256 << 10
MOST_STAGES = 100
MOST_INSTALLS = 200  # commands, in a Dockerfile
LONGEST_PATH = 4096
MOST_FILES = 200
MOST_ENTRIES = 10_000  # requirements, options and conda packages
MOST_YAML_VALUES = 30_000
MOST_CLAUSES = 100  # version comparisons on one package
LONGEST_LINE = 1 << 16  # with its continuation lines
LONGEST_REQUIREMENT = 1 << 14
LONGEST_CONDA_SPEC = 1_000
DEEPEST = 20  # includes, YAML, TOML, and a marker's brackets


def too_much(problem: str) -> UsageError:
    return UsageError(f"{problem}, which is the limit.", "Check that this is the file you meant.")


def nesting_of(text: str) -> int:
    """Return how deep the round brackets go."""
    depth = deepest = 0
    for bracket in re.findall(r"[()]", text):
        depth += 1 if bracket == "(" else -1
        deepest = max(deepest, depth)
    return deepest
