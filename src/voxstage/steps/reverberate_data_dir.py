"""steps/data/reverberate_data_dir.py"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from voxstage.corpus.copies import DURATIONS, FRAME_TABLES, SAME, Affix, mixed, recordings, renamed, without
from voxstage.corpus.editing import Tables, combine
from voxstage.corpus.mixes import Mix, Noise
from voxstage.corpus.rooms import Pool, read_sets
from voxstage.errors import require
from voxstage.jobs.options import Jobs
from voxstage.pipeline.data_dirs import Target, WithAudio, write_copy
from voxstage.pipeline.durations import recording_seconds
from voxstage.pipeline.noisy_copies import Seed, generator, snrs


@dataclass(frozen=True)
class RoomOptions:
    rir_set_parameters: Annotated[tuple[str, ...], "a list of impulse responses, as 'rir_list' or '0.5, rir_list'"] = ()
    noise_set_parameters: Annotated[tuple[str, ...], "a list of noises, as 'noise_list' or '0.5, noise_list'"] = ()
    speech_rvb_probability: Annotated[float, "that a recording is reverberated"] = 1.0
    isotropic_noise_addition_probability: Annotated[float, "that it gets a noise that is linked to its room"] = 1.0
    pointsource_noise_addition_probability: Annotated[float, "that it gets noises from other places in the room"] = 1.0
    max_noises_per_minute: Annotated[int, "of point sources, rounded down: at 2, under 30 s get none"] = 2
    background_snrs: Annotated[str, "in dB; one is drawn for each background noise"] = "20:10:0"
    foreground_snrs: Annotated[str, "in dB; one is drawn for each foreground noise"] = "20:10:0"
    rir_smoothing_weight: Annotated[float, "how far the responses' stated probabilities move towards equal ones"] = 0.3
    noise_smoothing_weight: Annotated[float, "how far the noises' stated probabilities move towards equal ones"] = 0.3
    shift_output: Annotated[bool, "keep the timing and the length; false keeps the delay and the tail"] = True

    def __post_init__(self) -> None:
        require(bool(self.rir_set_parameters), "give --rir-set-parameters")
        chances = (value for name, value in vars(self).items() if name.endswith("probability"))
        require(all(0 <= chance <= 1 for chance in chances), "a probability must lie between 0 and 1")
        require(self.max_noises_per_minute >= 0, "--max-noises-per-minute must not be negative")


class _Rooms:
    def __init__(self, options: RoomOptions) -> None:
        self.options = options
        self.background_snrs = snrs("--background-snrs", options.background_snrs)
        self.foreground_snrs = snrs("--foreground-snrs", options.foreground_snrs)
        self.responses = read_sets(options.rir_set_parameters, "--room-id", options.rir_smoothing_weight)
        self.rooms = self.responses.by("--room-id")
        noises = read_sets(options.noise_set_parameters, "--noise-type", options.noise_smoothing_weight)
        kinds = noises.by("--noise-type")
        self.isotropic = kinds.get("isotropic", Pool([])).by("--room-linkage")
        self.point_sources = kinds.get("point-source")

    def mix(self, entry: str, seconds: float, rng: random.Random) -> Mix:
        options = self.options
        response = self.responses.draw(rng)
        room = response.about["--room-id"]
        rir = response.path if rng.random() < options.speech_rvb_probability else ""
        noises = []
        if room in self.isotropic and rng.random() < options.isotropic_noise_addition_probability:
            noises.append(Noise(self.isotropic[room].draw(rng).path, rng.choice(self.background_snrs)))
        if rng.random() < options.pointsource_noise_addition_probability:
            noises += self._point_noises(self.rooms[room], seconds, rng)
        return Mix(entry, rir=rir, shift_output=options.shift_output, noises=tuple(noises))

    def _point_noises(self, room: Pool, seconds: float, rng: random.Random) -> Iterator[Noise]:
        most = int(self.options.max_noises_per_minute * seconds / 60)
        if not (self.point_sources and most):
            return
        for _ in range(rng.randint(1, most)):
            sound = self.point_sources.draw(rng)
            heard = Mix(sound.path, rir=room.draw(rng).path).entry
            if sound.about.get("--bg-fg-type") == "foreground":
                yield Noise(heard, rng.choice(self.foreground_snrs), round(rng.random() * seconds, 2))
            else:
                yield Noise(heard, rng.choice(self.background_snrs))


def reverberate_data_dir(
    source: WithAudio,
    target: Target,
    *,
    options: RoomOptions,
    num_replications: Annotated[int, "the number of copies"] = 1,
    prefix: Annotated[str, "copy N has the ids <prefix>N-<id>; rvb where one is needed, and else they stay"] = "",
    include_original_data: Annotated[bool, "add the recordings as they are, as copy 0"] = False,
    source_sampling_rate: Annotated[int, "without effect: all is brought to each recording's rate"] = 0,
    random_seed: Seed = 0,
    jobs: Jobs,
) -> None:
    """Copy a data directory as if it had been recorded in these rooms. No audio is stored."""
    require(num_replications > 0, "--num-replications must be above 0")
    tables = Tables.read_all(source)
    rooms = _Rooms(options)
    log = target / "log" / "durations"
    seconds = recording_seconds(source, recordings(tables), jobs, log) if rooms.point_sources else {}
    if not options.shift_output:
        tables = without(tables, (*FRAME_TABLES, *DURATIONS))
    numbers = range(0 if include_original_data else 1, num_replications + 1)
    prefix = prefix or ("rvb" if len(numbers) > 1 else "")

    def mix(number: int, name: str, entry: str) -> Mix:
        return rooms.mix(entry, seconds.get(name, 0), generator(random_seed, number, name)) if number else Mix(entry)

    def copy(number: int) -> Tables:
        affix = Affix(f"{prefix}{number}-") if prefix else SAME
        return renamed(mixed(tables, partial(mix, number)), affix, affix, affix)

    whole, _ = combine(map(copy, numbers))
    write_copy(whole, target, source)
