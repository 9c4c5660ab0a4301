"""A process that checks one target: its settings come on standard input, and a finding goes to standard output."""

import json
import sys
from pathlib import Path

from headrace.config.documents import Place, key_in, validate
from headrace.errors import Fault
from headrace.targets.registry import check_target
from headrace.targets.settings import target_model


def main() -> None:
    spec = json.load(sys.stdin)
    given = spec["settings"]
    try:
        settings = validate(target_model(given[key_in(given, "type")]), given, Place(Path(spec["file"])))
        finding = {"severity": "SEVERITY_NOTE", "reason": check_target(settings)}
    except Fault as fault:
        finding = {"severity": "SEVERITY_FAULT", "reason": fault.reason, "remedy": fault.remedy}
    json.dump(finding, sys.stdout)


if __name__ == "__main__":
    main()
