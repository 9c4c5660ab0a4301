"""CESMII's own client against a running agent."""

import i3x
import pytest

from tests.support.plant_tables import ago, insert
from tests.support.served import ALWAYS, EMPTY, HOUR, KW, LIVE, ORDERS, PATIENCE, SPARE, TOKEN
from tests.support.waiting import wait_until


@pytest.fixture
def client(served):
    with i3x.Client(served.url, token=TOKEN, timeout=PATIENCE) as client:
        yield client


def history(client, path):
    return client.get_history(path, ALWAYS["startTime"], ALWAYS["endTime"]).values


def test_it_browses_from_the_root_to_tags_with_their_units(client):
    def children(parent):
        found = client.get_related_objects([parent], "HasChildren", include_metadata=True)
        return {each.object.element_id: each.object for each in found}

    (source,) = client.get_objects(root=True)
    table = children(source.element_id)["/plant/m"]
    tags = children(table.element_id)
    assert [(each.display_name, each.type_element_id) for each in (source, table)] == [
        ("plant", "Folder"),
        ("m", "Folder"),
    ]
    assert {name: tag.type_element_id for name, tag in tags.items()} == {KW: "Tag", f"{KW}.max": "Tag", SPARE: "Tag"}
    assert (tags[KW].metadata.description, tags[KW].metadata.system) == ("Active power", {"unit": "kW"})


def test_it_reads_current_values_with_every_digit(client):
    values = client.get_values([KW, f"{KW}.max", SPARE, EMPTY])
    assert [(each.value, each.quality) for each in values.values()] == [
        (9007199254740993, "Good"),
        (4, "Good"),
        (None, "Bad"),
        (None, "GoodNoData"),
    ]
    assert values[KW].timestamp == "2025-03-01T12:00:00.25Z"
    with pytest.raises(i3x.errors.NotFoundError):
        client.get_value(KW.upper())


def test_it_syncs(client, served):
    subscription = client.create_subscription()
    client.register_items(subscription, [LIVE])
    value = served.write()

    def last_batch():
        batches = client.sync_subscription(subscription)
        return batches and batches[-1].updates[-1].value == value and batches[-1]

    assert client.sync_subscription(subscription, wait_until(last_batch, PATIENCE).sequence_number) == []


def test_history_of_the_repeated_hour_is_what_it_was_streamed(client, served):
    heard = []
    client.on_value_change = lambda _, change: heard.append((change.timestamp, change.value, change.quality))
    client.subscribe([HOUR])
    wait_until(lambda: heard, PATIENCE)
    clock = ["01:40", "02:10", "02:40", "02:10", "02:40"]
    insert(served.database, [(f"2025-10-26 {time}:00", n) for n, time in enumerate(clock, 1)], "hour")
    wait_until(lambda: len(heard) == 6, PATIENCE)
    instants = ["25T23:40", "26T00:10", "26T00:40", "26T01:10", "26T01:40"]
    skipped_time = ("2025-03-30T01:30:00Z", 0, "Uncertain")
    assert heard == [skipped_time, *((f"2025-10-{at}:00Z", n, "Good") for n, at in enumerate(instants, 1))]
    assert [(each.timestamp, each.value, each.quality) for each in history(client, HOUR)] == heard


def test_history_without_a_range_is_the_default_lookback(client, served):
    insert(served.database, [(ago(minutes=11), -11), (ago(minutes=2), -2)], "live")
    served.write()
    values = [each.value for each in client.get_history(LIVE).values]
    assert -2 in values
    assert -11 not in values


def test_it_finds_a_template_and_reads_it_filled_in(client):
    (template,) = client.get_objects("Template", include_metadata=True)
    assert (template.element_id, template.metadata.system["placeholders"]) == (ORDERS, {"CustomerId": "int"})
    path = ORDERS.replace("[CustomerId]", "42")
    assert client.get_object(path).type_element_id == "Lookup"
    assert [row["id"] for row in client.get_value(path).value] == [1, 3]
    assert [each.timestamp for each in history(client, path)] == ["2025-03-01T08:00:00Z", "2025-03-02T08:00:00Z"]
    with pytest.raises(i3x.errors.I3XError, match="whole number"):
        client.get_value("plant/WorkOrders/42 OR 1=1")
