"""utils/int2sym.pl"""

from typing import Annotated

from voxstage.kaldi import filters


def int2sym(
    table: Annotated[str, "lines of a symbol and its number"], source: filters.Input = "-", *, f: filters.Fields = ""
) -> None:
    """Print the lines with numbers replaced by their symbols."""
    symbols = {str(number): symbol for symbol, number in filters.read_symbols(table).items()}
    filters.map_fields(source, f, symbols, table)
