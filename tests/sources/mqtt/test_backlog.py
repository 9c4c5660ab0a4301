from headrace.base.clock import wall_clock
from headrace.base.sqlite import open_store
from headrace.sources.mqtt.backlog import Backlog, Outages
from headrace.sources.mqtt.client import Message
from headrace.sources.mqtt.settings import MqttSettings
from headrace.sources.mqtt.state import FORMAT, MqttState


def test_a_queue_that_outlasts_the_time_out_is_followed_to_its_end():
    backlog, early = Backlog(-10, may_exist=True), [Message("t", b"1", wall_clock())]
    for waiting in 1000, 1000:
        backlog.note(300, 0, lambda waiting=waiting: waiting)
        assert backlog.was_cut_short
        assert backlog.may_hold([Message("t", b"1", wall_clock() + 10**6)])
    backlog.note(300, 0, lambda: 40)
    assert backlog.may_hold(early)
    assert not backlog.may_hold([Message("t", b"1", wall_clock() + 10**6)])


def test_any_outage_may_be_a_gap_where_publishers_use_qos_0_or_the_session_is_lost():
    settings, state = MqttSettings.model_validate({"topics": "#"}), MqttState(open_store(None, FORMAT))
    said = []
    for qos, has_lost_session in (1, False), (0, False), (1, True):
        Outages(settings, state).note([Message("t", b"1", wall_clock(), qos)], waited=False, may_last=False)
        (outages := Outages(settings, state)).ended(has_lost_session)
        said.append([note.text.partition("may be missing: ")[2][:30] for note in outages.notes()][-1:])
    assert said == [[], ["some are published with QoS 0,"], ["the broker did not keep the se"]]
