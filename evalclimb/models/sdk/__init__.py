"""The Anthropic SDK, in a process of its own.

It takes seconds to import, and more CPU for each call than all the rest of a trial.
Both then fall to another core.
"""
