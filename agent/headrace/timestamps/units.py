"""Microseconds since 1970, to and from datetime."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
_UTC_EPOCH = EPOCH.replace(tzinfo=UTC)


def to_micros(moment: datetime) -> int:
    """The local time of a naive datetime, or the instant of an aware one."""
    return (moment - (EPOCH if moment.utcoffset() is None else _UTC_EPOCH)) // MICROSECOND


def to_datetime(micros: int) -> datetime:
    """The naive datetime that shows a local time, or an instant in UTC."""
    return EPOCH + MICROSECOND * micros


def iso(instant: int) -> str:
    """An instant as 2026-01-05T10:00:00Z, with as many fraction digits as it needs."""
    text = to_datetime(instant).isoformat()
    return (text.rstrip("0") if instant % SECOND else text) + "Z"
