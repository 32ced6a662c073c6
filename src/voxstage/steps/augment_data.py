"""steps/augment_data.sh"""

from pathlib import Path
from typing import Annotated, Literal

from voxstage.corpus.datadir import TABLE_NAMES, Corpus, read_data_dir
from voxstage.errors import require
from voxstage.pipeline.data_dirs import prepare_tables
from voxstage.pipeline.origin import BAD_LIST, Origin, read_bad_list
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.sources import STORED, Source, are_from_audio, estimate_hours, stored_sources
from voxstage.training.augmentation import LITTLE_HOURS, speed_factors, with_copies


@recorded("directory", not_in="data")
def augment_data(
    step: Step,
    data: Annotated[Path, "a data directory with audio"],
    directory: Annotated[Path, "the data directory to write: the utterances and their copies"],
    *,
    augment: Annotated[
        Literal["auto", "true", "false"], f"auto writes nothing for {LITTLE_HOURS} hours or more, or without audio"
    ] = "true",
    speeds: Annotated[str, "each speed of a speaker is a new speaker"] = "0.8,0.9,1,1.1,1.2",
    sessions: Annotated[int, "copies at each speed in another room and channel"] = 1,
) -> str:
    """Add copies at other speeds, and with random equalisers, reverberation, noise and codecs. No audio is stored."""
    factors = speed_factors(speeds)
    require(sessions >= 0, "--sessions must not be negative")
    if augment == "false":
        return _leave_empty(step, "")
    corpus = read_data_dir(data)
    step.reads_labels(data, corpus)
    step.reads(data / BAD_LIST)
    unreadable = read_bad_list(data)
    sources = [Source(utt, audio=audio) for utt, audio in corpus.audio() if utt not in unreadable]
    if augment == "true":
        require(bool(sources), f"augmentation needs audio, but {data} has none that can be read")
    elif sources and (hours := estimate_hours(sources)) >= LITTLE_HOURS:
        return _leave_empty(step, f"no augmented copies of {hours:.0f} hours")
    elif not sources or not _may_recompute(step, data, corpus):
        return _leave_empty(step, "no augmented copies, since the features are the data's own")
    corpus.utt2spk = {source.utt: corpus.utt2spk[source.utt] for source in sources}
    whole = with_copies(corpus, factors, sessions)
    prepare_tables(step, whole, None)
    return f"{len(whole.utt2spk) - len(sources)} augmented copies"


def _may_recompute(step: Step, data: Path, corpus: Corpus) -> bool:
    """Whether the data's features, if it has any, are those that its audio gives."""
    if not corpus.feats and Origin.read(data) is None:
        return True
    stored = stored_sources(data, corpus, step.context())
    step.reads(data, probe=STORED, reading=stored.reading)
    return are_from_audio(data, corpus, stored, step.context())


def _leave_empty(step: Step, summary: str) -> str:
    """It takes away only what it wrote itself, and as it wrote it."""
    edited = step.edited_outputs()
    require(not edited, f"no copies are to be made, but you have edited {step.directory}; move or delete it")
    for output in step.last_outputs():
        (step.directory / output.path).unlink(missing_ok=True)
    if step.last_outputs():
        step.wrote(*TABLE_NAMES, editable=True)
    return summary
