import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import run, table, write_audio
from voxstage.corpus.synthetic import utterance


@pytest.fixture
def server(tmp_path):
    """Serves a tiny LibriSpeech on loopback, and breaks each connection after a seventh of it."""
    for reader in (19, 26):
        write_audio(tmp_path / f"source/dev-clean/{reader}/7/{reader}-7-0000.flac", utterance(reader, 0))
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(tmp_path / "source", "LibriSpeech")
    content, starts = packed.getvalue(), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            starts.append(start := int(self.headers["Range"][6:-1]))
            self.send_response(206)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start : start + len(content) // 7 + 1])

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}", hashlib.md5(content).hexdigest(), starts
        httpd.shutdown()


def test_the_download_resumes_and_is_checked(server, tmp_path):
    url, md5, starts = server
    words = "local/download_librispeech.sh", "--url", url, tmp_path / "corpus"
    assert "Run again" in run(*words, status=1).text
    assert "MD5" in run(*words, status=1).text
    assert starts == sorted(set(starts))
    assert not (tmp_path / "corpus/LibriSpeech").exists()
    run(*words, "--md5", md5, status=1)
    run(*words, "--md5", md5)
    run(*words, "--md5", md5)
    assert len(starts) == 14
    assert table(tmp_path / "corpus/dev-clean/utt2spk") == {"19-7-0000": "19", "26-7-0000": "26"}


def test_voxceleb(tmp_path):
    for name in (
        "vox1/wav/id1/a-b/1.wav",
        "vox1/wav/id1/c/1.wav",
        "vox1/wav/id2/d/1.wav",
        "vox1/wav/id3/e/1.wav",
        "vox2/dev/aac/id4/f/1.m4a",
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    (trials := tmp_path / "veri_test2.txt").write_text("1 id1/a-b/1.wav id1/c/1.wav\n0 id1/c/1.wav id2/d/1.wav\n")
    run("local/prepare_voxceleb.sh", "--trials", trials, tmp_path / "test", tmp_path / "vox1")
    run("local/prepare_voxceleb.sh", "--exclude", trials, tmp_path / "train", tmp_path / "vox1", tmp_path / "vox2")
    assert (tmp_path / "test/trials").read_text() == "id1-a-b-1 id1-c-1 target\nid1-c-1 id2-d-1 nontarget\n"
    assert list(table(tmp_path / "test/spk2utt")) == ["id1", "id2"]
    assert list(table(tmp_path / "train/spk2utt")) == ["id3", "id4"]


@pytest.mark.parametrize(
    ("name", "kind"), [("../out", tarfile.REGTYPE), ("/out", tarfile.REGTYPE), ("a", tarfile.SYMTYPE)]
)
def test_an_archive_writes_only_plain_files_below_its_folder(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.type = kind
    with tarfile.open(tmp_path / "dev-clean.tar.gz", "w:gz") as packed:
        packed.addfile(member)
    md5 = hashlib.md5((tmp_path / "dev-clean.tar.gz").read_bytes()).hexdigest()
    assert "is no plain file below" in run("local/download_librispeech.sh", "--md5", md5, tmp_path, status=1).text
