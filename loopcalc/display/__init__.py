"""A result as text, tables and pictures, for the terminal and for HTML."""
