"""The `'` that keeps a spreadsheet from running a CSV cell as a formula, and its removal.

Text that looks guarded already is guarded again, so that removal always gives it back.
"""

import re

from lexiscope.store.scan import literal

# In the syntax that Python and DuckDB share. A plain signed number is safe.
_FORMULA = r"['\t-\r \xa0]*[=+\-@\t\r]"
_NUMBER = r"[+-]?[0-9.]+([eE][+-]?[0-9]+)?"
_NEEDS_GUARD = re.compile(rf"(?!{_NUMBER}\Z){_FORMULA}")


def guarded(text: str) -> str:
    return "'" + text if _NEEDS_GUARD.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell, 1) else cell


def unguarded_sql(column: str) -> str:
    """The same, as an expression over a column of text."""
    starts, number = (literal(pattern) for pattern in (f"^'{_FORMULA}", f"'{_NUMBER}"))
    return f"""if(regexp_matches({column}, {starts}) AND NOT regexp_full_match({column}, {number}),
        substr({column}, 2), {column})"""
