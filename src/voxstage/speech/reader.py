"""An utterance's samples as a model should get them: from the channel that has the speech, with any augmentation."""

from collections.abc import Iterator

import numpy as np

from voxstage.arrays import Array
from voxstage.corpus.audio import ALL, MIX, Audio, AudioReader
from voxstage.errors import BadAudio
from voxstage.long_arrays import Series
from voxstage.speech.channels import DifferentSpeech, choose_channel, most_spoken
from voxstage.speech.degradation import degrade
from voxstage.speech.detector import RATE

PIECE_SECONDS = 64  # a whole number of the detector's frames
MIN_MIX_SHARE = 0.25  # of the power that unrelated channels would keep; two then correlate at -0.75


class SpeechReader(AudioReader):
    def read_speech(self, audio: Audio, rate: int) -> tuple[Series, list[str]]:
        """Float32 samples, and remarks on what was done to them."""
        resolved, choice = self.with_channel(audio)
        samples, remarks = self.read(resolved, rate)
        if audio.effects:
            samples = degrade(samples[:], rate, audio.effects)
        return samples, [*remarks, *choice]

    def with_channel(self, audio: Audio) -> tuple[Audio, list[str]]:
        """With a channel that can be read, and a remark if that was a choice. Raises `DifferentSpeech`."""
        count = self.channels(audio)
        if audio.channel.isdigit():
            return audio, []
        if count == 1:
            return audio._replace(channel="0"), []
        if audio.channel == ALL:
            raise BadAudio(
                f"{audio.entry} has {count} channels, and one is needed here. "
                "`local/prepare_data.sh --channel all` makes each a recording of its own"
            )
        if audio.channel == MIX:
            self._check_mix(audio, count)
            return audio, []
        pieces = zip(*(self._pieces(audio, str(number)) for number in range(count)), strict=True)
        try:
            number = choose_channel(most_spoken(pieces))
        except DifferentSpeech as error:
            raise DifferentSpeech(f"{audio.entry}: {error}") from None
        return audio._replace(channel=str(number)), [f"channel {number} of {count} was used (see --channel)"]

    def _pieces(self, audio: Audio, channel: str) -> Iterator[Array]:
        seconds = self.seconds(audio)
        for start in range(0, max(1, int(seconds)), PIECE_SECONDS):
            is_last = start + PIECE_SECONDS >= int(seconds)
            end = audio.end if is_last else audio.start + start + PIECE_SECONDS
            yield self.read(audio._replace(start=audio.start + start, end=end, channel=channel), RATE)[0][:]

    def _check_mix(self, audio: Audio, count: int) -> None:
        def energy(channel: str) -> float:
            return sum(float(np.var(piece)) * len(piece) for piece in self._pieces(audio, channel) if len(piece))

        unrelated = sum(energy(str(number)) for number in range(count)) / count**2
        if energy(MIX) < MIN_MIX_SHARE * unrelated:
            raise BadAudio(
                f"{audio.entry}: its channels are out of phase, so they cancel in a mix. "
                "Leave out --channel mix, or name one channel"
            )
