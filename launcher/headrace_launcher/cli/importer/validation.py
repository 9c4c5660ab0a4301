"""Tries converted settings against the models that are installed, and against the agent's own loading."""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ValidationError

from headrace.base.secrets import redact
from headrace.config.documents import key_in
from headrace.config.settings import UnknownSetting
from headrace.errors import ConfigError, Problem
from headrace.site_config.load import load
from headrace.site_config.write import laid_out

_VARIABLE = re.compile(r"\$\{\{\s*+([^{}\s]++)\s*+\}\}")
_MOST_ROUNDS = 100


def drop_unknown(model: type[BaseModel], settings: dict[str, Any]) -> list[str]:
    """Removes the keys that the model refuses as unknown, and returns their names.

    The model is asked, rather than its fields read, since it may take other names for them.
    """
    dropped: dict[str, None] = {}
    for _ in range(_MOST_ROUNDS):  # each finds one key in each object
        try:
            model.model_validate(settings)
            break
        except ValidationError as error:
            causes = ((each["loc"], each.get("ctx", {}).get("error")) for each in error.errors())
            found = [_drop(settings, keys, cause.key) for keys, cause in causes if isinstance(cause, UnknownSetting)]
        if not any(found):
            break
        dropped |= dict.fromkeys(filter(None, found))
    return list(dropped)


def _drop(holder: Any, steps: tuple[int | str, ...], key: str) -> str:
    trail = ""
    for step in steps:
        if isinstance(holder, dict) and (own := key_in(holder, str(step))) in holder:
            holder, trail = holder[own], f"{trail}{own}."
        elif isinstance(holder, list) and isinstance(step, int) and step < len(holder):
            holder = holder[step]
    if not isinstance(holder, dict) or key not in holder:
        return ""
    del holder[key]
    return trail + key


def variables_named(document: object) -> list[str]:
    return [name for name in dict.fromkeys(_VARIABLE.findall(laid_out(document))) if name.casefold() != "drivers"]


def why_refused(agent: dict[str, Any], secrets: dict[str, str], source: str = "") -> str:
    """Why an agent with these settings would not start, or "". A variable that is not set yet gets a stand-in.

    The settings of `source` are named as they stand in its own file.
    """
    document = {"siteName": "any"} | agent
    environ = {name: secrets.get(name) or os.environ.get(name) or "1" for name in variables_named(document)}
    with TemporaryDirectory() as folder:
        file = Path(folder, "agent.json")
        file.write_text(laid_out(document), encoding="utf-8")
        try:
            load(file, environ)
        except ConfigError as error:
            reason = "\n".join(_described(problem, source) for problem in error.problems) or str(error)
            reason = reason.replace(f"{file}: ", "").replace(f"{folder}{os.sep}", "")
            return redact(reason, (secrets[name] for name in environ if name in secrets))
    return ""


def _described(problem: Problem, source: str) -> str:
    for start in (("sources", source, "config"), ("sources", source)):
        if problem.keys[: len(start)] == start:
            return problem._replace(keys=problem.keys[len(start) :]).within_file
    return problem.within_file
