"""What the speakers of diarized recordings are called: by a store's names, by their person, or by their number."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from voxstage.diarization.linking import link
from voxstage.enrolment.store import VectorStore
from voxstage.names import as_id
from voxstage.pipeline.diarization_jobs import Diarized


class Speaker(NamedTuple):
    recording: str
    number: int


class Label(NamedTuple):
    text: str
    is_shared: bool  # it means the same person in every recording


def enrolled_names(recordings: Mapping[str, Diarized], store: VectorStore, fingerprint: str) -> dict[Speaker, str]:
    """Within a recording, a name goes to one speaker at most: the one who scores best."""
    names: dict[Speaker, str] = {}
    for recording, diarized in recordings.items():
        if not diarized.voiceprints:
            continue
        vectors, conditions = zip(*diarized.voiceprints.values(), strict=True)
        matches = store.search(fingerprint, np.array(vectors), conditions)
        rising = sorted(zip(matches, diarized.voiceprints, strict=True), key=lambda pair: pair[0].score)
        best = {as_id(match.name): number for match, number in rising if match.accepted}
        names |= {Speaker(recording, number): name for name, number in best.items()}
    return names


def _speakers(recordings: Mapping[str, Diarized]) -> list[Speaker]:
    return [
        Speaker(recording, number)
        for recording, diarized in recordings.items()
        for number in sorted({turn.speaker for turn in diarized.turns})
    ]


def local_labels(recordings: Mapping[str, Diarized], names: Mapping[Speaker, str]) -> dict[Speaker, Label]:
    return {
        speaker: Label(names.get(speaker, f"speaker{speaker.number + 1}"), speaker in names)
        for speaker in _speakers(recordings)
    }


def linked_labels(recordings: Mapping[str, Diarized], names: Mapping[Speaker, str]) -> dict[Speaker, Label]:
    """People are numbered in order of appearance. One whom the store names in some recordings has that name in all."""
    centres = {
        Speaker(recording, number): centre
        for recording, diarized in recordings.items()
        for number, centre in diarized.centres.items()
    }
    found = link(list(centres.values()), [speaker.recording for speaker in centres])
    person_of: dict[Speaker, object] = dict(zip(centres, found.tolist(), strict=True))
    people = defaultdict(list)
    for speaker in _speakers(recordings):
        people[person_of.get(speaker, speaker)].append(speaker)  # without a vector, they are nobody else
    taken = {(speaker.recording, name) for speaker, name in names.items()}
    labels = {}
    for number, speakers in enumerate(people.values(), 1):
        known = {names[speaker] for speaker in speakers if speaker in names}
        common = known.pop() if len(known) == 1 else None
        for speaker in speakers:
            name = names.get(speaker)
            if name is None and common and (speaker.recording, common) not in taken:
                name = common
                taken.add((speaker.recording, name))
            labels[speaker] = Label(name or f"speaker{number}", True)
    return labels
