import struct
import subprocess

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr

import voxstage
from tests.peers.media import joined, write_media
from tests.peers.places import KALDI
from tests.support import cosine, data_dir, recipe, vectors, write_audio
from voxstage.corpus.audio import Audio, AudioReader
from voxstage.corpus.sources import read_corpus
from voxstage.corpus.synthetic import utterance
from voxstage.errors import BadAudio

SPEECH = utterance(0, 0)[:32000]
OTHER = utterance(1, 0)[:32000]


def read(source, rate=16000, **fields):
    with AudioReader() as reader:
        return reader.read(Audio.from_entry(str(source))._replace(**fields), rate)


FORMS = [
    *(
        ("WAV", subtype)
        for subtype in (
            "PCM_U8",
            "PCM_16",
            "PCM_24",
            "PCM_32",
            "FLOAT",
            "DOUBLE",
            "ULAW",
            "ALAW",
            "IMA_ADPCM",
            "MS_ADPCM",
            "GSM610",
        )
    ),
    *((kind, "PCM_16") for kind in ("WAVEX", "RF64", "W64", "FLAC", "NIST", "AIFF", "AU")),
    *(("NIST", "ULAW"), ("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("M4A", "")),
]


@pytest.mark.parametrize(("kind", "subtype"), FORMS)
def test_each_form_is_read_and_seeks_and_its_truncation_is_noticed(tmp_path, kind, subtype):
    path = (
        write_media(tmp_path / "a.m4a", SPEECH, "aac", movflags="faststart")
        if kind == "M4A"
        else write_audio(tmp_path / "a", SPEECH, format=kind, subtype=subtype)
    )
    whole = read(path)[0]
    assert 0 <= len(whole) - len(SPEECH) < 1100
    assert cosine(whole[: len(SPEECH)], SPEECH) > 0.95
    np.testing.assert_array_equal(read(path, start=0.5, end=1.25)[0], whole[8000:20000])
    np.testing.assert_array_equal(read(f"cat {path} |")[0], whole)
    path.write_bytes(path.read_bytes()[: int(0.7 * path.stat().st_size)])
    with pytest.raises(BadAudio, match=r"truncated|damaged"):
        read(path)


def test_real_files_of_many_kinds(shared):
    seconds = {
        "stereo.opus": 1,
        "stereo.sph": 1,
        "stereo.wav": 1,
        "stereo_24bit.WAV": 1.115,
        "signed_24bit.wav": 1.136,
        "common_voice_en_651325.mp3": 2.38,
        "testing.m4a": 3.2,
    }
    for name, length in seconds.items():
        assert len(read(shared / "formats" / name)[0]) / 16000 == pytest.approx(length, abs=0.06), name
    assert cosine(read(shared / "formats/stereo_24bit.WAV")[0], read(shared / "formats/stereo_16bit.wav")[0]) > 0.9999


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_streamed_header_without_a_length(tmp_path, length):
    path = write_audio(tmp_path / "a.wav", SPEECH)
    whole, content = read(path)[0], path.read_bytes()
    path.write_bytes(content[:4] + struct.pack("<I", length) + content[8:40] + struct.pack("<I", length) + content[44:])
    np.testing.assert_array_equal(read(f"cat {path} |")[0], whole)


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_other_rates_are_resampled_and_remarked_on(tmp_path, rate):
    samples, remarks = read(write_audio(tmp_path / "a.wav", soxr.resample(SPEECH, 16000, rate), rate))
    assert cosine(samples, SPEECH) > 0.99
    assert f"from {rate}" in remarks[0]
    assert ("warning" in remarks[0]) == (rate < 16000)


def test_channels(tmp_path):
    both = np.column_stack([SPEECH, utterance(1, 0)[:32000]])
    path = write_audio(tmp_path / "a.wav", both, subtype="FLOAT")
    for channel, wanted in {"0": both[:, 0], "1": both[:, 1], "mix": both.mean(1)}.items():
        np.testing.assert_array_equal(read(path, channel=channel)[0], wanted)
    with pytest.raises(BadAudio, match="no channel 2"):
        read(path, channel="2")


def test_segments_that_end_late(tmp_path):
    path = write_audio(tmp_path / "a.wav", SPEECH)
    assert [len(read(path, start=1, end=end)[0]) for end in (2.005, 2.4, -1)] == [16000] * 3
    for start, end in ((1, 9), (2.1, 2.3)):
        with pytest.raises(BadAudio, match=r"outside the recording of 2\.000 s"):
            read(path, start=start, end=end)


def test_a_recording_is_decoded_once_for_all_its_segments(tmp_path):
    command = Audio(f"echo >> {tmp_path}/calls; cat {write_audio(tmp_path / 'a.wav', SPEECH)}", piped=True)
    with AudioReader() as reader:
        assert [len(reader.read(command._replace(start=n / 2, end=n / 2 + 0.5), 16000)[0]) for n in range(4)] == [
            8000
        ] * 4
    assert (tmp_path / "calls").read_text() == "\n"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("false |", r"false \|: the command exited with status 1"),
        ("no-such-program x |", "status 127: .*command not found"),
        ("false | cat |", "status 1"),
        ("true |", "wrote nothing"),
        ("echo hello |", "not audio"),
        ("/no/such.wav", "no such file"),
    ],
)
def test_failing_sources_say_why(entry, message):
    with pytest.raises(BadAudio, match=message):
        read(entry)


