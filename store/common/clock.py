"""The time, from one place, so that a year of nightly runs can be simulated."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
