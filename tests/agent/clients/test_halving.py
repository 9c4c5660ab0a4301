import pytest

from headrace.clients.halving import halving, in_lots
from headrace.errors import Fault, Unreachable


def is_refusal(fault):
    return not isinstance(fault, Unreachable)


@pytest.mark.parametrize("bad", [set(), {0}, {3, 4, 22}, set(range(23))])
def test_each_key_is_answered_or_refused_exactly_once(bad):
    def ask(keys):
        if bad.intersection(keys):
            raise Fault("refused")
        return list(keys)

    attempts = list(halving(in_lots(range(23), 10), ask, is_refusal))
    assert sorted(key for each in attempts for key in each.answer or ()) == sorted(set(range(23)) - bad)
    assert sorted(each.keys[0] for each in attempts if each.own_fault) == sorted(bad)
    assert len(attempts) < 2 * 23


def test_a_fault_of_the_server_is_raised_at_once():
    asked = []

    def ask(keys):
        asked.append(keys)
        raise Unreachable("down")

    with pytest.raises(Unreachable):
        list(halving(["ab", "cd"], ask, is_refusal))
    assert asked == ["ab"]
