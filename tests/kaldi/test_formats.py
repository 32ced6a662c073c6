import pickle
from contextlib import suppress

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxstage.errors import VoxstageError
from voxstage.features.spectra import Mfcc
from voxstage.kaldi import models
from voxstage.kaldi.archives import Loader, encode, encode_packed, load_vectors, read_packed_rows, read_scp
from voxstage.kaldi.options import read_options, write_options
from voxstage.kaldi.tables import MAX_LINE, read_table, write_table
from voxstage.names import normal_form


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("formats") / "file"


def load(path, content, suffix=":2"):
    path.write_bytes(b"a " + content)
    with Loader() as loader:
        return loader.load("a", f"{path}{suffix}")


ids = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=8).map(normal_form)


@given(
    st.dictionaries(ids, ids),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n"]),
    st.sampled_from([" ", "\t", "  "]),
    st.booleans(),
)
def test_a_table_is_the_same_however_it_was_saved(scratch, rows, newline, gap, mark):
    scratch.write_bytes(("\ufeff" * mark + newline.join(f"{key}{gap}{value}" for key, value in rows.items())).encode())
    assert read_table(scratch, "<a> <b>") == rows
    write_table(scratch, rows)
    keys = [line.split(b" ")[0] for line in scratch.read_bytes().splitlines()]
    assert keys == sorted(key.encode() for key in rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1\nb 2\na 3", "line 3: the id a is a duplicate of line 1"),
        (b"a 1\nb", "line 2: expected '<a> <b>'"),
        ("a 1".encode("utf-16"), "save it as UTF-8"),
        ("é 1".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_table_errors_name_the_place(scratch, content, message):
    scratch.write_bytes(content)
    with pytest.raises(VoxstageError, match=message):
        read_table(scratch, "<a> <b>")


def test_an_endless_line_is_refused(scratch):
    scratch.write_bytes(b"x" * (MAX_LINE + 2))
    with pytest.raises(VoxstageError, match="limit"):
        read_table(scratch)


def test_option_files(scratch):
    scratch.write_bytes(
        b"\xef\xbb\xbf# note\r\n--num-ceps=7 # seven\r\n--snip_edges=false\r\n--use-energy\r\n--allow-downsample=true"
    )
    wanted = Mfcc(num_ceps=7, snip_edges=False)
    assert read_options(scratch, Mfcc(use_energy=False)) == wanted
    write_options(scratch, wanted)
    assert read_options(scratch, Mfcc()) == wanted
    for line, message in {
        "--num-cep=7": "did you mean --num-ceps",
        "--num-ceps=7.5": "whole number",
        "--num-ceps 7": "--key=value",
        "--num-ceps=99": "--num-mel-bins",
        "--vtln-warp=0.9": "not supported",
    }.items():
        scratch.write_text(line)
        with pytest.raises(VoxstageError, match=message):
            read_options(scratch, Mfcc())


@given(st.sampled_from(list(vars(Mfcc()))), st.text(max_size=5) | st.integers().map(str) | st.floats().map(str))
def test_any_option_value_works_or_is_refused(scratch, key, value):
    scratch.write_text(f"--{key}={value}", errors="replace")
    with suppress(VoxstageError), np.errstate(all="ignore"):
        options = read_options(scratch, Mfcc())
        assert options.compute(np.ones(3000, np.float32))[0].shape == (options.frames(3000), options.dim)


def test_the_vectors_that_kaldiio_misreads(scratch):
    np.testing.assert_array_equal(load(scratch, b" [ 0 0.5 1e-05 ]\n"), np.float32([0, 0.5, 1e-5]))
    np.testing.assert_array_equal(load(scratch, b"[\n 1 2\n 3 4 ]\n"), [[1, 2], [3, 4]])
    np.testing.assert_array_equal(load(scratch, encode(np.arange(12).reshape(4, 3)), ":2[1:2,0:1]"), [[3, 4], [6, 7]])
    kaldiio.save_mat(str(scratch), np.array([1.5, 2.5]))  # doubles, and no offset
    np.testing.assert_array_equal(load_vectors({"a": str(scratch)}), [[1.5, 2.5]])


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=9), st.booleans())
def test_vectors_survive_exactly_for_us_and_for_kaldiio(scratch, values, text):
    np.testing.assert_array_equal(load(scratch, encode(np.float32(values), text=text)), np.float32(values))
    np.testing.assert_array_equal(load_vectors({"a": f"{scratch}:2"})[0], np.float32(values))
    np.testing.assert_array_equal(next(kaldiio.load_ark(str(scratch)))[1], np.float32(values))


