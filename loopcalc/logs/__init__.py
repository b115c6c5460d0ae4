"""Files become calls, and calls become runs. All the SQL is here, with what a log shows: observe, audit, backtest.

``sources`` opens the files and ``mapping`` says which column is what. An odd file is first rewritten by
``normalize``. ``loading`` then puts every file into DuckDB the same way: ``scans`` extracts the fields, ``fields``
types and checks them, and ``rows`` shapes them. ``reading`` takes the steps from there to the ``Log``:

- ``duplicates``, ``copies``, ``restated`` and ``overlaps`` give each call once;
- ``traces``, ``usage``, ``runs``, ``run_ids``, ``numbering`` and ``calls`` put it in its run and attempt;
- ``pricing`` gives its cost, and ``tally`` the totals;
- ``sums``, ``waits``, ``attempts``, ``verdicts`` and ``endings`` hand each task's runs to the forecast.
"""