def test_samples_that_would_give_a_wrong_vector(tmp_path):
    for samples, message in ((SPEECH * 32768, "divide them by 32768"), (np.append(SPEECH, np.nan), "NaN")):
        with pytest.raises(BadAudio, match=message):
            read(write_audio(tmp_path / "a.wav", samples, subtype="FLOAT"))


def test_shorten_that_cannot_be_decoded_gives_the_line_that_works(tmp_path):
    header = "NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 8000\nsample_count -i 8000\n"
    header += "sample_n_bytes -i 2\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    (tmp_path / "a.sph").write_bytes(header.encode().ljust(1024) + b"ajkg\2" + bytes(100))
    with pytest.raises(BadAudio, match=r"sph2pipe -f wav -p .*a\.sph \|"):
        read(tmp_path / "a.sph")


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "a.wav", SPEECH)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.raises(BadAudio, match="not audio"):
        read(tmp_path / "list.wav")


def test_a_recording_past_the_limit_is_refused(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.flac", "w", 1000, 1) as sound:
        for _ in range(25):
            sound.write(np.zeros(3_600_000, np.int16))
    with pytest.raises(BadAudio, match="limit of 24 hours"):
        read(tmp_path / "a.flac")


def holds(samples, part):
    """Whether `part` is somewhere in it, at its own speed."""
    place = scipy.signal.correlate(samples, part, "valid").argmax()
    return cosine(samples[place : place + len(part)], part) > 0.9


@pytest.mark.parametrize(
    ("suffix", "codec", "first", "second"),
    [
        ("mp3", "libmp3lame", {}, {}),
        ("mp3", "libmp3lame", {}, {"rate": 44100, "layout": "stereo"}),
        ("mp3", "libmp3lame", {"rate": 44100, "layout": "stereo"}, {"rate": 22050}),
        ("aac", "aac", {}, {"rate": 32000}),
        ("opus", "libopus", {}, {}),
        ("flac", "flac", {}, {}),
        ("ogg", None, {}, {}),
    ],
)
def test_joined_files_are_read_whole_and_at_their_own_speeds(tmp_path, suffix, codec, first, second):
    parts = [
        write_media(path, samples, codec, **options) if codec else write_audio(path, samples)
        for path, samples, options in (
            (tmp_path / f"a.{suffix}", SPEECH, first),
            (tmp_path / f"b.{suffix}", OTHER, second),
        )
    ]
    samples = read(joined(tmp_path / f"both.{suffix}", *parts))[0]
    assert len(samples) / 16000 == pytest.approx(4.1, abs=0.11)
    assert holds(samples, SPEECH[4000:-4000])
    assert holds(samples, OTHER[4000:-4000])


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.webm", "libopus", {}),
        ("a.mkv", "aac", {"video_seconds": 3}),  # the picture goes on after the sound
        ("a.avi", "libmp3lame", {"video_seconds": 3}),
        ("a.avi", "pcm_s16le", {}),
        ("a.caf", "alac", {}),
        ("a.caf", "pcm_s16le", {}),
        ("a.flv", "aac", {}),
        ("a.mp4", "aac", {}),
    ],
)
def test_half_a_container_is_not_taken_for_all_of_it(tmp_path, name, codec, options):
    path = write_media(tmp_path / name, SPEECH, codec, **options)
    samples = read(path)[0]
    assert len(samples) / 16000 == pytest.approx(2, abs=0.15)
    assert holds(samples, SPEECH[4000:-4000])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(BadAudio, match=r"truncated|damaged"):
        read(path)


