"""The settings of an `http` source and its endpoints."""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from headrace.base.names import fill, refuse_unknown
from headrace.clients.settings import NEEDED_BY_SCHEME, HttpAuth, TlsSettings, Url
from headrace.config.settings import Duration, Name, Names, Period, Settings, squeezed
from headrace.connector.columns import OptionalName, Scaling
from headrace.connector.csv.settings import CsvSettings
from headrace.connector.intervals import IntervalSettings
from headrace.connector.naming import DEVICE
from headrace.connector.path_patterns import PathPattern, Wildcard, with_wildcards
from headrace.connector.path_templates import Template, refuse_overlaps
from headrace.connector.settings import SourceSettings
from headrace.connector.signal_model import ModelChoice
from headrace.connector.tag_source import TagChoice, refuse_merged_devices
from headrace.connector.time_settings import Format, Locale, Zone
from headrace.errors import did_you_mean
from headrace.sources.http.placeholders import Filling, names_in, refuse_strays
from headrace.timestamps.parse import TimestampFormat

ANY_FIELD = "(field)"
"""The placeholder that stands for a point, in the path of an endpoint that is read on demand and lists no columns."""
_RECORDS: dict[str, Any] = {"first": True, "suggest": "records", "within": ["bindingPath"]}
_FIELDS: dict[str, Any] = {"suggest": "fields", "within": ["bindingPath"]}


def _format_or_custom(text: str) -> str:
    if text.strip().casefold() == "custom":
        return "Custom"
    TimestampFormat(text)
    return text.strip()


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f'"{name}" is not a character set. Give one such as "utf-8" or "cp1252".') from None
    return name


def _spellable(text: str) -> str:
    if (format := TimestampFormat(text)).numeric and not format.absolute:
        raise ValueError(f"[from] and [to] cannot be written as {text}. Use Iso8601, UnixSeconds or a strftime format.")
    return text


def _as_json(given: object) -> object:
    try:
        return json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        raise ValueError('this is not JSON. Write an object, with placeholders in quotes: {"a": "[from]"}.') from None


SQUEEZED = BeforeValidator(lambda given: squeezed(given) if isinstance(given, str) else given)
"""Takes OffsetLimit, offset-limit and "offset limit" alike."""
_OPTIONAL = {"apikey": ("header", "query_parameter"), "basic": ("password",), "oauth2": ("scope", "audience")}


class _AuthType(Settings):
    type: Annotated[Literal["none", "apikey", "bearer", "basic", "oauth2"] | None, SQUEEZED] = None
    """The way to sign in. By default Headrace uses the one whose settings you give."""


class Auth(HttpAuth, _AuthType):
    query_parameter: str = ""
    """Sends the API key in this query parameter, and not in a header."""

    @property
    def scheme(self) -> str:
        return self.type or super().scheme

    @model_validator(mode="after")
    def _fit_the_scheme(self) -> Self:
        if self.lacking:
            raise ValueError(f'the type "{self.scheme}" needs {self.lacking[0]}. Add it, or set its variable.')
        fields, used = Auth.model_fields, ("type", *NEEDED_BY_SCHEME[self.scheme], *_OPTIONAL.get(self.scheme, ()))
        given = (name for name, field in fields.items() if getattr(self, name) not in (field.default, ""))
        if unused := [fields[name].alias for name in given if name not in used]:
            raise ValueError(f'the type "{self.scheme}" has no use for {unused[0]}. Remove it, or change the type.')
        return self


class _Column(Settings):
    name: Name
    """The column's name, which is the last part of its path."""
    path: str = ""
    """Where the value is: a JSONPath such as `$.data[*].kw`, or a field of the records such as `power.kw`. By default
    the name."""
    type: Annotated[Literal["double", "float", "decimal", "int", "long", "bool", "string"] | None, SQUEEZED] = None
    """Converts each value to this type if nothing is lost, such as "1.5" to 1.5. By default a value keeps its own
    type."""
    unit: str = ""
    """The unit of measurement, which is sent with each value."""
    optional: bool = False
    """Reports no fault if the column is missing from every record of a reply."""


class Column(Scaling, _Column):
    pass


