"""utils/spk2utt_to_utt2spk.pl"""

from voxstage.kaldi import filters


def spk2utt_to_utt2spk(spk2utt: filters.Input = "-") -> None:
    """Print each utterance with its speaker, in the order in which they come."""
    for line in filters.read(spk2utt):
        speaker, *utts = line.check("<speaker> <utt>...", 2)
        filters.write(f"{utt} {speaker}" for utt in utts)
