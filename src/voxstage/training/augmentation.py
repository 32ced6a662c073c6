"""Augmented copies of a corpus. They are lines of utt2aug: their audio is made whenever it is read."""

from collections.abc import Sequence

from voxstage.corpus.datadir import Corpus
from voxstage.errors import VoxstageError, require

LITTLE_HOURS = 20  # from here on, a corpus has rooms enough of its own


def speed_factors(speeds: str) -> list[float]:
    """The original speed comes first."""
    try:
        factors = {round(float(word), 2) for word in speeds.split(",")}
    except ValueError:
        raise VoxstageError(f"--speeds takes a list such as 0.9,1,1.1, but got {speeds!r}") from None
    require(all(0.5 <= factor <= 2 for factor in factors), "--speeds must lie between 0.5 and 2")
    return [1.0, *sorted(factors - {1.0})]


def with_copies(corpus: Corpus, speeds: Sequence[float], sessions: int) -> Corpus:
    """The utterances and their copies. As in Kaldi, each speed of a speaker is a new speaker: `sp0.9-<speaker>`."""
    whole = Corpus({})
    for speed in speeds:
        prefix = "" if speed == 1 else f"sp{speed:g}-"
        for session in range(sessions + 1):
            suffix = f"-session{session}" if session else ""
            effects = [f"speed={speed:g}"] if prefix else []
            if session:
                effects.append(f"session={session}")
            add_copy(whole, corpus, prefix, suffix, ",".join(effects))
    return whole


def add_copy(whole: Corpus, corpus: Corpus, prefix: str, suffix: str, effects: str) -> None:
    """Of every utterance of `corpus`, to `whole`. The prefix goes before its speaker too."""
    for utt, speaker in corpus.utt2spk.items():
        name = prefix + utt + suffix
        require(name not in whole.utt2spk, f"an augmented copy would have the id {name}, which is taken; rename it")
        whole.utt2spk[name] = prefix + speaker
        whole.utt2uniq[name] = corpus.utt2uniq.get(utt, utt)
        if corpus.segments:
            whole.segments[name] = segment = corpus.segments[utt]
            whole.wav[segment.recording] = corpus.wav[segment.recording]
        else:
            whole.wav[name] = corpus.wav[utt]
        if chain := ",".join(filter(None, [corpus.utt2aug.get(utt), effects])):
            whole.utt2aug[name] = chain
        if utt in corpus.utt2lang:
            whole.utt2lang[name] = corpus.utt2lang[utt]