class Pagination(Settings):
    type: Annotated[Literal["offsetlimit", "page", "cursor", "linkheader"], SQUEEZED]
    """How Headrace asks for the next page."""
    page_size: int | None = Field(None, ge=1)
    """How many records to ask for in one page. Larger pages need fewer requests. By default it is 100 for
    `offsetlimit`, and otherwise the server decides."""
    page_size_param: Name = "limit"
    """The parameter that carries `pageSize`."""
    offset_param: Name = "offset"
    """The parameter that counts the records to skip."""
    page_param: Name = "page"
    """The parameter that carries the page's number."""
    first_page: int = Field(1, ge=0)
    """The number of the first page. Some APIs count from 0."""
    cursor_path: str = ""
    """The JSONPath of the next cursor, or of the next page's address."""
    cursor_param: Name = "cursor"
    """The parameter that carries the cursor."""
    total_path: str = ""
    """The JSONPath of the number of records in all pages. By default the header `X-Total-Count`, if there is one."""
    in_body: bool = False
    """Puts the paging parameters into the JSON body, and not into the query."""
    max_pages: int = Field(1000, ge=1)
    """The most pages of one reply. Headrace splits a time range that has more. Any other reply with more pages is a
    fault."""

    @model_validator(mode="after")
    def _has_its_cursor(self) -> Self:
        if (self.type == "cursor") != bool(self.cursor_path):
            raise ValueError('the type "cursor" and cursorPath go together, as in "cursorPath": "$.next".')
        return self


class Sse(Settings):
    path: str = ""
    """The path of the event stream, if it differs from the endpoint's `path`. The endpoint's `path` is then used for
    history and to fill gaps."""
    event: Names = []  # noqa: RUF012
    """The names of the events to read. By default all."""
    idle_timeout: Period | None = None
    """After this many seconds without data, Headrace opens the stream again. By default `commandTimeout`."""


class _Endpoint(Settings):
    known_elsewhere_as: ClassVar[dict[str, str]] = {
        "url": "path",
        "endpointurl": "path",
        "queryparameters": "query",
        "timestampcustomformat": "customTimestampFormat",
    }

    binding_path: Name
    """The first part of this endpoint's paths. It may contain {device}. If it has a `[placeholder]`, the endpoint is
    read only on demand."""
    method: Annotated[Literal["get", "post"], SQUEEZED] = "get"
    """The HTTP method."""
    path: str = Field("", json_schema_extra={"first": True})
    """The part of the address after `baseUrl`. It may have a query."""
    query: dict[str, str] = {}  # noqa: RUF012
    """More query parameters."""
    headers: dict[str, str] = Field({}, repr=False)
    """More headers, for this endpoint only."""
    body: Annotated[dict[str, Any] | list[Any] | None, BeforeValidator(_as_json)] = Field(None, repr=False)
    """The JSON body of a POST request."""
    response_format: Annotated[Literal["auto", "json", "jsonl", "csv"], SQUEEZED] = "auto"
    """The format of the reply. `jsonl` is JSON Lines, also called NDJSON, with one record on each line."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """The reply's character set, such as "cp1252". By default it is the one that the reply declares, or else UTF-8."""
    csv: CsvSettings | None = None
    """How to read a CSV reply, where Headrace cannot detect that."""
    empty_status: int | None = Field(None, ge=400, le=499)
    """The HTTP status, such as 404, with which the API says that a range or a page has no records."""
    records_path: str = Field("", json_schema_extra=_RECORDS)
    """The JSONPath of the list of records. Use `$` if the whole reply is one record."""
    timestamp_path: str = Field("", json_schema_extra=_FIELDS | {"first": True})
    """The JSONPath or the field of the timestamp, or `none`. By default Headrace finds the field by its name, if the
    endpoint has `[from]` or has no `columns`."""
    timestamp_format: Annotated[str, AfterValidator(_format_or_custom)] = "Iso8601"
    """`Iso8601`, `UnixSeconds`, `UnixMilliseconds`, `Custom`, or any other [format](../concepts/timestamps.md). The
    default also reads Unix time and `/Date(…)/`."""
    custom_timestamp_format: Format | None = None
    """The strftime format for the `timestampFormat` `Custom`, such as "%d.%m.%Y %H:%M"."""
    time_zone: Zone | None = Field(None, json_schema_extra={"first": False})
    """Overrides the source's `timeZone` for this endpoint."""
    locale: Locale | None = None
    """Overrides the source's `locale` for this endpoint."""
    columns: list[Column] = []  # noqa: RUF012
    """The values to send. By default every field of the records is sent."""
    data_point_columns: Names = Field([], json_schema_extra=_FIELDS)
    """The columns or fields that say what a record is about, such as a meter's id. Their values go into the path,
    before the column's name."""
    range_format: Annotated[Format, AfterValidator(_spellable)] | None = None
    """The format of `[from]` and `[to]`. By default it is Unix time if the reply uses Unix time, and otherwise ISO 8601
    in UTC. A strftime format without an offset is in `timeZone`."""
    max_range: Period | None = None
    """The longest time range of one request, in seconds. By default Headrace learns it from the API's refusals."""
    look_ahead: Duration = 300
    """How many seconds into the future `[to]` reaches. Raise it for forecasts."""
    realtime: Annotated[Literal["poll", "none"], SQUEEZED] = "poll"
    """With `none`, the endpoint is not polled, and is read only on demand."""
    poll_interval: Period | None = None
    """Overrides the source's `pollPeriod` for this endpoint."""
    sse: Sse | None = None
    """Takes new records from Server-Sent Events, instead of polling."""
    pagination: Pagination | None = None
    """How to read a reply that comes in pages."""
    device_id: OptionalName = Field(None, alias="deviceID")
    """Overrides the source's `deviceID` for this endpoint."""
    device_column: OptionalName = Field(None, json_schema_extra=_FIELDS)
    """The column or field that names each record's device. `bindingPath` must then contain {device}."""


