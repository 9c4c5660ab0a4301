"""The templates, and what every one of them can use."""

import re
from contextvars import ContextVar
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from headrace.base import text as wording
from headrace_launcher.terminal import output
from headrace_launcher.terminal.backlog import how_to_retry

CONFIG_FILE = ContextVar("CONFIG_FILE", default="")
"""The agent's, while a page is made for someone who is signed in."""
_COMMAND = re.compile("^headrace (backfill|check|resend|retract|spool|status|tail|verify)(?= |$)")


def runnable(command: str) -> str:
    """The reader's terminal may be in any folder."""
    file = CONFIG_FILE.get()
    return _COMMAND.sub(lambda found: f"{found[0]} --config {wording.shell_word(file)}", command) if file else command


def url(path: str, /, **query: object) -> str:
    """Members that are None are left out, and a list is repeated."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, quote_via=quote)}" if given else path


TEMPLATES = Environment(
    loader=PackageLoader("headrace_launcher.web.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(url=url, how_to_retry=how_to_retry)
TEMPLATES.filters.update(
    number="{:,}".format,
    counted=wording.counted,
    size=wording.size,
    duration=wording.duration,
    instant=wording.instant,
    runnable=runnable,
    redacted=lambda text: output.safe(str(text)),
)
