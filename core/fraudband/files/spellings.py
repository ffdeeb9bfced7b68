"""Local spellings in text files, settled for a whole column or refused as unclear."""

from fraudband.errors import FraudbandError
from fraudband.files.database import Database, literal
from fraudband.records.tables import BLANKS

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_ORNAMENTS = r"[\s\x{a0}\x{202f}'’$€£¥]"  # noqa: RUF001


class TextColumn:
    """A VARCHAR column of a table. Each method gives SQL for it in the standard spelling."""

    def __init__(self, database: Database, table: str, column: str, name: str) -> None:
        self._database, self._table, self._sql, self._name = database, table, column, name

    def numbers(self, semicolons: bool) -> str:
        plain = self._sql
        if self._all(f"try_cast({plain} AS DOUBLE) IS NOT NULL") and not semicolons:
            return plain
        bare = f"replace(regexp_replace({plain}, {literal(_ORNAMENTS)}, '', 'g'), chr(8722), '-')"
        bare = rf"regexp_replace({bare}, '^\((.*)\)$', '-\1')"
        with_point, with_comma = (
            rf"(?i)[+-]?([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d*)([{mark}]\d*)?(e[+-]?\d+)?"
            for group, mark in (",.", ".,")
        )
        point = self._all(f"regexp_full_match({bare}, '{with_point}')")
        comma = self._all(f"regexp_full_match({bare}, '{with_comma}')")
        if point and comma and not self._all(f"NOT regexp_matches({bare}, '[.,]')"):
            raise FraudbandError(
                f"in {self._name!r}, numbers such as 1,234 or 1.234 could have decimals or "
                "thousands; export them without a thousands separator, with a decimal point"
            )
        if point or comma:
            digits = f"replace({bare}, ',', '')" if point else f"translate({bare}, ',.', '.')"
            return f"CASE WHEN {self._filled} THEN {digits} END"
        # Mend what can be, so that the row that is reported is one that cannot.
        fits = f"regexp_full_match({bare}, '{with_comma}')"
        return f"if({fits}, translate({bare}, ',.', '.'), {plain})" if semicolons else plain

    def times(self, semicolons: bool) -> str:
        compact = f"try_strptime(trim({self._sql}), ['%Y%m%d', '%Y%m%d%H%M%S'])"
        digits = rf"regexp_full_match({self._sql}, ' *20\d{{6}}(\d{{6}})? *')"
        if self._all(f"{digits} AND {compact} IS NOT NULL"):
            return compact
        if self._all(
            rf"regexp_matches({self._sql}, '^\s*\d{{4}}[-/]\d\d[-/]\d\d($|.\d\d:[^M]*$)')"
        ):
            return self._sql
        if self._all(rf"regexp_full_match({self._sql}, '(?i)[-+\d.,e ]+') AND NOT {self._dated}"):
            return self._unless_spreadsheet_days(self.numbers(semicolons))
        text = rf"regexp_replace(trim({self._sql}), '^(\w+)[-/. ](\w+)[-/., ]+(\d+),?', '\1/\2/\3')"
        short = self._all(rf"regexp_matches({text}, '^\w\w?/\w+/\d\d\b')")
        year = "%y" if short else "%Y"
        orders = [f"%d/%m/{year}", f"%m/%d/{year}", f"%d/%b/{year}", "%b/%d/%Y", "%Y/%m/%d"]
        if self._all(rf"regexp_matches({self._sql}, '^\s*\d+\.\d+\.')"):
            orders.remove(f"%m/%d/{year}")  # dots are only written day first
        readings = [
            f"try_strptime({text}, {[order + clock for clock in _CLOCKS]})"
            for order in (orders[:-1] if short else orders)
        ]
        fitting = [sql for sql in readings if self._all(f"year({sql}) > 1700")]
        if len(fitting) > 1 and not self._all(f"{fitting[0]} = {fitting[1]}"):
            raise FraudbandError(
                f"in {self._name!r}, dates such as 03/04/2024 could have day or month first; "
                "export them as 2024-04-03"
            )
        return fitting[0] if fitting else self._sql

    def names(self) -> str:
        """Cards, ids and entities, which a spreadsheet may have taken for numbers."""
        if not self._all(rf"NOT regexp_full_match({self._sql}, ' *\d([.,]\d+)?[eE]\+\d+ *')"):
            raise FraudbandError(
                f"{self._name!r} holds numbers rounded like 4.11111E+15, which have lost digits; "
                "export it again as text, without saving it from a spreadsheet"
            )
        if self._all(rf"regexp_full_match({self._sql}, '\d+\.0')"):
            return rf"regexp_replace({self._sql}, '\.0$', '')"
        return self._sql

    def ids(self) -> str:
        text = self.names()
        whole = f"try_cast({text} AS BIGINT)"
        return whole if self._all(f"{whole}::VARCHAR = trim({text})") else text

    def _unless_spreadsheet_days(self, sql: str) -> str:
        """Days since 1900, with the time as a fraction, would pass for seconds from some start."""
        number = f"try_cast({sql} AS DOUBLE)"
        if self._all(f"{number} BETWEEN 36526 AND 55153") and not self._all(f"{number} % 1 = 0"):
            raise FraudbandError(
                f"{self._name!r} holds numbers like 45312.6, a spreadsheet's count of days; "
                "format it as a date and time, and export it again"
            )
        return sql

    @property
    def _filled(self) -> str:
        return f"lower(trim({self._sql})) NOT IN ({', '.join(map(literal, BLANKS))})"

    @property
    def _dated(self) -> str:
        return rf"regexp_matches({self._sql}, '^\s*\d+[-.]\d+[-.]\d+')"

    def _all(self, condition: str) -> bool:
        failing = f"CASE WHEN {condition} THEN false ELSE {self._filled} END"
        query = f"SELECT 1 FROM {self._table} WHERE {failing} LIMIT 1"
        return not self._database.execute(query).fetchall()
