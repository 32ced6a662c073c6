"""utils/perturb_data_dir_speed.sh"""

from typing import Annotated

from voxstage.corpus.copies import at_speed
from voxstage.corpus.editing import Tables
from voxstage.pipeline.data_dirs import Target, WithAudio, write_copy


def perturb_data_dir_speed(
    factor: Annotated[float, "from 0.5 to 2; 0.9 is slower"], source: WithAudio, target: Target
) -> None:
    """Copy a data directory at another speed and pitch, with sp<factor>- before all ids. No audio is stored."""
    copy = at_speed(Tables.read_all(source), factor)
    write_copy(copy, target, source)
