"""Tasks, exits, the table of runs, judges and prices: no files and no pictures."""
