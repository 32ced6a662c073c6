"""utils/filter_scp.pl"""

from typing import Annotated

from voxstage.errors import require
from voxstage.kaldi import filters


def filter_scp(
    id_list: Annotated[str, "a file whose first fields are the ids; - is standard input"],
    source: filters.Input = "-",
    *,
    exclude: Annotated[bool, "print the other lines"] = False,
    f: Annotated[int, "the field that has the id, from 1"] = 1,
) -> None:
    """Print the lines whose id is in the list."""
    require(f > 0, "-f counts fields from 1")
    require(id_list != "-" or source != "-", "the list and the lines cannot both come from standard input")
    ids = {filters.as_key(line.fields[0]) for line in filters.read(id_list)}
    form = f"{f} fields or more"
    lines = filters.read(source)
    filters.write(line.text for line in lines if (filters.as_key(line.check(form, f)[f - 1]) in ids) != exclude)
