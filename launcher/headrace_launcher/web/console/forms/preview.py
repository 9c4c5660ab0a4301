"""Test, Preview and the lists to pick from. None of them writes anything."""

import os
import secrets

from headrace.config.documents import key_in
from headrace.errors import Fault
from headrace.findings import as_finding, has_fault
from headrace.site_config.load import Configuration
from headrace_launcher.web.console.forms.config_file import Document, Edit, value_of
from headrace_launcher.web.console.forms.fields import Field
from headrace_launcher.web.console.forms.form import Form, Picker
from headrace_launcher.web.console.forms.probe import ask_source, check_target
from headrace_proto.v1.source_pb2 import SEVERITY_FAULT, CheckRequest, CheckResponse, SuggestRequest

MOST_OPTIONS = 5000
NOT_TESTED = ("name", "description", "enabled", "targets", "deviceid")


def tested_part(entry: Document) -> Document:
    return {key: value for key, value in entry.items() if key.strip().casefold() not in NOT_TESTED}


def has_passed(result: CheckResponse) -> bool:
    return not has_fault([*result.findings, *(finding for table in result.tables for finding in table.findings)])


def as_if_running(form: Form, entry: Document) -> tuple[Configuration, str] | None:
    """The configuration with this entry in it, and the entry's alias. With None, the form shows why not."""
    form.withhold_saved_secrets()
    if form.mistaken:
        return None
    draft, edit = form.draft, Edit(form.file)
    alias = draft.former or (f"new-{secrets.token_hex(4)}" if form.alias_mistake(edit) else form.alias)
    environ = dict(os.environ)
    if draft.section == "sources":
        entry = entry | {key_in(entry, "enabled"): True}
        environ = {name: text for name, text in environ.items() if name.casefold().split("__")[3:] != ["enabled"]}
    edit.put(draft.section, draft.former if draft.former in edit.entries(draft.section) else None, alias, entry, ())
    try:
        configuration = edit.load(environ)
    except Fault as fault:
        form.secrets += edit.secrets
        form.blame(fault, edit, alias)
        return None
    form.secrets += edit.secrets
    configuration.secrets.extend(form.secrets)
    return configuration, alias


def test(form: Form) -> None:
    if not (tried := as_if_running(form, form.entry)):
        return
    try:
        if form.draft.section == "sources":
            form.result = ask_source(*tried, lambda host: host.Check, CheckRequest())
        else:
            form.result = CheckResponse(findings=[check_target(*tried)])
    except Fault as fault:
        form.result = CheckResponse(findings=[as_finding(fault)])
    form.draft.passed = tested_part(form.entry) if has_passed(form.result) else None


def pick(form: Form, field: Field) -> None:
    try:
        options = _options(form, field)
    except Fault as fault:
        form.picker = Picker(field, {}, fault=Fault(form.reworded(fault.reason), form.reworded(fault.remedy)))
        return
    if options is not None:
        form.picker = Picker(field, dict(list(options.items())[:MOST_OPTIONS]), max(0, len(options) - MOST_OPTIONS))


def _options(form: Form, field: Field) -> dict[str, str] | None:
    hints = field.spec.hints
    if field.name == "targets":
        return {name: str(value_of(own, "type", "")) for name, own in Edit(form.file).entries("targets").items()}
    around = [found for key in hints.get("within", ()) if (found := field.nearest(key))]
    within = [next((line for line in each.text.split("\n") if not line.startswith("!")), "") for each in around]
    if within and not within[0]:
        raise Fault(f"This list depends on {around[0].spec.label}", "Fill that in first.")
    if not (tried := as_if_running(form, _to_ask_with(form, field))):
        return None
    request = SuggestRequest(what=hints["suggest"], within="\n".join(within))
    answer = ask_source(*tried, lambda host: host.Suggest, request)
    for finding in answer.findings:
        if finding.severity == SEVERITY_FAULT:
            raise Fault(finding.reason, finding.remedy)
    return {suggestion.value: suggestion.detail for suggestion in answer.suggestions}


def _to_ask_with(form: Form, field: Field) -> Document:
    """Without the mappings and the like, which are unfinished while their settings are being picked."""
    config = form.fields["config"]
    if "askWith" in field.spec.hints:
        return {"type": form.draft.kind, "config": field.spec.hints["askWith"]}
    unfinished = {
        each.key
        for each in config.members
        if each.spec.item and each.spec.item.kind == "group" and not each.spec.required
    }
    settings = {key: value for key, value in form.entry.get(config.key, {}).items() if key not in unfinished}
    return form.entry | {config.key: settings}
