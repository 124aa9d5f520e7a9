"""Usage as CSV that a spreadsheet takes for text and numbers, whatever users are called."""

import csv
import io
import unicodedata
from collections.abc import Iterable
from datetime import datetime

from jupyter_gpushare.model.status.records import UsageRow
from jupyter_gpushare.model.values.text import printable

_FORMULA_MARKS = ("=", "+", "-", "@")


def as_record(row: UsageRow) -> dict[str, str | float]:
    return {
        "user": row.user,
        "start": datetime.fromtimestamp(row.start).astimezone().isoformat(timespec="seconds"),
        "gpu_seconds": round(row.gpu_seconds, 3),
        # Python would write anything smaller with an exponent.
        "memory_gib_hours": round(row.memory_gib_hours, 4),
        "waited_seconds": round(row.waited_seconds, 3),
        "yielded_seconds": round(row.yielded_seconds, 3),
    }


def as_csv(rows: Iterable[UsageRow]) -> str:
    output = io.StringIO()
    # Quoted and first, a name stays one field even where the spreadsheet splits at semicolons.
    writer = csv.DictWriter(
        output, list(as_record(UsageRow("", 0, 0, 0, 0, 0))), quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writeheader()
    writer.writerows(as_record(row) | {"user": _inert(row.user)} for row in rows)
    return output.getvalue()


def _inert(name: str) -> str:
    text = printable(name)
    # Some spreadsheets skip spaces first, and some take the full-width marks too.
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(_FORMULA_MARKS) else text
