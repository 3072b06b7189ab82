"""Why a case changed: profiling both sides, finding the causes, and putting them in words.

All the words are in explanation_text.py.
"""
