"""Which recording an utterance is from, where the data shows it."""

from voxstage.corpus.datadir import Corpus
from voxstage.names import as_id


def _folder_below(speaker: str, entry: str) -> str | None:
    """In a path or a command that has `<speaker>/<recording>/<file>`."""
    _, found, rest = as_id(entry).rpartition(f"/{speaker}/")
    folder, is_folder, _ = rest.partition("/")
    return folder if found and is_folder else None


def recordings_of(corpus: Corpus) -> dict[str, str]:
    """For the utterances of which it is known: the folder below their speaker's, or else their segment's recording."""
    recordings = {}
    spans = {segment[:3] for segment in corpus.segments.values()}
    # A manifest may give one span of every clip, which says nothing of what the clips were cut from.
    are_cut_up = len(spans) > len({recording for recording, _, _ in spans})
    for utt, speaker in corpus.utt2spk.items():
        segment = corpus.segments.get(utt)
        entry = corpus.wav.get(segment.recording if segment else utt, "")
        speaker = corpus.utt2spk.get(corpus.utt2uniq.get(utt, utt), speaker)
        if folder := _folder_below(speaker, entry):
            recordings[utt] = f"{speaker}/{folder}"
        elif segment and (are_cut_up or segment.recording != utt):
            recordings[utt] = segment.recording
    return recordings
