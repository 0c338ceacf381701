"""Narrow the versions that a project declares to those that a plan wants."""

from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet

_LOWER = (">", ">=")
_UPPER = ("<", "<=")


def narrowed(declared: str, wanted: SpecifierSet) -> str:
    """Return the wanted versions, with those of the declared bounds that leave room for them.

    The declared text is returned as it is if it needs no change.
    """
    if not wanted:
        return declared
    try:
        clauses = set(SpecifierSet(declared))
    except InvalidSpecifier:  # Poetry's ^1.2, or *
        return _joined(set(wanted))
    if set(wanted) <= clauses or any(_is_pin_within(clause, wanted) for clause in clauses):
        return declared
    if any(clause.operator == "==" for clause in wanted):
        return _joined(set(wanted))
    return _joined({*wanted, *(clause for clause in clauses if _leaves_room(clause, wanted))})


def _is_pin_within(clause: Specifier, wanted: SpecifierSet) -> bool:
    """A pin with a label is of one build, which may be the very one that has to go."""
    is_plain_pin = clause.operator == "==" and "*" not in clause.version and "+" not in clause.version
    return is_plain_pin and wanted.contains(clause.version, prereleases=True)


def _leaves_room(clause: Specifier, wanted: SpecifierSet) -> bool:
    if clause.operator == "!=":
        return True
    if clause.operator not in (*_LOWER, *_UPPER):
        return False
    is_on_the_edge = any(other.version == clause.version for other in wanted)
    return wanted.contains(clause.version, prereleases=True) and not is_on_the_edge


def _joined(clauses: set[Specifier]) -> str:
    return ",".join(map(str, sorted(clauses, key=lambda clause: (clause.operator not in _LOWER, str(clause)))))
