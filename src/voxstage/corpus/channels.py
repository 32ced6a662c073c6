"""`--channel all`: each channel of a recording as a recording of its own."""

from collections.abc import Iterable

from voxstage.corpus.audio import ALL, Audio, read_headers
from voxstage.corpus.datadir import Corpus, Segment
from voxstage.errors import require


def channel_counts(recordings: Iterable[Audio]) -> list[int]:
    """What cannot be read counts as one, and is reported when it is used."""
    return [header.channels if header else 1 for header in read_headers(recordings)]


def channel_suffixes(count: int) -> list[str]:
    """What the ids of a recording's channels end in."""
    return [f"-ch{number}" for number in range(count)] if count > 1 else [""]


def for_channel(corpus: Corpus, channel: str) -> Corpus:
    """Under `all`, an utterance for each channel. Its speaker has the suffix too: the sides are seldom one person."""
    if channel != ALL:
        return corpus
    require(bool(corpus.wav), "--channel all needs audio, but the data has no wav.scp")
    counts = dict(zip(corpus.wav, channel_counts(map(Audio.from_entry, corpus.wav.values())), strict=True))
    segments = corpus.segments or {utt: Segment(utt, 0.0, -1.0) for utt in corpus.wav}
    if all(segment.channel or counts[segment.recording] == 1 for segment in segments.values()):
        return corpus
    split = Corpus({})
    for utt, segment in segments.items():
        for number, suffix in enumerate(channel_suffixes(1 if segment.channel else counts[segment.recording])):
            name = utt + suffix
            require(name not in split.segments, f"--channel all would give two utterances the id {name}; rename one")
            split.wav[segment.recording + suffix] = corpus.wav[segment.recording]
            own = segment.channel or str(number)
            split.segments[name] = Segment(segment.recording + suffix, segment.start, segment.end, own)
            split.utt2spk[name] = corpus.utt2spk[utt] + suffix
            for table in ("utt2lang", "utt2aug", "utt2labeller"):
                if utt in getattr(corpus, table):
                    getattr(split, table)[name] = getattr(corpus, table)[utt]
            for table, labels in corpus.labels.items():
                if utt in labels:
                    split.labels.setdefault(table, {})[name] = labels[utt]
    return split
