"""Timings beside their baselines. Run them with ``make bench``; nothing here is a test."""
