"""How long utterances and recordings are, exactly."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from voxstage.backups import back_up
from voxstage.console import say
from voxstage.corpus.audio import Audio
from voxstage.corpus.datadir import Corpus
from voxstage.errors import BadAudio
from voxstage.jobs.job import Job
from voxstage.jobs.options import Jobs
from voxstage.jobs.shards import run_shards
from voxstage.kaldi.archives import Loader
from voxstage.kaldi.tables import TableError, parse_number, read_keyed, write_table
from voxstage.pipeline.sources import Source, estimate_seconds
from voxstage.speech.detector import RATE
from voxstage.speech.reader import SpeechReader

FEW_FILES, FEW_PIPES = 5000, 50  # measured in about the time that starting jobs takes
ReadEntireFile = Annotated[bool, "without effect: a header is believed only where it is reliable"]


def _measured(sounds: Iterable[tuple[str, Audio]], job: Job | None = None) -> dict[str, float]:
    seconds = {}
    with SpeechReader() as reader:
        for name, audio in sounds:
            try:
                seconds[name] = (
                    len(reader.read_speech(audio, RATE)[0]) / RATE if audio.effects else reader.seconds(audio)
                )
            except BadAudio as error:
                raise BadAudio(f"{name}: {error}") from None
            if job:
                job.tick()
    return seconds


def _in_job(job: Job) -> dict[str, float]:
    return _measured(job.items(), job)


def measure(sounds: Iterable[tuple[str, Audio]], jobs: Jobs, log: Path) -> dict[str, float]:
    seconds = {}
    due = []
    for name, audio in sounds:
        if audio.end >= 0 and not audio.effects:
            seconds[name] = audio.end - audio.start
        else:
            due.append((name, audio))
    if len(due) <= FEW_FILES and sum(audio.piped or bool(audio.effects) for _, audio in due) <= FEW_PIPES:
        return seconds | _measured(due)
    for part in run_shards(_in_job, due, [1.0] * len(due), jobs=jobs, log=log):
        seconds |= part
    return seconds


def read_seconds(path: Path) -> dict[str, float]:
    """Empty if there is no such table."""
    seconds = {}
    for number, (name, text) in read_keyed(path, "<id> <seconds>") if path.is_file() else []:
        seconds[name] = parse_number(path, number, text, "length")
        if seconds[name] < 0:
            raise TableError(path, number, f"the length of {name} is negative")
    return seconds


def write_seconds(path: Path, seconds: Mapping[str, float]) -> None:
    write_table(path, {name: f"{value:.10g}" for name, value in seconds.items()})


def update_utt2dur(data: Path, sources: Sequence[Source], framed: Mapping[str, float], shift: float) -> None:
    """`framed` has the lengths that the numbers of frames give, which are right to half a frame `shift`.

    A length in the table, or else in a header or a segment, is more exact, and is taken if it fits.
    """

    def fitting(stated: Iterable[tuple[str, float]]) -> dict[str, float]:
        return {utt: seconds for utt, seconds in stated if utt in framed and abs(seconds - framed[utt]) <= shift}

    path = data / "utt2dur"
    listed = read_seconds(path)
    kept = fitting(listed.items())
    if kept != listed:
        backup = back_up(data, [path.name], as_kaldi=True)
        say(f"  {path} does not fit the features; a copy is in {backup}")
    due = [source for source in sources if source.utt in framed and source.utt not in kept]
    from_headers = fitting(zip((source.utt for source in due), estimate_seconds(due), strict=True))
    write_seconds(path, {**framed, **from_headers, **kept})


def frame_counts(feats: Mapping[str, str]) -> dict[str, int]:
    with Loader() as loader:
        return {utt: loader.shape(utt, location)[0] for utt, location in feats.items()}


def utterance_seconds(data: Path, corpus: Corpus, jobs: Jobs, log: Path) -> dict[str, float]:
    """From the data's utt2dur, as far as it has them."""
    return _completed(read_seconds(data / "utt2dur"), dict(corpus.audio()), jobs, log)


def recording_seconds(data: Path, wav: Mapping[str, str], jobs: Jobs, log: Path) -> dict[str, float]:
    """From the data's reco2dur, as far as it has them."""
    stated = read_seconds(data / "reco2dur")
    if not any((data / name).exists() for name in ("segments", "utt2aug")):
        stated = read_seconds(data / "utt2dur") | stated
    return _completed(stated, {name: Audio.from_entry(entry) for name, entry in wav.items()}, jobs, log)


def _completed(stated: dict[str, float], sounds: Mapping[str, Audio], jobs: Jobs, log: Path) -> dict[str, float]:
    measured = measure(((name, audio) for name, audio in sounds.items() if name not in stated), jobs, log)
    return {name: stated[name] for name in sounds if name in stated} | measured
