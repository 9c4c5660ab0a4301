"""Gives the agent's `pulse` identity to the targets and sources that sign in with it.

It becomes one of their own settings. So it reaches their processes, and a change restarts exactly those.
"""

from pathlib import Path
from typing import Any, TypeVar

from headrace.clients.timebase_settings import HistorianSettings, PulseSettings
from headrace.config.documents import Place, key_in, validate
from headrace.config.settings import Settings

_Model = TypeVar("_Model", bound=Settings)


def with_identity(settings: _Model, given: dict[str, Any], pulse: PulseSettings | None, place: Place) -> _Model:
    """Adds it to `given`, from which `settings` were made, too."""
    if not isinstance(settings, HistorianSettings):
        return settings
    if settings.lacks_pulse and pulse and pulse.auth.enabled:
        given[key_in(given, "pulse")] = pulse.as_json()
        return validate(type(settings), given, place)
    if settings.auth.mode == "host" and not settings.identity:
        raise place.below("auth", "mode").error(
            "Host means the agent's pulse identity, which is absent or switched off",
            'Set pulse.auth in agent.json, or use the mode "Custom" or "Off".',
        )
    return settings


def authority_files(settings: HistorianSettings) -> list[Path]:
    identity = settings.identity
    return [file for file in (settings.ca_file, identity and identity[0].ca_file) if file]
