"""Files become calls, and calls become runs. All the SQL is here, with what a log shows: observe, audit, backtest.

``sources`` opens the files and ``mapping`` says which column is what. An odd file is first rewritten by
``normalize``. ``reading`` then puts every file into DuckDB the same way: ``scans`` extracts the fields, ``fields``
types and checks them, and ``rows`` shapes them. ``duplicates``, ``traces``, ``calls`` and ``attempts`` each take
one step from there towards the ``Log``.
"""
