"""local/prepare_voxceleb.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.corpus.datadir import Corpus
from voxstage.corpus.trials import read_trials, write_trials
from voxstage.corpus.voxceleb import read_voxceleb, speakers_in, with_utterance_ids
from voxstage.errors import require, some
from voxstage.pipeline.data_dirs import write_corpus


def prepare_voxceleb(
    target: Annotated[Path, "the data directory to write"],
    roots: Annotated[list[Path], "folders that hold id*/<video>/<clip>.wav or .m4a, at any depth"],
    *,
    trials: Annotated[
        Path | None, "a list such as veri_test2.txt: keep its speakers, and write <target>/trials"
    ] = None,
    exclude: Annotated[Path | None, "a trial list whose speakers are left out, for training data"] = None,
) -> None:
    """Write a data directory for VoxCeleb 1, 2 or both, with Kaldi's utterance ids."""
    corpus = read_voxceleb(roots)
    speakers = set(corpus.utt2spk.values())
    if exclude:
        speakers -= speakers_in(read_trials(exclude))
    if trials:
        listed = with_utterance_ids(trials, corpus)
        speakers &= {corpus.utt2spk[utt] for utt in listed.enrol + listed.test}
        write_trials(target / "trials", listed)
    kept = {utt: speaker for utt, speaker in corpus.utt2spk.items() if speaker in speakers}
    require(bool(kept), f"no audio is left under {some(map(str, roots))}")
    write_corpus(Corpus(kept, {utt: corpus.wav[utt] for utt in kept}, notes=corpus.notes), target)
