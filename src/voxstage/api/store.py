"""An enrolment store together with its model: audio in, decisions out."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from voxstage.api.model import Model
from voxstage.backups import backups_of
from voxstage.corpus.channels import for_channel
from voxstage.corpus.sources import read_corpus
from voxstage.enrolment.calibration import Calibration
from voxstage.enrolment.decisions import Match
from voxstage.enrolment.quality import clip_warnings
from voxstage.enrolment.store import Clip, StoredModel, VectorStore, check_name
from voxstage.errors import BadAudio, Unusable, VoxstageError, require
from voxstage.extractors.hub import pinned
from voxstage.extractors.registry import ModelOptions
from voxstage.jobs.options import Jobs
from voxstage.long_arrays import blocks
from voxstage.pipeline.calibration import calibration_samples
from voxstage.pipeline.extraction import model_jobs
from voxstage.pipeline.outcome import AudioOptions
from voxstage.pipeline.scratch import resumable
from voxstage.speech.conditions import measure_conditions

AudioPath = str | os.PathLike[str]


class Enrolled(TypedDict):
    name: str
    added: int  # clips that were new
    warnings: dict[str, list[str]]  # by file


class Calibrated(TypedDict):
    far: float
    speakers: int
    utterances: int


class Store:
    """People's voiceprints in one file. It remembers its extractor, so only the first use needs to name one."""

    def __init__(
        self, path: AudioPath, extractor: AudioPath | None = None, *, channel: str = "", **options: Any
    ) -> None:
        self.vectors = VectorStore(Path(path))
        self._extractor = extractor and os.fspath(extractor)
        self._options = options
        self._channel = channel

    @cached_property
    def model(self) -> Model:
        stored = self.vectors.model()
        if stored is None:
            return Model(self._extractor or "ecapa", **self._options)
        kept = {name: value for name, value in stored.options.items() if name in ModelOptions().identity()}
        options = kept | self._options
        if self._extractor or not os.path.isabs(stored.extractor):
            return Model(self._extractor or stored.extractor, **options)
        for place in self._places(stored):
            with suppress(VoxstageError):
                model = Model(place, **options)
                if model.fingerprint == stored.fingerprint:
                    return model
        require(
            os.path.exists(stored.extractor),
            f"the model of {self.vectors.path} is no longer at {stored.extractor}. Name its new place with "
            "--extractor; the next `voxstage enroll` or `voxstage calibrate` makes the store remember that",
        )
        return Model(stored.extractor, **options)  # it cannot be opened, or the store will refuse its vectors

    def _places(self, stored: StoredModel) -> Iterator[Path]:
        """Where the model was, where it is if it has moved with the store, and where a newer one has put it aside."""
        homes = [Path(stored.extractor)]
        if stored.relative_path:
            homes.append(self.vectors.path.resolve().parent / stored.relative_path)
        yield from filter(Path.exists, homes)
        for home in homes:
            yield from backups_of(home)
            yield from filter(Path.exists, (backup / home.name for backup in backups_of(home.parent)))

    def _stored_model(self) -> StoredModel:
        extractor = self.model.extractor
        earlier = self.vectors.model()
        name = self._extractor or (earlier.extractor if earlier else "ecapa")
        source = name if name == "mfcc-stats" else pinned(name, extractor.path)
        relative = os.path.relpath(source, self.vectors.path.resolve().parent) if os.path.isabs(source) else None
        return StoredModel(extractor.fingerprint, source, extractor.options.identity(), relative)

    def _hear(self, path: AudioPath, name: str = "") -> Clip:
        """Whatever --vad is, a clip without speech is refused."""
        path = os.fspath(path)
        rate = self.model.sample_rate
        samples = self.model.read(path, self._channel)
        vector = self.model.embed_samples([(path, samples)])[0]
        try:
            conditions = measure_conditions(samples, rate)
        except Unusable as error:
            raise Unusable(f"{path}: {error}") from None
        digest = hashlib.sha256()
        for block in blocks(samples):
            digest.update(block.data)
        return Clip(name, digest.hexdigest()[:24], len(samples) / rate, vector, conditions, path)

    def enroll(self, name: str, paths: Iterable[AudioPath], *, force: bool = False) -> Enrolled:
        """All the clips or, if one is unusable, none. Without `force`, none if one seems to be another person's."""
        check_name(name)
        clips = [self._hear(path, name) for path in _listed(paths)]
        floor = self.model.extractor.same_speaker_floor
        added = self.vectors.add(self._stored_model(), clips, check=not force, floor=floor)
        warnings = {clip.path: found for clip in clips if clip.conditions and (found := clip_warnings(clip.conditions))}
        return Enrolled(name=name, added=added, warnings=warnings)

    def speakers(self) -> list[dict[str, Any]]:
        return self.vectors.speakers()

    def forget(self, name: str) -> int:
        return self.vectors.forget(name)

    def calibrate(
        self, data: AudioPath, far: float = 0.01, jobs: Jobs | None = None, *, skip_bad: bool = False
    ) -> Calibrated:
        """From labelled audio of other people, as it is and degraded: narrowband, clipped, noisy and short."""
        _check_far(far)
        extractor = self.model.extractor
        self.vectors.check_model(extractor.fingerprint)
        corpus = read_corpus(Path(data))
        is_labelled = any(utt != speaker for utt, speaker in corpus.utt2spk.items())
        require(is_labelled, f"{data} has no speaker labels: use folders <speaker>/<audio>, or a utt2spk")
        corpus = for_channel(corpus, self._channel)
        with resumable(self.vectors.path, model_jobs(extractor, jobs or Jobs())) as context:
            samples = calibration_samples(extractor, Path(data), corpus, AudioOptions(self._channel, skip_bad), context)
            self.vectors.calibrate(self._stored_model(), Calibration.fit(samples, far))
        speakers = samples[""].speakers
        return Calibrated(far=far, speakers=len(np.unique(speakers)), utterances=len(speakers))

    def verify(self, name: str, path: AudioPath, *, score: str = "mean", far: float | None = None) -> Match:
        """`far` is the share of impostors who are accepted."""
        return self._search([path], name, score, far)[0]

    def identify(self, paths: Iterable[AudioPath], *, score: str = "mean", far: float | None = None) -> list[Match]:
        """`far` is the share of impostors who get a name, per search, at the store's present size."""
        return self._search(_listed(paths), None, score, far)

    def identify_each(
        self, paths: Iterable[AudioPath], *, score: str = "mean", far: float | None = None
    ) -> list[Match | BadAudio | Unusable]:
        """Like `identify`, but a clip that cannot be used gives its error, and the others their matches."""
        self._check(far)
        results: list[Clip | BadAudio | Unusable] = []
        for path in paths:
            try:
                results.append(self._hear(path))
            except (BadAudio, Unusable) as error:
                results.append(error)
        matches = iter(self._decide([clip for clip in results if isinstance(clip, Clip)], None, score, far))
        return [next(matches) if isinstance(result, Clip) else result for result in results]

    def _check(self, far: float | None) -> None:
        if far is not None:
            _check_far(far)
        self.vectors.check_exists()

    def _search(self, paths: Iterable[AudioPath], claim: str | None, score: str, far: float | None) -> list[Match]:
        self._check(far)
        return self._decide(list(map(self._hear, paths)), claim, score, far)

    def _decide(self, clips: list[Clip], claim: str | None, score: str, far: float | None) -> list[Match]:
        vectors = np.array([clip.vector for clip in clips])
        conditions = [clip.conditions for clip in clips]
        return self.vectors.search(self.model.fingerprint, vectors, conditions, claim=claim, mode=score, far=far)


def _listed(paths: Iterable[AudioPath] | AudioPath) -> list[str]:
    return [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]


def _check_far(far: float) -> None:
    require(0 < far <= 0.5, f"--far is a fraction above 0 and up to 0.5, such as 0.01 for 1 %, but got {far:g}")
