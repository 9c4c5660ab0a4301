"""The settings of a `reference` source."""

from typing import ClassVar

from headrace.config.settings import Period
from headrace.connector.settings import SourceSettings, StartFrom


class ReferenceSettings(SourceSettings):
    connector: ClassVar[str] = "headrace.sources.reference.connector:ReferenceConnector"

    start_from: StartFrom = 60
    """Where the values that are sent begin. History on demand reaches back without end."""
    recheck_window: Period = 60
    """Short, as no value ever changes."""
    back_fill_depth: Period = 60
    """Likewise."""
