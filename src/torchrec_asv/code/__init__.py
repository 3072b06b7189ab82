"""Reading Python source: what a file defines, and what a change edits in it."""
