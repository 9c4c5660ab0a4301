"""Tells from its code whether a test starts a server, a browser or another program, so that nobody need mark it."""

import inspect
from types import CodeType

_SIGNS = {"subprocess", "sync_playwright"}


def is_integration(item):
    """Whether the test, its parameters or its fixtures lead to code under tests/ that uses one of the signs."""
    parameters = list(item.callspec.params.values()) if hasattr(item, "callspec") else []
    # A parameter may name a fixture, which the test then asks for.
    names = [*item.fixturenames, *(each for each in parameters if isinstance(each, str))]
    return starts_programs(item.function, *parameters, *_fixtures(item, names))


def starts_programs(*things):
    waiting, seen = list(things), set()
    while waiting:
        thing = waiting.pop()
        if not (inspect.isfunction(thing) or inspect.isclass(thing)) or thing in seen:
            continue
        seen.add(thing)
        if not thing.__module__.startswith("tests."):
            continue
        if inspect.isclass(thing):
            waiting += [*thing.__bases__, *vars(thing).values()]
            continue
        function = inspect.unwrap(thing)  # as under @contextmanager
        names = _names_in(function.__code__)
        if names & _SIGNS:
            return True
        waiting += [function.__globals__.get(name) for name in names]
    return False


def _fixtures(item, names):
    """The functions of these fixtures, and of those that they need."""
    definitions = item.session._fixturemanager.getfixturedefs
    waiting, seen = list(names), set()
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            for definition in definitions(name, item) or ():
                waiting += definition.argnames
                yield getattr(definition.func, "__func__", definition.func)


def _names_in(code):
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))
