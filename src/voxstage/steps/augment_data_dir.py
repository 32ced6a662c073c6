"""steps/data/augment_data_dir.py"""

import random
from pathlib import Path
from typing import Annotated

from voxstage.corpus.copies import SAME, Affix, mixed, recordings, renamed
from voxstage.corpus.editing import Tables
from voxstage.corpus.mixes import Mix, Noise
from voxstage.corpus.sources import read_corpus
from voxstage.errors import require
from voxstage.jobs.options import Jobs
from voxstage.pipeline.data_dirs import Target, WithAudio, write_copy
from voxstage.pipeline.durations import recording_seconds
from voxstage.pipeline.noisy_copies import Seed, choices, generator, snrs

MAX_BACKGROUNDS = 100


def augment_data_dir(
    source: WithAudio,
    target: Target,
    *,
    bg_noise_dir: Annotated[
        Path | None, "noises for the whole recording: a data directory or a folder of audio"
    ] = None,
    bg_snrs: Annotated[str, "in dB; one is drawn for each background noise"] = "20:10:0",
    num_bg_noises: Annotated[str, "one of these numbers of background noises sound at once, as in babble"] = "1",
    fg_noise_dir: Annotated[
        Path | None, "noises that follow one another: a data directory or a folder of audio"
    ] = None,
    fg_snrs: Annotated[str, "in dB; one is drawn for each foreground noise"] = "20:10:0",
    fg_interval: Annotated[float, "seconds between two foreground noises"] = 0,
    utt_suffix: Annotated[str, "the ids become <id>-<suffix>"] = "",
    utt_prefix: Annotated[str, "the ids become <prefix>-<id>"] = "",
    modify_spk_id: Annotated[bool, "rename the speakers in the same way"] = False,
    random_seed: Seed = 123,
    jobs: Jobs,
) -> None:
    """Copy a data directory with noise, music or babble added. No audio is stored."""
    require(bool(bg_noise_dir or fg_noise_dir), "give --bg-noise-dir or --fg-noise-dir")
    require(bool(utt_suffix) != bool(utt_prefix), "give either --utt-suffix or --utt-prefix")
    require(fg_interval >= 0, "--fg-interval must not be negative")
    background_snrs = snrs("--bg-snrs", bg_snrs)
    foreground_snrs = snrs("--fg-snrs", fg_snrs)
    counts = choices("--num-bg-noises", num_bg_noises, lambda count: count in range(MAX_BACKGROUNDS + 1))
    tables = Tables.read_all(source)
    backgrounds = sorted(_noises(bg_noise_dir).values())
    events: list[tuple[str, float]] = []
    seconds: dict[str, float] = {}
    if fg_noise_dir:
        wav = _noises(fg_noise_dir)
        lengths = recording_seconds(fg_noise_dir, wav, jobs, target / "log" / "noise_durations")
        events = [(wav[name], lengths[name]) for name in sorted(wav) if lengths[name] > 0]
        require(bool(events), f"the noises in {fg_noise_dir} are empty")
        seconds = recording_seconds(source, recordings(tables), jobs, target / "log" / "durations")

    def mix(name: str, entry: str) -> Mix:
        rng = generator(random_seed, name)
        count = int(rng.choice(counts)) if backgrounds else 0
        noises = [Noise(rng.choice(backgrounds), rng.choice(background_snrs)) for _ in range(count)]
        if events:
            noises += _in_turn(events, seconds[name], fg_interval, foreground_snrs, rng)
        return Mix(entry, noises=tuple(noises))

    affix = Affix(suffix=f"-{utt_suffix}") if utt_suffix else Affix(f"{utt_prefix}-")
    write_copy(renamed(mixed(tables, mix), affix, affix if modify_spk_id else SAME, affix), target, source)


def _noises(folder: Path | None) -> dict[str, str]:
    wav = read_corpus(folder).wav if folder else {}
    require(bool(wav) or not folder, f"{folder} has no wav.scp")
    return wav


def _in_turn(
    events: list[tuple[str, float]], seconds: float, interval: float, levels: list[float], rng: random.Random
) -> list[Noise]:
    noises = []
    start = 0.0
    while start < seconds:
        entry, length = rng.choice(events)
        noises.append(Noise(entry, rng.choice(levels), round(start, 3)))
        start += length + interval
    return noises
