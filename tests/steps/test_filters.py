"""Kaldi's line filters, as its recipes call them."""

import subprocess

import pytest

from tests.peers.places import ROOT

FILES = {
    "ids": b"\xef\xbb\xbfb extra\r\n\r\nJos\xc3\xa9\r\n",  # as Windows saves it
    "table": b"a 1\nb  caf\xe9 au lait\nJose\xcc\x81 3",  # Latin-1 text, a Mac's accent, and no last line break
    "langs": b"english 0\nchinese 1\n",
    "map": b"eng english\ncmn chinese.mandarin\nnone\n",
    "utt2lang": b"u1 chinese.mandarin.taiwan\nu2 english\nu3 farsi\n",
}


def shell(folder, line):
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    for name in ("utils", "lid"):
        (folder / name).symlink_to(ROOT / name)
    result = subprocess.run(["bash", "-o", "pipefail", "-c", line], cwd=folder, capture_output=True, check=False)
    assert b"Traceback" not in result.stderr
    return result


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("utils/filter_scp.pl ids table", b"b  caf\xe9 au lait\nJose\xcc\x81 3\n"),
        ("utils/filter_scp.pl --exclude - table <ids", b"a 1\n"),
        ("utils/filter_scp.pl -f 2 langs <(lid/remove_dialect.pl utt2lang)", b"u1 chinese\nu2 english\n"),
        ("echo eng cmn none x | utils/apply_map.pl -f 2- --permissive map", b"eng chinese.mandarin x\n"),
        ("echo eng cmn x | utils/apply_map.pl -f -2 map", b"english chinese.mandarin x\n"),
        ("echo u english x | utils/sym2int.pl --map-oov chinese -f 2-3 langs -", b"u 0 1\n"),
        ("printf '1 0\\n\\n0' | utils/int2sym.pl langs", b"chinese english\n\nenglish\n"),
        ("printf 'z2 z\\na1 a\\nz1 z\\n' | perl utils/utt2spk_to_spk2utt.pl", b"z z2 z1\na a1\n"),
        ("echo z z2 z1 | utils/spk2utt_to_utt2spk.pl", b"z2 z\nz1 z\n"),
    ],
)
def test_what_a_filter_prints(tmp_path, line, wanted):
    result = shell(tmp_path, line)
    assert (result.returncode, result.stdout) == (0, wanted)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("utils/apply_map.pl -f 2 map <utt2lang", b"standard input, line 1: chinese.mandarin.taiwan is not in map"),
        ("utils/sym2int.pl -f 0 langs utt2lang", b"-f takes fields counted from 1"),
        ("utils/int2sym.pl map ids", b"map, line 1: expected a whole number"),
        ("utils/filter_scp.pl -f 3 ids table", b"table, line 1: expected '3 fields or more'"),
        ("utils/filter_scp.pl absent table", b"absent: No such file"),
        ("utils/utt2spk_to_spk2utt.pl table", b"table, line 2: expected '<utt> <speaker>'"),
    ],
)
def test_bad_input_is_named(tmp_path, line, cause):
    result = shell(tmp_path, line)
    assert result.returncode == 1
    assert cause in result.stderr
