"""Code that runs inside a stack. Of this package it imports nothing else but `project`."""
