"""`voxstage embed` and `voxstage diarize`: from audio files to result files, with no experiment around them."""

import os
from pathlib import Path
from typing import Annotated

from voxstage.api.store import Store
from voxstage.corpus.audio import Audio
from voxstage.corpus.sources import read_listing
from voxstage.errors import require
from voxstage.extractors.registry import ModelName, ModelOptions, find_model
from voxstage.jobs.options import Jobs
from voxstage.names import as_id
from voxstage.pipeline.diarization import DiarizationOptions, Outputs, diarize_recordings
from voxstage.pipeline.diarization_jobs import Recording
from voxstage.pipeline.extraction import model_jobs
from voxstage.pipeline.npy_files import embed_to_files
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.recording import Force
from voxstage.pipeline.scratch import lasting


def embed(
    wav_scp: Annotated[Path, "lines of `<utt> <audio>`; or a data directory, a folder of audio or a manifest"],
    out_dir: Annotated[Path, "where <utt>.npy goes"],
    hparams: Annotated[Path | None, "a SpeechBrain hyperparameter file, in place of --extractor"] = None,
    *,
    extractor: ModelName = "",
    options: ModelOptions,
    jobs: Jobs,
    audio: AudioOptions,
    force: Force = False,
) -> None:
    """Write one .npy file for each utterance. The default extractor is ecapa."""
    require(not (hparams and extractor), "give a hyperparameter file or --extractor, not both")
    corpus = read_listing(wav_scp)  # before a download
    model = find_model(hparams or extractor or "ecapa", options)
    embed_to_files(model, wav_scp, corpus, out_dir, jobs, audio, force=force)


def diarize(
    audio: Annotated[list[Path], "recordings; each one's id is its file name without the suffix"],
    *,
    out: Annotated[Path, "the RTTM file to write"],
    extractor: Annotated[str, "the model; the store's if there is one, and otherwise ecapa"] = "",
    data_out: Annotated[Path | None, "also write the turns as a data directory"] = None,
    report: Annotated[Path | None, "also write an HTML page with timelines"] = None,
    cache: Annotated[Path | None, "where the segmentation and vectors stay for later runs; else <out>.cache"] = None,
    diarization: DiarizationOptions,
    options: ModelOptions,
    jobs: Jobs,
    force: Force = False,
) -> None:
    """Say who spoke when."""
    recordings: dict[str, Recording] = {}
    for path in audio:
        name = as_id(path.stem)
        require(name not in recordings, f"two recordings would have the id {name}; rename one")
        recordings[name] = Recording(name, Audio(os.path.abspath(path), channel=diarization.audio.channel))
    outputs = Outputs(out, data_out, report)
    outputs.check(diarization, list(recordings.values()))
    if diarization.store:
        store = Store(diarization.store, extractor or None, **options.changed())
        store.vectors.check_exists()
        model = store.model.extractor
    else:
        model = find_model(extractor or "ecapa", options)
    with lasting(out, model_jobs(model, jobs), cache, force=force) as context:
        diarize_recordings(model, list(recordings.values()), outputs, diarization, context)
