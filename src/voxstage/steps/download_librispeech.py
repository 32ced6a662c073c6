"""local/download_librispeech.sh"""

import shutil
import tarfile
from pathlib import Path
from typing import Annotated, Literal

from voxstage.corpus.download import download
from voxstage.corpus.folder import read_folder
from voxstage.errors import VoxstageError
from voxstage.jobs.lock import locked
from voxstage.pipeline.data_dirs import write_corpus

LIBRISPEECH_MD5 = {"dev-clean": "42e2234ba48799c1f50f24a7926300a1", "test-clean": "32fa31d27d2e1cad72775fee3f4849a9"}


def _unpack(packed: tarfile.TarFile, folder: Path) -> None:
    """Plain files alone, and only below the folder. tarfile's own filter needs Python 3.11.4."""
    for member in packed:
        if member.isdir():
            continue
        name = Path(member.name)
        content = packed.extractfile(member) if member.isfile() else None
        if content is None or name.is_absolute() or ".." in name.parts:
            raise tarfile.TarError(f"{member.name} is no plain file below its folder")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as stream:
            shutil.copyfileobj(content, stream)


def download_librispeech(
    directory: Annotated[Path, "where the audio and the data directory <part> go"],
    *,
    part: Annotated[
        Literal["dev-clean", "test-clean"], "each has 40 speakers and 5 hours, in about 340 MB"
    ] = "dev-clean",
    url: Annotated[str, "the folder that holds <part>.tar.gz"] = "https://www.openslr.org/resources/12",
    md5: Annotated[str, "the archive's MD5 sum, if it is not the published one"] = "",
) -> None:
    """Download a small part of LibriSpeech (CC BY 4.0), check it and prepare it. It goes on where it stopped."""
    audio = directory / "LibriSpeech" / part
    archive = directory / f"{part}.tar.gz"
    scratch = directory / ".unpacking"
    with locked(directory):
        if not audio.is_dir():
            download(f"{url.rstrip('/')}/{archive.name}", archive, md5 or LIBRISPEECH_MD5[part])
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                with tarfile.open(archive) as packed:
                    _unpack(packed, scratch)
            except tarfile.TarError as error:
                raise VoxstageError(f"{archive} cannot be unpacked: {error}") from None
            audio.parent.mkdir(exist_ok=True)
            (scratch / "LibriSpeech" / part).rename(audio)  # whole or not at all
            shutil.copytree(scratch / "LibriSpeech", audio.parent, dirs_exist_ok=True)  # the licence and the credits
            shutil.rmtree(scratch)
            archive.unlink()
        write_corpus(read_folder(audio), directory / part)
