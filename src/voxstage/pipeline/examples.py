"""The examples that a network trains on: each utterance at each speed, clean and corrupted, as the model's input."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.audio import Audio, AudioReader
from voxstage.corpus.listing import audio_files
from voxstage.errors import BadAudio, Unusable, VoxstageError, require
from voxstage.features.frontend import FrontEnd
from voxstage.jobs.cached_map import Computation, Context, Result, Worker, cached_map
from voxstage.jobs.journal import Entry
from voxstage.jobs.revisions import REVISIONS
from voxstage.kaldi.archives import encode_packed
from voxstage.keys import digest, key_of
from voxstage.long_arrays import Series, count_true
from voxstage.pipeline.reader import FeatureReader
from voxstage.pipeline.sources import Source, estimate_seconds
from voxstage.speech.effects import change_speed
from voxstage.training.neural.augment import Corruptions
from voxstage.training.neural.config import TrainConfig
from voxstage.training.neural.examples import PLACE, Examples

MIN_FRAMES = 20
MAX_FRAMES = 6000  # of an utterance count towards its chance of being drawn
VALIDATION_UTTERANCES = 25  # for each speaker


@dataclass(frozen=True)
class Classes:
    """What a task has a network learn."""

    labels: Mapping[str, str]  # by utterance
    speakers: Mapping[str, str]  # by utterance
    held_out: list[str]  # speakers
    by_speed: bool  # each speed of a label is a class of its own


@dataclass(frozen=True)
class Sounds:
    """The files to corrupt speech with."""

    noises: dict[str, list[str]]
    responses: list[str]
    key: str = ""  # of their content
    synthetic: bool = False  # whether rooms, noise and channels are also made up

    @classmethod
    def find(cls, noise: Path | None, rirs: Path | None, key: str = "", *, synthetic: bool = False) -> Self:
        """MUSAN's music/ and speech/ are used as such. The noises that come with RIRS_NOISES are no responses."""
        noises: dict[str, list[str]] = {}
        for folder, parts in _listing(noise):
            kind = next((name for name in (parts[0], folder.name) if name in ("music", "speech")), "noise")
            noises.setdefault(kind, []).append(str(folder.joinpath(*parts)))
        responses = [
            str(folder.joinpath(*parts))
            for folder, parts in _listing(rirs)
            if "_noise_" not in parts[-1] and "pointsource_noises" not in parts
        ]
        return cls(noises, responses, digest(key, list(noises), synthetic), synthetic)


def _listing(folder: Path | None) -> list[tuple[Path, tuple[str, ...]]]:
    if folder is None:
        return []
    found = [(folder.absolute(), parts) for parts in audio_files(folder)]
    require(bool(found), f"{folder} holds no audio files")
    return found


class Variant(NamedTuple):
    speed: int  # an index into the speeds, of which the first is the original one
    copy: int  # 0 is clean


class _Utterance(NamedTuple):
    source: Source
    variants: list[Variant]


