"""Decide the date as of which a request is resolved."""

import datetime
from collections.abc import Collection

from cudafix.resolving.uv import Resolution

_OLD = datetime.timedelta(days=365)


def date_of_pins(pinned: Collection[str], survey: Resolution, today: datetime.date) -> str:
    """Return the day on which the last of these packages was published, if all are known to be over a year old."""
    days = [survey[name].published if name in survey else "" for name in pinned]
    if not days or not all(days) or max(days) >= (today - _OLD).isoformat():
        return ""
    return max(days)