class Endpoint(IntervalSettings, TagChoice, ModelChoice, _Endpoint):
    @property
    def series_columns(self) -> list[str]:
        return [*filter(None, [self.device_column]), *self.data_point_columns]

    @property
    def origin(self) -> str:
        """Tells it from the source's other endpoints."""
        return fill(self.binding_path, device=self.device_id or DEVICE)

    @property
    def has_devices(self) -> bool:
        return bool(self.device_column) or self.has_device_in_tag

    @property
    def by_tag(self) -> bool:
        """Each field, or each record, is one tag's, and it is the tags that are renamed and scaled."""
        return bool((self.data_point_columns or not self.columns) and (self.model or self.tags or self.tag_pattern))

    @property
    def placeholders(self) -> set[str]:
        return names_in([self.path, self.query, self.headers, self.body])

    @property
    def has_range(self) -> bool:
        return not self.placeholders.isdisjoint(("from", "to"))

    @property
    def is_on_demand(self) -> bool:
        return self.realtime == "none" or "[" in self.binding_path

    @property
    def denies_timestamp(self) -> bool:
        return self.timestamp_path.strip().casefold() == "none"

    @property
    def reply_time_format(self) -> str | None:
        text = self.custom_timestamp_format or self.timestamp_format
        return None if TimestampFormat(text).iso else text

    def templates(self) -> dict[str | None, Template]:
        """Of an endpoint that is read on demand: by column, and under None the one that gives whole rows."""
        ends = {column.name: column.name for column in self.columns} or {ANY_FIELD: f"[{ANY_FIELD}]"}
        paths: dict[str | None, str] = {name: f"{self.binding_path}/{end}" for name, end in ends.items()}
        paths[None] = self.binding_path
        return {name: Template(path, is_whole=True) for name, path in paths.items()}

    def path_patterns(self) -> list[PathPattern]:
        start = with_wildcards(self.binding_path, r"\[[^\]]*\]|\{\w+\}", Wildcard.NAME)
        if self.model or self.by_tag:
            return [PathPattern.of(*start, "/", Wildcard.TEXT)]
        whose: list[str | Wildcard] = [Wildcard.NAME, "."] if self.data_point_columns else []
        names = [column.name for column in self.columns if column.name not in self.series_columns]
        points = [PathPattern.of(*start, "/", *whose, name) for name in names]
        rows = [PathPattern.of(*start)] if self.is_on_demand else []
        return (points or [PathPattern.of(*start, "/", *whose, Wildcard.NAME)]) + rows

    @model_validator(mode="after")
    def _has_sound_names(self) -> Self:
        own = {f"params.{name.casefold()}" for name in Template(self.binding_path).placeholders}
        if lacking := sorted(name for name in self.placeholders - own if name.startswith("params.")):
            raise ValueError(f"[{lacking[0]}] has no value. Add the segment [{lacking[0][7:]}] to bindingPath.")
        names = [column.name for column in self.columns]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'two columns are named "{twice[0]}". Rename one.')
        if names and (unknown := [name for name in self.data_point_columns if name not in names]):
            raise ValueError(f'dataPointColumns names "{unknown[0]}", which is not among the columns. Add it there.')
        if names and self.device_column and self.device_column not in names:
            raise ValueError(f'deviceColumn names "{self.device_column}", which is not among the columns. Add it.')
        if names and set(names) == set(self.series_columns):
            raise ValueError("every column is in dataPointColumns, so none is left to send. Add one.")
        return self

    @model_validator(mode="after")
    def _knows_its_parts(self) -> Self:
        refuse_unknown(self.binding_path, ["device"], "bindingPath")
        refuse_unknown(self.device_id, ["device"] * self.has_devices, "deviceID")
        for setting, template in ("bindingPath", self.binding_path), ("deviceID", self.device_id):
            refuse_merged_devices(setting, template, self.has_devices)
        self.refuse_idle(bool(self.data_point_columns or not self.columns), self.device_column)
        for path in self.path, self.sse.path if self.sse else "":
            refuse_strays(path, in_path=True)
        refuse_strays([self.query, self.headers, self.body])
        scales = any(column.scale or column.offset for column in self.columns)
        models = self.model or self.by_tag or self.align_to or self.has_devices or DEVICE in self.binding_path.lower()
        if self.is_on_demand and (scales or models):
            raise ValueError("an endpoint that is read on demand has no model, scale, device or alignTo. Remove that.")
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_custom, sse = self.timestamp_format == "Custom", self.sse
        stream = names_in(sse.path) if sse and sse.path else self.placeholders if sse else set()
        mistakes = {
            'timestampFormat "Custom" needs customTimestampFormat, such as "%d.%m.%Y %H:%M".': (
                is_custom and not self.custom_timestamp_format
            ),
            'customTimestampFormat applies only with timestampFormat "Custom". Remove one of them.': (
                self.custom_timestamp_format and not is_custom and "timestamp_format" in self.model_fields_set
            ),
            'a body is sent only with the method "POST". Set that, or remove the body.': (
                self.body is not None and self.method == "get"
            ),
            "pagination.inBody needs a body that is a JSON object. Add one.": (
                self.pagination and self.pagination.in_body and not isinstance(self.body, dict)
            ),
            "[from] and [to] need timestamps. Set timestampPath.": self.has_range and self.denies_timestamp,
            "[to] needs [from], or older records would be read without end. Add it, or remove [to].": (
                self.has_range and "from" not in self.placeholders
            ),
            "an endpoint that is read on demand has no use for sse or dataPointColumns. Remove them.": (
                self.is_on_demand and (sse or self.data_point_columns)
            ),
            "a stream has no [from], [to] or [params.NAME]. Give it its own address in sse.path.": any(
                not name.startswith("vars.") for name in stream
            ),
        }
        if mistake := next((text for text, is_made in mistakes.items() if is_made), None):
            raise ValueError(mistake)
        return self


