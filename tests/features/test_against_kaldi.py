"""Each feature step beside Kaldi's program, on real speech. docs/kaldi.md states these tolerances."""

import numpy as np
import pytest
import soundfile

from tests.peers.places import ROOT
from tests.support import table, wav_copy
from voxstage.features.spectra import Fbank, Mfcc
from voxstage.features.temporal import Deltas, ShiftedDeltas, SlidingCmvn
from voxstage.features.vad import EnergyVad
from voxstage.kaldi.options import read_options


@pytest.fixture(scope="module")
def data(shared, tmp_path_factory):
    files = [*sorted(shared.glob("librispeech/*/*"))[::25], *sorted(shared.glob("speechocean/eval/*/*"))[::110]]
    return wav_copy(files, tmp_path_factory.mktemp("speech"))


@pytest.fixture(scope="module")
def mfcc(kaldi, data):
    command = f"compute-mfcc-feats --dither=0 --config={ROOT}/conf/mfcc.conf scp:{data}/wav.scp {{out}}"
    return kaldi.table(command, data)  # stays in data/out.ark


def parsed(options, defaults, folder):
    (folder / "options.conf").write_text("\n".join(options.split()))
    return read_options(folder / "options.conf", defaults)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Mfcc, ""),
        (Mfcc, "--low-freq=20 --high-freq=7600 --num-mel-bins=30 --num-ceps=24 --snip-edges=false"),
        (Mfcc, "--use-energy=false --cepstral-lifter=0 --window-type=hamming --high-freq=-400 --frame-length=20"),
        (Mfcc, "--htk-compat=true --use-energy=false --window-type=blackman"),
        (Mfcc, "--raw-energy=false --energy-floor=5000 --subtract-mean=true --window-type=hanning"),
        (Fbank, "--num-mel-bins=80"),
        (Fbank, "--use-energy=true --htk-compat=true --use-power=false --remove-dc-offset=false --frame-shift=12.5"),
        (Fbank, "--use-energy=true --preemphasis-coefficient=0 --window-type=rectangular --snip-edges=false"),
    ],
)
def test_spectra(kaldi, data, tmp_path, kind, options):
    program = f"compute-{kind.__name__.lower()}-feats"
    wanted = kaldi.table(f"{program} --dither=0 {options} scp:{data}/wav.scp {{out}}", tmp_path)
    for utt, path in table(data / "wav.scp").items():
        found = parsed(options, kind(), tmp_path).compute(soundfile.read(path, dtype="float32")[0])[0]
        # Kaldi's float32 FFT is off by a few hundredths in bands far below a frame's peak. The next test shows that
        # the error is not ours.
        np.testing.assert_allclose(found, wanted[utt], atol=0.1, rtol=0)
        assert np.abs(found - wanted[utt]).mean() < 2e-4


def test_filterbank_against_double_precision(data):
    import torch
    from torchaudio.compliance.kaldi import fbank

    for path in table(data / "wav.scp").values():
        samples = soundfile.read(path, dtype="float32")[0]
        wanted = fbank(torch.tensor(samples).double()[None] * 32768, num_mel_bins=80)
        np.testing.assert_allclose(Fbank(num_mel_bins=80).compute(samples)[0], wanted, atol=1e-2, rtol=0)


def test_an_fft_whose_size_is_no_power_of_two(kaldi, data, tmp_path):
    """Kaldi's own is too rough a reference there, so the usual bounds hold against double precision."""
    import torch
    from torchaudio.compliance.kaldi import mfcc

    options = "--htk-compat=true --use-energy=false --round-to-power-of-two=false --window-type=blackman"
    kaldis = kaldi.table(f"compute-mfcc-feats --dither=0 {options} scp:{data}/wav.scp {{out}}", tmp_path)
    for utt, path in table(data / "wav.scp").items():
        samples = soundfile.read(path, dtype="float32")[0]
        found = parsed(options, Mfcc(), tmp_path).compute(samples)[0]
        waveform = torch.tensor(samples).double()[None] * 32768
        exact = mfcc(waveform, htk_compat=True, round_to_power_of_two=False, window_type="blackman").numpy()
        np.testing.assert_allclose(found, exact, atol=0.1, rtol=0)
        assert np.abs(found - exact).mean() < 2e-4
        assert np.abs(found - exact).mean() < np.abs(kaldis[utt] - exact).mean() < 1e-3


@pytest.mark.parametrize(
    ("program", "options", "defaults"),
    [
        ("apply-cmvn-sliding", "--center=true --cmn-window=300", SlidingCmvn()),
        ("apply-cmvn-sliding", "--center=true --cmn-window=51 --norm-vars=true", SlidingCmvn()),
        ("apply-cmvn-sliding", "--center=false --cmn-window=200 --min-cmn-window=100", SlidingCmvn()),
        ("add-deltas", "--delta-window=3 --delta-order=2", Deltas()),
        ("add-deltas", "--delta-order=3", Deltas()),
        ("add-deltas-sdc", "", ShiftedDeltas()),
    ],
)
def test_steps_along_time(kaldi, data, mfcc, tmp_path, program, options, defaults):
    for utt, wanted in kaldi.table(f"{program} {options} ark:{data}/out.ark {{out}}", tmp_path).items():
        np.testing.assert_allclose(parsed(options, defaults, tmp_path).apply(mfcc[utt]), wanted, atol=5e-5, rtol=0)


@pytest.mark.parametrize(
    "options", ["--vad-energy-threshold=5.5", "--vad-frames-context=2 --vad-proportion-threshold=0.6"]
)
def test_vad(kaldi, data, mfcc, tmp_path, options):
    decisions = kaldi.table(f"compute-vad {options} ark:{data}/out.ark {{out}}", tmp_path)
    assert 0.2 < np.concatenate(list(decisions.values())).mean() < 0.95
    for utt, wanted in decisions.items():
        np.testing.assert_array_equal(parsed(options, EnergyVad(), tmp_path).decide(mfcc[utt][:, 0]), wanted != 0)
