"""utils/utt2spk_to_spk2utt.pl"""

from voxstage.kaldi import filters


def utt2spk_to_spk2utt(utt2spk: filters.Input = "-") -> None:
    """Print each speaker with their utterances, all in the order in which they come."""
    groups: dict[str, list[str]] = {}
    for line in filters.read(utt2spk):
        utt, speaker = line.check("<utt> <speaker>", 2, 2)
        groups.setdefault(filters.as_key(speaker), [speaker]).append(utt)
    filters.write(map(" ".join, groups.values()))