class Subscription(Settings):
    poll_interval: Period | None = None
    """Another name for `pollPeriod`."""


class HttpSettings(TlsSettings, SourceSettings):
    connector: ClassVar[str] = "headrace.sources.http.connector:HttpConnector"
    extra: ClassVar[str] = "http"
    alias_begins_paths: ClassVar[bool] = False
    without_effect: ClassVar[tuple[str, ...]] = ("chunkLimit",)

    base_url: Url | None = None
    """The first part of every endpoint's address. By default `communicationAddress`."""
    auth: Auth = Auth.model_construct()
    """How to sign in."""
    default_headers: dict[str, str] = Field({}, repr=False)
    """Headers that are sent with every request."""
    variables: dict[str, str] = Field({}, repr=False)
    """Constants that you can use as `{vars.NAME}`."""
    timeout_seconds: Period = 30
    """How many seconds one request may take. If you set it, `commandTimeout` becomes at least twice as long."""
    ignore_ssl_errors: bool = False
    """Accepts any certificate, as `"tlsVerify": "none"` does. `caFile` is safer."""
    requests_per_second: float = Field(10, gt=0)
    """The most requests in a second, on average. Five times as many may go in one burst. A higher rate loads history
    sooner, but may exceed the API's quota."""
    poll_period: Period = 60
    """Seconds between two polls of each endpoint. A longer period means fewer requests, but later values."""
    subscription: Subscription = Subscription.model_construct()
    """The place where Timebase Connect has the poll period."""
    back_fill_depth: Period | None = None
    """How many seconds of history a routine full scan reads again. By default it is 7 days for an endpoint with
    `[from]` or `sse`, and otherwise the whole reply. A greater depth finds older changes, but needs more requests."""
    time_zone: Zone | None = None
    """The time zone of timestamps that have no offset. Without it, Headrace reads them as UTC, and stops an endpoint
    whose times contradict that."""
    locale: Locale | None = None
    """The language of month names in timestamps."""
    endpoints: list[Endpoint] = Field(min_length=1, max_length=1000)
    """The requests to make."""

    def path_patterns(self, alias: str) -> list[PathPattern]:
        return [pattern for endpoint in self.endpoints for pattern in endpoint.path_patterns()]

    def zone(self) -> str:
        return self.time_zone or "UTC"

    @property
    def filling(self) -> Filling:
        return {f"vars.{name.casefold()}": value for name, value in self.variables.items()}

    @model_validator(mode="after")
    def _has_its_variables(self) -> Self:
        refuse_strays([self.base_url, self.default_headers])
        general = names_in([self.base_url, self.default_headers, self.auth.model_dump()])
        if misplaced := sorted(name for name in general if not name.startswith("vars.")):
            raise ValueError(f"[{misplaced[0]}] has a value only in an endpoint. Move it there.")
        for endpoint in self.endpoints:
            general |= endpoint.placeholders | names_in(endpoint.sse and endpoint.sse.path)
        if lacking := sorted(name for name in general - self.filling.keys() if name.startswith("vars.")):
            hint = did_you_mean(lacking[0][5:], self.variables) or "Add it."
            raise ValueError(f"{{{lacking[0]}}} is not among the variables. {hint}")
        return self

    @model_validator(mode="after")
    def _has_distinct_paths(self) -> Self:
        seen: set[str] = set()
        for endpoint in self.endpoints:
            if endpoint.origin in seen:
                raise ValueError(f'two endpoints have the bindingPath "{endpoint.origin}". Rename one.')
            seen.add(endpoint.origin)
        refuse_overlaps(own for each in self.endpoints if each.is_on_demand for own in each.templates().values())
        return self

    @model_validator(mode="after")
    def _with_other_names(self) -> Self:
        """Settles the settings that stand for others."""
        given, settled = self.model_fields_set, dict[str, object]()
        if interval := self.subscription.poll_interval:
            if "poll_period" in given and self.poll_period != interval:
                raise ValueError("pollPeriod and subscription.pollInterval disagree. Remove one.")
            settled["poll_period"] = interval
        if self.ignore_ssl_errors:
            if self.ca_file:
                raise ValueError("ignoreSslErrors is on, so caFile would be ignored. Remove one of them.")
            settled["tls_verify"] = "none"
        if "timeout_seconds" in given:  # a call may fetch a token first
            settled["command_timeout"] = max(self.command_timeout, 2 * self.timeout_seconds)
        else:
            settled["timeout_seconds"] = min(self.timeout_seconds, self.command_timeout)
        return self.model_copy(update=settled)
