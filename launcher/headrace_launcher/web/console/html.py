"""The templates, and what every one of them can use."""

from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from headrace.base import text as wording
from headrace_launcher.terminal import output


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
TEMPLATES.globals["url"] = url
TEMPLATES.filters.update(
    number="{:,}".format,
    counted=wording.counted,
    size=wording.size,
    duration=wording.duration,
    instant=wording.instant,
    redacted=lambda text: output.safe(str(text)),
)
