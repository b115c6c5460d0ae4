"""A task, its stages and exits, and the table of runs that guesses or a log give."""
