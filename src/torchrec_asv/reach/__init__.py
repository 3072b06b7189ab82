"""Which code a case runs, and which code a change edits."""
