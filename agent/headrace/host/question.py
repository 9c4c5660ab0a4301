"""Something that another thread wants the host's thread to find out."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from headrace.errors import Altered, Fault
from headrace.host.connector_handle import ConnectorHandle
from headrace.host.session import Session
from headrace.ledger.source import Step, Steps


@dataclass
class Question:
    of_connector: Callable[[ConnectorHandle], Steps[Any]] | None = None
    of_session: Callable[[Session], Steps[Any]] | None = None
    of_ledger: Callable[[Session], Any] | None = None
    """Answered at once, and without the source."""
    sends: bool = False
    relists: bool = False
    """The tables are listed anew first."""
    before_answer: Callable[[], object] | None = None
    """Called on the host's thread."""
    answer: Future[Any] = field(default_factory=Future)

    def steps(self, handle: ConnectorHandle, session: Session | None) -> Steps[None]:
        # A generator that is closed before it has begun runs no handler, and the asker would wait for ever.
        steps = self._answering(handle, session)
        next(steps)
        return steps

    def _answering(self, handle: ConnectorHandle, session: Session | None) -> Steps[None]:
        try:
            yield Step(None)
            if self.of_connector:
                self.answer.set_result((yield from self.of_connector(handle)))
            elif self.of_session and session:
                result = yield from _of_current_tables(self.of_session, session)
                if self.before_answer:
                    self.before_answer()
                self.answer.set_result(result)
        except GeneratorExit:
            self.answer.set_exception(Fault("The connection was lost before the answer was complete", "Try again."))
            raise
        except Exception as error:
            self.answer.set_exception(error)
            raise


def _of_current_tables(ask: Callable[[Session], Steps[Any]], session: Session) -> Steps[Any]:
    try:
        return (yield from ask(session))
    except Altered:
        session.relist()
        session.refresh()
    return (yield from ask(session))
