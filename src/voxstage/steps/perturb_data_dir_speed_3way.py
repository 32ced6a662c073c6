"""utils/data/perturb_data_dir_speed_3way.sh"""

from typing import Annotated

from voxstage.corpus.copies import FEATURES, at_speed, without
from voxstage.corpus.editing import Tables, combine
from voxstage.pipeline.data_dirs import Target, WithAudio, write_copy


def perturb_data_dir_speed_3way(
    source: WithAudio,
    target: Target,
    *,
    always_include_prefix: Annotated[bool, "put sp1.0- before the ids of the originals"] = False,
) -> None:
    """Join a data directory with its copies at the speeds 0.9 and 1.1. No audio is stored."""
    tables = Tables.read_all(source)
    originals = at_speed(tables, 1.0) if always_include_prefix else without(tables, FEATURES)
    whole, _ = combine([originals, at_speed(tables, 0.9), at_speed(tables, 1.1)])
    write_copy(whole, target, source)
