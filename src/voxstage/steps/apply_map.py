"""utils/apply_map.pl"""

from typing import Annotated

from voxstage.console import say
from voxstage.errors import counted, some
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
    unknown = set()

    def replace(word: str) -> str | None:
        new = replacements.get(filters.as_key(word))
        if new is None and permissive:
            unknown.add(word)
            return word
        return new

    filters.map_fields(source, f, replace, table)
    if unknown:
        say(f"note: {table} lacks {counted(len(unknown), 'word')}: {some(sorted(unknown))}")
