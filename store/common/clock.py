"""The time, from one place, so that a year of nights can be simulated."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
