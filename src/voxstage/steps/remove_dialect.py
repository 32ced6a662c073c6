"""lid/remove_dialect.pl"""

from voxstage.kaldi import filters


def remove_dialect(utt2lang: filters.Input = "-") -> None:
    """Print each utterance with its language up to the first dot: chinese.mandarin becomes chinese."""
    rows = (line.check("<utt> <language>", 2, 2) for line in filters.read(utt2lang))
    filters.write(f"{utt} {filters.without_dialect(language)}" for utt, language in rows)
