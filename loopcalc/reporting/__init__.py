"""The month against its plan, the outlook, the actions, and the report's files."""

from loopcalc.reporting.files import contents, report, save_tables

__all__ = ["contents", "report", "save_tables"]
