"""Code that runs inside a stack. It imports nothing else of this package."""
