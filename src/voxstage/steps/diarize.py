"""steps/diarize.sh"""

from pathlib import Path
from typing import Annotated

import numpy as np

from voxstage.corpus.audio import Audio
from voxstage.corpus.datadir import Corpus
from voxstage.corpus.rttm import Span
from voxstage.corpus.sources import read_corpus
from voxstage.errors import require
from voxstage.extractors.registry import ModelName, ModelOptions, find_model
from voxstage.jobs.options import Jobs
from voxstage.kaldi.tables import read_table
from voxstage.keys import MISSING
from voxstage.pipeline.diarization import DiarizationOptions, Outputs, diarize_recordings
from voxstage.pipeline.diarization_jobs import Recording
from voxstage.pipeline.extraction import model_jobs
from voxstage.pipeline.recording import Step, recorded


@recorded("directory", not_in="data")
def diarize(
    step: Step,
    model: ModelName,
    data: Annotated[Path, "a data directory or a folder of audio; a reco2num_spk in it is used"],
    directory: Annotated[Path, "where rttm, data/, report.html and results.json go"],
    *,
    diarization: DiarizationOptions,
    options: ModelOptions,
    jobs: Jobs,
) -> str:
    """Say who spoke when in each recording. A rerun redoes only what has changed."""
    require(
        (directory / "data").resolve() != data.resolve(), f"{data} is where the result would go; name another folder"
    )
    corpus = read_corpus(data)
    step.reads_labels(data, corpus)
    recordings = _recordings(data, corpus, diarization.audio.channel)
    outputs = Outputs(directory / "rttm", directory / "data", directory / "report.html", directory / "results.json")
    outputs.check(diarization, recordings)
    extractor = find_model(model, options)
    step.reads_model(extractor)
    step.recheck = True  # the turns come from the cache, and names and error rates from files that may have changed
    summary = diarize_recordings(extractor, recordings, outputs, diarization, step.context(model_jobs(extractor, jobs)))
    has_old_figures = any(output.path == "results.json" and output.value != MISSING for output in step.last_outputs())
    if has_old_figures and not diarization.scoring.reference:
        (directory / "results.json").unlink(missing_ok=True)
    step.wrote("rttm", "report.html", "results.json")
    return summary


def _recordings(data: Path, corpus: Corpus, channel: str) -> list[Recording]:
    require(bool(corpus.wav), f"{data} has no wav.scp, and diarization needs audio")
    table = data / "reco2num_spk"
    counts = read_table(table, "<recording> <speakers>") if table.exists() else {}
    require(all(count.isdecimal() for count in counts.values()), f"{table} must hold whole numbers")
    segments: dict[str, dict[str, list[Span]]] = {}  # by recording and channel
    for segment in sorted(corpus.segments.values()):
        span = segment.start, np.inf if segment.end < 0 else segment.end
        segments.setdefault(segment.recording, {}).setdefault(segment.channel or channel, []).append(span)
    recordings = []
    for name, entry in sorted(corpus.wav.items()):
        audio = Audio.from_entry(entry)
        regions = dict(sorted(segments.get(name, {channel: []}).items()))
        if len(regions) == 1:
            [(own, spans)] = regions.items()
            audio = audio._replace(channel=own)
            regions = {"": spans}
        else:
            require(all(map(str.isdigit, regions)), f"some segments of {name} name a channel by its number; all must")
        recordings.append(Recording(name, audio, regions if segments else None, int(counts.get(name, 0))))
    return recordings
