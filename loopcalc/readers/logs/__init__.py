"""Logs and traces, in every format, as one table of calls.

``sources`` opens the files and ``mapping`` says which column is what. ``loading`` puts their rows into
DuckDB, by way of ``scans`` or, if a file needs mending, ``records``, ``picking`` and ``staging``;
``fields`` types and checks them and ``rows`` shapes them. ``duplicates``, ``traces``, ``calls`` and
``attempts`` then each take one step towards the ``Log``.
"""