@dataclass(frozen=True)
class _Augmentation(Computation[_Utterance]):
    """An entry's length is its number of frames."""

    kind = "examples"
    front_end: FrontEnd
    speeds: list[float]
    sounds: Sounds
    telephone: bool
    seed: int

    @property
    def signature(self) -> str:
        return key_of(REVISIONS["examples"], self.front_end)

    def name(self, item: _Utterance) -> str:
        return item.source.utt

    def keys(self, item: _Utterance) -> Sequence[str]:
        source = item.source
        utterance = digest(self.signature, source.feats_key, source.vad_key)
        corruption = source.utt, self.sounds.key, self.telephone, self.seed  # the id is part of the random seed
        return [
            digest(utterance, self.speeds[variant.speed], (variant, corruption) if variant.copy else ())
            for variant in item.variants
        ]

    def weights(self, items: Sequence[_Utterance]) -> list[float]:
        return estimate_seconds([item.source for item in items])

    def compute(self, items: Iterator[_Utterance], worker: Worker) -> Iterator[Result]:
        with FeatureReader(self.front_end) as reader, AudioReader() as sounds:
            read_sound = partial(self._read_sound, sounds)
            corruptions = Corruptions(
                self.sounds.noises, self.sounds.responses, self.telephone, self.sounds.synthetic, read_sound
            )
            for item in items:
                try:
                    for key, features in zip(self.keys(item), self._variants(item, reader, corruptions), strict=True):
                        yield self._example(key, *features)
                except BadAudio as error:
                    raise VoxstageError(f"{item.source.utt}: {error}") from None
                worker.tick()

    def _read_sound(self, reader: AudioReader, path: str, seconds: float, share: float) -> Array:
        spare = reader.seconds(Audio(path)) - seconds
        audio = Audio(path, start=share * spare, end=share * spare + seconds) if spare > 0 else Audio(path)
        return reader.read(audio, self.front_end.need_analysis().rate)[0][:]

    def _variants(
        self, item: _Utterance, reader: FeatureReader, corruptions: Corruptions
    ) -> Iterator[tuple[Series, Series]]:
        """The features and the voicing of each."""
        if not item.source.audio:
            yield reader.read(item.source)[:2]
            return
        original = reader.samples(item.source)[0][:]
        for speed, copy in item.variants:
            name = f"{item.source.utt}-{speed}-{copy}"
            samples = change_speed(original, self.speeds[speed]) if len(original) else original
            features, voiced = self.front_end.analyse(samples, name)
            if copy and count_true(voiced):  # the clean audio says where the speech is
                rng = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
                corrupted = corruptions.apply(samples, self.front_end.need_analysis().rate, rng)
                features, _ = self.front_end.analyse(corrupted, name)
            yield features, voiced

    def _example(self, key: str, features: Series, voiced: Series) -> Result:
        try:
            frames = self.front_end.finish(features, voiced)
        except Unusable as error:
            return Result(key, note=str(error))
        if len(frames) < MIN_FRAMES:
            return Result(key, note="too short")
        return Result(key, encode_packed(frames[:]), len(frames))


class _Place(NamedTuple):
    entry: Entry
    label: str
    speed: int  # 0 unless each speed is a class of its own
    weight: float


def make_examples(
    sources: list[Source], classes: Classes, front_end: FrontEnd, config: TrainConfig, sounds: Sounds, context: Context
) -> tuple[Examples, Examples]:
    """The training and the validation examples."""
    has_audio = sources[0].audio is not None
    speeds = config.speed_factors() if has_audio else [1.0]
    has_corruptions = bool(sounds.noises or sounds.responses or config.telephone or sounds.synthetic)
    can_corrupt = has_audio and config.corrupted_share > 0 and has_corruptions
    copies = config.corrupted_copies if can_corrupt else 0
    every_variant = [Variant(speed, copy) for speed in range(len(speeds)) for copy in range(copies + 1)]
    held_out = set(classes.held_out)
    utterances = [
        _Utterance(source, every_variant[:1] if classes.speakers[source.utt] in held_out else every_variant)
        for source in sources
    ]
    augmentation = _Augmentation(front_end, speeds, sounds, config.telephone, config.seed)
    entries = cached_map(augmentation, utterances, context, "examples").entries

    shares = [1 - config.corrupted_share, *[config.corrupted_share / copies] * copies] if copies else [1.0]
    training = []
    validation: dict[str, list[_Place]] = {}
    for item in sorted(utterances, key=lambda item: item.source.utt):
        label = classes.labels[item.source.utt]
        speaker = classes.speakers[item.source.utt]
        for variant, key in zip(item.variants, augmentation.keys(item), strict=True):
            entry = entries[key]
            if entry.size and speaker in held_out:
                validation.setdefault(speaker, []).append(_Place(entry, label, 0, 1))
            elif entry.size:
                weight = shares[variant.copy] * min(entry.length, MAX_FRAMES)
                training.append(_Place(entry, label, variant.speed if classes.by_speed else 0, weight))
    usable = {place.label for place in training}
    require(len(usable) >= 2, "training needs at least two speakers, or languages, with usable speech")
    spread = [place for own in validation.values() for place in own[:: -(-len(own) // VALIDATION_UTTERANCES)]]
    return _as_examples(training), _as_examples(spread)


def _as_examples(places: list[_Place]) -> Examples:
    archives: dict[str, int] = {}
    labels: dict[tuple[str, int], int] = {}
    rows = []
    for entry, label, speed, weight in places:
        archive = archives.setdefault(entry.archive, len(archives))
        rows.append((archive, entry.offset, entry.length, labels.setdefault((label, speed), len(labels)), weight))
    return Examples(list(archives), np.array(rows, PLACE))
