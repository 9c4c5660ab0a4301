"""What one message, and one source, may hold."""

MAX_PAYLOAD_BYTES = 8 * 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 32
MAX_PATH_LENGTH = 1000
MAX_PATHS = 100_000
MAX_HELD_BYTES = 16 * 2**20
MAX_UNPARSED_BYTES = 16 * 2**20


class BadPayload(Exception):
    """Says why, in words that are the same for every payload with that flaw."""


def below(path: str, name: str) -> str:
    if len(path) + len(name) >= MAX_PATH_LENGTH:
        raise BadPayload(f"a path would have over {MAX_PATH_LENGTH:,} characters")
    return f"{path}/{name}"
