"""What is wrong with an endpoint although reading goes on."""

from headrace.connector.contract import Note
from headrace.errors import Fault


class Troubles:
    """One for each topic, so that they stay few. `shown` may be read from any thread."""

    def __init__(self) -> None:
        self._by_topic: dict[str, Note | Fault] = {}

    @property
    def shown(self) -> list[Note | Fault]:
        return list(self._by_topic.copy().values())

    def show(self, topic: str, trouble: Note | Fault) -> None:
        self._by_topic[topic] = trouble

    def clear(self, topic: str) -> None:
        self._by_topic.pop(topic, None)
