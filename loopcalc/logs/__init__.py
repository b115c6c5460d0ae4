"""Files become calls, and calls become runs. All the SQL is here, with what a log shows: observe, audit, backtest.

``sources`` opens the files and ``mapping`` says which column is what. An odd file is first rewritten by
``normalize``. ``loading`` then puts every file into DuckDB the same way: ``scans`` extracts the fields, ``fields``
types and checks them, and ``rows`` shapes them. ``reading`` takes the steps from there to the ``Log``: ``duplicates``,
``overlaps``, ``traces``, ``usage``, ``runs``, ``numbering`` and ``calls`` give each call once and in its attempt;
``pricing`` gives its cost and ``tally`` the totals; and ``sums``, ``attempts`` and ``verdicts`` hand each task's runs
to the forecast.
"""
