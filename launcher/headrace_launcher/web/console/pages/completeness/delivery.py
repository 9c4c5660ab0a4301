"""Whether what some sources have sent is reaching their targets. The spool does not say of which table or day."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from headrace.site_config.load import Configuration
from headrace_launcher.runtime.status import Report


@dataclass(frozen=True)
class Delivery:
    has_targets: bool
    targets: list[Report]
    """Empty while the spool is down."""

    @classmethod
    def of(cls, aliases: Iterable[str], configuration: Configuration, report: Report) -> Self:
        sources = configuration.sources
        names = {name for alias in aliases for name in (sources.get(alias) or configuration).targets}
        return cls(bool(names), [target for target in report["targets"] if target["name"] in names])

    @property
    def is_down(self) -> bool:
        return self.has_targets and not self.targets

    @property
    def failing(self) -> list[Report]:
        return [target for target in self.targets if target["reason"]]

    @property
    def refusing(self) -> list[Report]:
        return [target for target in self.targets if target["setAsideValues"]]

    @property
    def is_sound(self) -> bool:
        return bool(self.targets) and not (self.failing or self.refusing)

    def lacks(self, spooled_before: int) -> bool:
        return any(0 < target["oldestPending"] <= spooled_before for target in self.targets)
