"""The ledger: a small fingerprint of every row that was read, and the one operation on it.

Read a range, compare it with the ledger, send the difference. Polls, rechecks, passes, `verify` and `resend` differ
only in the range and in what they do with the result. It knows no SQL dialect.

Invariants:

1. An entry and the batch that sends it are committed together, or not at all.
2. Rows that share a local time are always compared together, against all the entries of that local time.
3. An identity (path, instant, seq) passes to another row only as a correction, or after it has been retracted.
4. A read never undoes what another read wrote while it was under way.
"""
