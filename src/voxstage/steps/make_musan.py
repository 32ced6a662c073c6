"""steps/data/make_musan.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.corpus.datadir import Corpus, as_entry
from voxstage.errors import require
from voxstage.jobs.options import Jobs
from voxstage.kaldi.tables import read_lines
from voxstage.names import as_id
from voxstage.pipeline.data_dirs import write_corpus
from voxstage.pipeline.durations import recording_seconds, write_seconds

KINDS = ("music", "speech", "noise")


def make_musan(
    root: Annotated[Path, "the MUSAN corpus, with music/, speech/ and noise/"],
    data: Annotated[Path, "where musan, musan_music, musan_speech and musan_noise go"],
    *,
    use_vocals: Annotated[bool, "keep the music that has singing"] = True,
    sampling_rate: Annotated[int, "without effect: a noise is brought to the rate of the speech that gets it"] = 16000,
    stage: Annotated[int, "without effect: it has one stage"] = 0,
    jobs: Jobs,
) -> None:
    """Make data directories of MUSAN's recordings, for augment_data_dir.py."""
    left_out = set() if use_vocals else _with_vocals(root / "music")
    parts = {}
    for kind in KINDS:
        files = (path for path in (root / kind).absolute().rglob("[!.]*.wav") if path.stem not in left_out)
        parts[f"musan_{kind}"] = {as_id(path.stem): as_entry(str(path)) for path in files}
        require(bool(parts[f"musan_{kind}"]), f"{root / kind} has no .wav files")
    parts["musan"] = {name: entry for wav in parts.values() for name, entry in wav.items()}
    seconds = recording_seconds(root, parts["musan"], jobs, data / "musan" / "log" / "durations")
    for folder, wav in parts.items():
        write_corpus(Corpus({name: name for name in wav}, wav), data / folder)
        write_seconds(data / folder / "reco2dur", {name: seconds[name] for name in wav})


def _with_vocals(music: Path) -> set[str]:
    """An ANNOTATIONS file has each piece's name, its genres, and Y if it is sung."""
    rows = (line.split() for path in music.rglob("ANNOTATIONS") for _, line in read_lines(path))
    return {row[0] for row in rows if row[2:3] == ["Y"]}
