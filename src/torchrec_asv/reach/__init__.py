"""Which cases run a change's edits, and which of them tell the most. Traces show that."""
