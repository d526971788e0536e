"""DuckDB, set up so that it never takes a user's text for SQL.

Columns inside it are called ``c0``, ``c1``, .... Paths reach it absolute and escaped, as it would
take one for a glob, a URL or a Hive partition.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import duckdb
    from duckdb import DuckDBPyConnection as Connection
else:  # A fit to a plain table never needs it.
    import lazy_loader

    duckdb, Connection = lazy_loader.load("duckdb"), Any

__all__ = ["Connection", "connect", "duckdb", "identifier", "literal", "matches", "trimmed"]


def connect() -> Connection:
    """Open an in-memory database that fetches no extension and prints nothing."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal(text: str) -> str:
    """Quote one of our own constants, or a scratch file's path, for SQL."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    """Quote a column's name for SQL. Only Parquet's writer needs the user's own."""
    return '"' + name.replace('"', '""').replace("\0", "") + '"'


def matches(expression: str, pattern: str) -> str:
    """SQL that tests the whole of ``expression`` against a regular expression."""
    return f"regexp_full_match({expression}, {literal(pattern)})"


def trimmed(expression: str) -> str:
    """SQL for text without the white space around it."""
    # The byte comparisons spare nearly every cell the much slower regular expression.
    return (
        f"CASE WHEN {expression} >= '!' AND {expression} < '~' AND NOT suffix({expression}, ' ')"
        f" AND NOT suffix({expression}, chr(9)) AND NOT suffix({expression}, chr(160))"
        rf" THEN {expression} ELSE regexp_replace({expression}, '^[\s\pZ]+|[\s\pZ]+$', '', 'g') END"
    )
