"""utils/sym2int.pl"""

from typing import Annotated

from voxstage.errors import require
from voxstage.kaldi import filters


def sym2int(
    table: Annotated[str, "lines of a symbol and its number"],
    source: filters.Input = "-",
    *,
    f: filters.Fields = "",
    map_oov: Annotated[str, "the number, or the symbol, for words that are not in the table"] = "",
) -> None:
    """Print the lines with symbols replaced by their numbers."""
    numbers = {symbol: str(number) for symbol, number in filters.read_symbols(table).items()}
    fallback = map_oov if map_oov.isdecimal() else numbers.get(filters.as_key(map_oov))
    require(fallback is not None or not map_oov, f"--map-oov {map_oov} is not in {table}")
    filters.map_fields(source, f, numbers, table, (lambda word: fallback) if fallback else None)
