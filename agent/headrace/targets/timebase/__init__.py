"""The Timebase Historian target."""

from headrace.targets.contract import Courier, Target
from headrace.targets.settings import TimebaseTarget
from headrace.targets.timebase.inspect import check, follow
from headrace.targets.timebase.target import Delivery

__all__ = ["check", "follow", "open_target"]


def open_target(settings: TimebaseTarget, _site_name: str, courier: Courier) -> Target:
    return Delivery(settings, courier)
