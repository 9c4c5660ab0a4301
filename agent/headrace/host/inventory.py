"""Prints the installed connectors as JSON. It is run as a process, so that their libraries stay out of the launcher."""

import json
import re
from importlib.metadata import distributions, entry_points, requires
from pkgutil import resolve_name
from typing import Any

from headrace.connector.registry import GROUP, settings_model
from headrace.errors import Fault, how_to_install


def _lacking(extra: str) -> list[str]:
    wanted = (re.match(r"([\w.-]+).*extra == ['\"](.+)['\"]", line) for line in requires("headrace") or ())
    return [found[1] for found in wanted if found and found[2] == extra and not any(distributions(name=found[1]))]


def _equipment(source_type: str) -> dict[str, dict[str, str]]:
    model = settings_model(source_type)
    if lacking := _lacking(model.extra):
        raise Fault(f"It needs {', '.join(lacking)}", how_to_install(model.extra))
    try:
        return dict(resolve_name(model.equipment)()) if model.equipment else {}
    except ImportError as error:
        raise Fault(f"It cannot be loaded: {error}", how_to_install(model.extra)) from None


def inventory() -> dict[str, Any]:
    connectors, equipment = [], dict[str, dict[str, str]]()
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
        reason = remedy = ""
        try:
            equipment |= _equipment(point.name)
        except Fault as fault:
            reason, remedy = fault.reason, fault.remedy
        package = f"{point.dist.name} {point.dist.version}" if point.dist else ""
        connectors.append({"type": point.name, "package": package, "reason": reason, "remedy": remedy})
    return {"connectors": connectors, "equipment": equipment}


if __name__ == "__main__":
    print(json.dumps(inventory()))
