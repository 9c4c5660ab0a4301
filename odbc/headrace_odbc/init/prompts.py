"""Questions for a person at a terminal. Without one, a flag or a default answers, or the command stops."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from getpass import getpass
from typing import Protocol

import typer

from headrace.errors import ConfigError

Check = Callable[[str], str]
"""Gives an answer its proper spelling, or raises ValueError with the cause and the remedy."""


class Console(Protocol):
    """The launcher's output, which hides secrets and keeps a database's text from acting as escapes."""

    def show(self, text: str = "", indent: int = 0, colour: str | None = None, bold: bool = False) -> None: ...

    def hide(self, secrets: Iterable[str]) -> None: ...

    def one_line(self, text: str) -> str: ...


class Dialogue:
    def __init__(self, console: Console, interactive: bool) -> None:
        self.console, self.interactive = console, interactive
        self.answers: dict[str, str] = {}
        """By question. Each is offered again when its question is repeated."""

    def ask(self, question: str, flag: str, given: str = "", default: str | None = None, check: Check = str) -> str:
        if given.strip():
            return checked(flag, given, check)
        if not self.interactive:
            if default is None:
                raise ConfigError(question, f"Answer with {flag}.")
            return default
        default = self.answers.get(question, default)
        self.console.show(question, bold=True)
        while True:
            answer = _read(input, f"[{self.console.one_line(default)}] > " if default else "> ").strip()
            try:
                if answer or default is not None:
                    self.answers[question] = check(answer) if answer else default or ""
                    return self.answers[question]
                self.console.show("This needs an answer. Ctrl-C stops, and writes nothing.", 2, "yellow")
            except ValueError as error:
                self.console.show(str(error), 2, "yellow")

    def choose(self, question: str, flag: str, choices: Mapping[str, str], default: str | None = None) -> str:
        """One of the keys of `choices`, whose values explain them."""
        names = list(choices)
        lines = [f"{name}: {about}" if about else name for name, about in choices.items()]
        if not self.interactive:
            return self.ask(question, f"{flag} {' or '.join(_noted(choices))}", default=default)
        numbered = "".join(f"\n{number}. {line}" for number, line in enumerate(lines, 1))
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        return self.ask(question + numbered, flag, default=default, check=one_of(names, by_number))

    def ask_secret(self, question: str) -> str:
        self.console.show(question, bold=True)
        return _read(getpass, "> ")


def _noted(choices: Mapping[str, str]) -> list[str]:
    return [f"{name} ({about})" if about else name for name, about in choices.items()]


def _read(reader: Callable[[str], str], prompt: str) -> str:
    try:
        return reader(prompt)
    except EOFError:
        raise typer.Abort from None


def checked(flag: str, given: str, check: Check) -> str:
    try:
        return check(given.strip()) if given.strip() else ""
    except ValueError as error:
        raise ConfigError(f"{flag}: {error}") from None


def taken_by(read: Callable[[str], object]) -> Check:
    def check(text: str) -> str:
        read(text)
        return text

    return check


def one_of(names: Sequence[str], synonyms: Mapping[str, str]) -> Check:
    """Takes a name, a synonym, or the start of just one name, in any letter case."""

    def check(typed: str) -> str:
        folded = typed.casefold()
        exact = [name for name in names if folded == name.casefold() or synonyms.get(folded) == name]
        found = exact or [name for name in names if name.casefold().startswith(folded)]
        if len(found) != 1:
            raise ValueError(f'"{typed}" is not a choice. Give one of {", ".join(names)}.')
        return found[0]

    return check


def listed(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
