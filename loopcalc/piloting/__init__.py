"""The user's own loop, run under the exits and logged."""
