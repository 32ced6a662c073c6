"""local/prepare_data.sh"""

from pathlib import Path
from typing import Annotated, Literal

from voxstage.console import say
from voxstage.corpus.audio import ALL, check_channel
from voxstage.corpus.channels import for_channel
from voxstage.corpus.sources import read_corpus
from voxstage.errors import require
from voxstage.extractors.registry import ModelOptions, find_model
from voxstage.pipeline.data_dirs import prepare_tables
from voxstage.pipeline.origin import recorded_front_end
from voxstage.pipeline.probes import CORPUS, SETTINGS, corpus_reading
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.sources import AUDIO


@recorded("target", not_in="source", prints=True)
def prepare_data(
    step: Step,
    source: Annotated[Path, "a folder of audio, a manifest, or a data directory"],
    target: Annotated[Path, "the data directory to write"],
    *,
    languages: Annotated[bool, "the top folders are languages, not speakers"] = False,
    use_feats: Annotated[
        Literal["auto", "true", "false"],
        "take over the source's feats.scp and vad.scp: true insists; false does so only if audio will not do",
    ] = "auto",
    extractor: Annotated[str, "with --use-feats false: a pretrained model, which may be unable to take audio"] = "",
    channel: Annotated[str, "all makes each channel a recording of its own; other values are for later steps"] = "",
    options: ModelOptions,
) -> str:
    """Check a corpus and write its tables. Your edits stand until the corpus changes, and are then backed up."""
    corpus = read_corpus(source, languages=languages, labels=True)
    step.reads(source, probe=CORPUS, option="languages" if languages else "", reading=corpus_reading(source, corpus))
    check_channel(channel)
    if channel == ALL:
        require(use_feats != "true", "--channel all needs the audio, and so does not go with --use-feats true")
        step.reads(source, probe=AUDIO, option=channel)  # a file may gain or lose a channel
        corpus = for_channel(corpus, channel)
    require(use_feats != "true" or bool(corpus.feats), f"--use-feats true, but {source} has no feats.scp")
    if use_feats == "false" and corpus.wav and corpus.feats:
        model = find_model(extractor, options) if extractor else None
        if model:
            step.reads_model(model)
        if model is None or model.front_end.analysis:
            say(f"  {source} has a feats.scp, but features are computed from its audio (see --use-feats)")
            corpus.feats.clear()
    if corpus.feats:
        step.reads(source, probe=SETTINGS)
    else:
        corpus.vad.clear()
    return prepare_tables(step, corpus, recorded_front_end(source) if corpus.feats else None)