def test_packed_rows_equal_the_whole_entry(scratch):
    matrix = np.random.default_rng(0).normal(size=(50, 7))
    whole = load(scratch, encode_packed(matrix))
    np.testing.assert_allclose(whole, matrix, atol=1e-3)
    np.testing.assert_allclose(read_packed_rows(scratch, 2, 10, 5), whole[10:15], atol=1e-5)


def test_a_real_compressed_archive_reads_as_in_kaldi(shared, kaldi, tmp_path):
    archive = shared / "formats/raw_mfcc_mini_librispeech2.1.ark"
    key, wanted = next(iter(kaldi.table(f"copy-feats ark:{archive} {{out}}", tmp_path).items()))
    with Loader() as loader:
        np.testing.assert_allclose(loader.load(key, f"{archive}:{len(key) + 1}"), wanted, atol=1e-4)


def test_archives_and_scp_files_never_run_code(scratch, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "hit").touch, ()

    with pytest.raises(VoxstageError, match=r"a at .*:2"):
        load(scratch, b"PKL" + pickle.dumps(Trap()))
    scratch.write_text(f"a touch {tmp_path}/hit |\n")
    with pytest.raises(VoxstageError, match=r"only wav\.scp"):
        read_scp(scratch)
    assert not (tmp_path / "hit").exists()


@pytest.mark.parametrize(
    "content",
    [b"\0BFM \4\xff\xff\xff\x7f\4\xff\xff\xff\x7f", b"\0BFV \4\0\0\0\x10", b"\0BCM " + b"\x7f" * 16, b"[ 1 2"],
)
def test_damaged_headers_allocate_nothing(scratch, content):
    with pytest.raises(VoxstageError, match=r"truncated|limit"):
        load(scratch, content)


GMM = models.DiagGmm(np.array([0.3, 0.7]), np.array([[1.0, 2], [3, 4]]), np.array([[1.0, 2], [0.5, 4]]))
FILES = [
    (models.write_diag_gmm, models.read_diag_gmm, GMM),
    (models.write_full_gmm, models.read_full_gmm, GMM.to_full()),
    (
        models.write_extractor,
        models.read_extractor,
        models.TotalVariability(GMM.weights, np.ones((2, 2, 3)), GMM.to_full().precisions, 100.0),
    ),
    (models.write_plda, models.read_plda, models.Plda(np.ones(2), GMM.means, np.array([2.0, 1]))),
]


@pytest.mark.parametrize(("write", "read", "model"), FILES)
@given(st.data())
def test_models_survive_and_damage_is_refused_cleanly(scratch, write, read, model, data):
    write(scratch, model)
    for name, value in vars(read(scratch)).items():
        np.testing.assert_allclose(value, getattr(model, name), rtol=1e-6)
    whole = scratch.read_bytes()
    place = data.draw(st.integers(0, len(whole) - 3))
    scratch.write_bytes(whole[:place])
    with pytest.raises(VoxstageError):
        read(scratch)
    scratch.write_bytes(whole[:place] + data.draw(st.binary(min_size=1, max_size=4)) + whole[place + 1 :])
    with suppress(VoxstageError), np.errstate(all="ignore"):
        assert type(read(scratch)) is type(model)
