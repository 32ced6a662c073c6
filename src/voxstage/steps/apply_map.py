"""utils/apply_map.pl"""

from typing import Annotated

from voxstage.kaldi import filters


def apply_map(
    table: Annotated[str, "lines of a word, and the words to put in its place"],
    source: filters.Input = "-",
    *,
    f: filters.Fields = "",
    permissive: Annotated[bool, "leave a word that is not in the table as it is"] = False,
) -> None:
    """Print the lines with words replaced."""
    replacements = {filters.as_key(line.fields[0]): " ".join(line.fields[1:]) for line in filters.read(table)}
    filters.map_fields(source, f, replacements, table, (lambda word: word) if permissive else None)