def test_a_second_audio_track_is_remarked_on(tmp_path):
    assert read(write_media(tmp_path / "a.mp4", SPEECH, "aac", tracks=2))[1] == ["the first of 2 audio tracks was used"]


def test_a_hole_in_an_mp3_is_noticed_and_a_latin1_tag_does_no_harm(tmp_path):
    path = write_media(tmp_path / "a.mp3", SPEECH, "libmp3lame", id3v2_version="0")
    content = path.read_bytes()
    path.write_bytes(content + b"TAGCaf\xe9".ljust(128, b"\0"))
    assert len(read(path)[0]) / 16000 == pytest.approx(2, abs=0.1)
    third = len(content) // 3
    path.write_bytes(content[:third] + bytes(third) + content[2 * third :])
    with pytest.raises(BadAudio, match="damaged"):
        read(path)


def test_small_errors_in_a_wav_header_and_large_ones(tmp_path):
    path = write_audio(tmp_path / "a.wav", SPEECH)
    whole, content = read(path)[0], path.read_bytes()

    def with_size(place, size):
        return content[:place] + struct.pack("<I", size) + content[place + 4 :]

    picture = bytes(range(256)) * 200
    for odd in (
        content[:-1],
        with_size(4, 36),  # of the file
        with_size(40, len(content)),  # of the audio
        with_size(28, 1),  # bytes a second
        content + b"ID3\3\0" + picture,
        with_size(4, len(content) + len(picture)) + b"id3 " + struct.pack("<I", len(picture)) + picture,
    ):
        path.write_bytes(odd)
        np.testing.assert_array_equal(read(path)[0][:31999], whole[:31999])
    for partial in (with_size(40, 16000), content + content):
        path.write_bytes(partial)
        with pytest.raises(BadAudio, match="the header is wrong, or files were joined"):
            read(path)
    path.write_bytes(with_size(40, 0)[:44])
    assert len(read(path)[0]) == 0


def test_wav_in_kaldis_archives(kaldi, tmp_path):
    files = [write_audio(tmp_path / f"{name}.wav", samples) for name, samples in (("a", SPEECH), ("b", OTHER))]
    plain = data_dir(tmp_path / "plain", wav_scp=[f"{path.stem} {path}" for path in files])
    (tmp_path / "packed").mkdir()
    copy = [KALDI / "wav-copy", "scp:plain/wav.scp", "ark,scp:packed/wav.ark,packed/wav.scp"]
    subprocess.run(copy, cwd=tmp_path, check=True, capture_output=True)
    entries = read_corpus(tmp_path / "packed").wav
    for path in files:
        np.testing.assert_array_equal(read(entries[path.stem])[0], read(path)[0])
    with pytest.raises(BadAudio, match="no WAV starts at that offset"):
        read(f"{tmp_path}/packed/wav.ark:5")
    recipe(tmp_path, tmp_path / "packed", "--stop-stage", 3)
    wanted = voxstage.load("mfcc-stats").embed_files(read_corpus(plain).wav.values())
    np.testing.assert_allclose(list(vectors(tmp_path / "exp/t/embedding.scp").values()), wanted, atol=1e-4)
    with pytest.raises(voxstage.VoxstageError, match="standard input"):
        read_corpus(data_dir(tmp_path / "stdin", wav_scp=["a -"]))
