"""From what the user calls a model to its files on disk. The hub is asked only for what its cache lacks."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from voxstage.console import say
from voxstage.errors import VoxstageError, some

HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>[^@]+))?(?:@(?P<revision>[\w./-]+))?", re.ASCII)


class Named(NamedTuple):
    hub_id: str
    dim: int
    licence: str
    eer: str  # on VoxCeleb1-O, as its makers publish it
    rate: int = 16000


NAMED = {
    "ecapa": Named("speechbrain/spkrec-ecapa-voxceleb", 192, "Apache-2.0", "0.90 % (cosine), 0.80 % (s-norm)"),
    "xvector": Named("speechbrain/spkrec-xvect-voxceleb", 512, "Apache-2.0", "3.23 % (PLDA; far worse by cosine)"),
    "resnet34": Named(
        "Wespeaker/wespeaker-voxceleb-resnet34-LM", 256, "CC BY 4.0", "0.80 % (cosine), 0.72 % (AS-norm)"
    ),
    "wavlm": Named("microsoft/wavlm-base-plus-sv", 512, "CC BY-SA 3.0", "not known"),
}
PUBLISHERS = {"facebook", "onnx-community", "openai", *(model.hub_id.partition("/")[0] for model in NAMED.values())}
NO_DOWNLOAD = "use --extractor ivector or mfcc-stats, which need no download"


class _Wanted(NamedTuple):
    repository: str
    file: str | None
    revision: str | None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "voxstage"


def locate(name: str | os.PathLike[str], instead: str = NO_DOWNLOAD) -> Path:
    """A name from `NAMED`, a path, or `owner/name[/file][@revision]` on the Hugging Face hub.

    `instead` is the advice for a user who cannot download it.
    """
    if not (isinstance(name, str) and name in NAMED) and (path := Path(name).expanduser()).exists():
        # A link to a file is followed only while it has no suffix: the hub's cache keeps files under bare digests.
        while path.is_symlink() and path.is_file() and not path.suffix:
            path = path.parent / path.readlink()
        return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    text = os.fspath(name)
    match = HUB_ID.fullmatch(NAMED[text].hub_id if text in NAMED else text)
    no_model = f"there is no model {text!r}: give a name ({', '.join(NAMED)}), a hub id, or a path that exists"
    if match is None or ".." in text:
        raise VoxstageError(no_model)
    wanted = _Wanted(match["repository"], match["file"], match["revision"])
    if found := _cached(wanted):
        return found
    # A mistyped path must not go to the hub, where anyone may have a model of that name.
    owner = wanted.repository.partition("/")[0]
    if os.path.isdir(owner) and owner not in PUBLISHERS and not wanted.revision:
        raise VoxstageError(f"{no_model}. There is a folder {owner} here; if the hub is meant, write {text}@main")
    return _download(wanted, instead)


def revision_of(path: Path) -> str | None:
    """The commit, if the path lies in the hub's cache."""
    match = re.search(r"/snapshots/([0-9a-f]{40})(/|$)", str(path))
    return match[1] if match else None


def pinned(name: str, path: Path) -> str:
    """A name that will mean this very model later, and from any folder."""
    revision = revision_of(path)
    if revision and (name in NAMED or not Path(name).exists()):
        return f"{NAMED[name].hub_id if name in NAMED else name.partition('@')[0]}@{revision}"
    return str(path)


def _model_files(wanted: _Wanted, listing: list[str]) -> tuple[list[str], str]:
    """Its files, and the path that is the model. The file that marks its family is last, so that it is fetched last."""

    def ending(*suffixes: str) -> list[str]:
        return [name for name in listing if name.endswith(suffixes) and "/" not in name]

    def closing_with(mark: str, others: list[str]) -> list[str]:
        return [*(name for name in others if name != mark), mark]

    if file := wanted.file:
        if file not in listing:
            raise VoxstageError(f"{wanted.repository} has no file {file}")
        return closing_with(file, ending(".ckpt", ".py") if file.endswith(".yaml") else []), file
    if "hyperparams.yaml" in listing and ending(".ckpt"):
        return closing_with("hyperparams.yaml", ending(".yaml", ".ckpt", ".py")), ""
    weights = ending(".safetensors") or ending("pytorch_model.bin")
    if {"preprocessor_config.json", "config.json"} <= set(listing) and weights:
        return closing_with("config.json", [*ending("config.json", ".index.json"), *weights]), ""
    graphs = [name for name in listing if name.endswith(".onnx")]
    if len(graphs) == 1:
        return graphs, graphs[0]
    advice = f"name one, as {wanted.repository}/<file>: {some(graphs)}" if graphs else "see docs/models.md"
    raise VoxstageError(f"{wanted.repository} does not hold one model of a known family; {advice}")


def _model_in(snapshot: Path, wanted: _Wanted) -> Path | None:
    """None if this folder of the hub's cache lacks the model's files."""
    listing = [str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file()]
    with suppress(VoxstageError):
        return snapshot / _model_files(wanted, listing)[1]
    return None


def _snapshots(repository: str) -> list[Path]:
    from huggingface_hub.constants import HF_HUB_CACHE

    return sorted(Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}").glob("snapshots/*"))


def _cached(wanted: _Wanted) -> Path | None:
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        # With no file asked for, it does not insist on those that `hf download --include` has left out.
        folder = snapshot_download(
            wanted.repository, revision=wanted.revision, allow_patterns=[], local_files_only=True
        )
        if model := _model_in(Path(folder), wanted):
            return model
    if wanted.revision not in (None, "main"):
        return None
    # What was fetched by its commit has no record of being main.
    models = [model for snapshot in _snapshots(wanted.repository) if (model := _model_in(snapshot, wanted))]
    return models[0] if len(models) == 1 else None


def _download(wanted: _Wanted, instead: str) -> Path:
    import huggingface_hub

    repository = wanted.repository
    say(f"Fetching {repository} from the Hugging Face hub")
    try:
        info = huggingface_hub.model_info(repository, revision=wanted.revision, timeout=30)
        files, entry = _model_files(wanted, [sibling.rfilename for sibling in info.siblings or []])
        revision = wanted.revision  # by its name for the first file, so that the cache notes which commit that is
        for name in files:
            path = Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
            snapshot = path.parents[name.count("/")]
            revision = snapshot.name
    except VoxstageError:
        raise
    except Exception as error:  # the client has many kinds, and its HTTP library's show through
        commits = some(path.name for path in _snapshots(repository))
        held = f"The cache has {commits}: not one whole model, or several to choose from with @<commit>.\n"
        raise VoxstageError(
            f"{repository} could not be downloaded: {' '.join(str(error).split())[:300]}\n{held if commits else ''}"
            "No other model is used in its place. The ways on:\n"
            "  - check the name, the network and, for a gated model, HF_TOKEN; HF_ENDPOINT names a mirror\n"
            "  - download it on another machine, and copy HF_HOME here, or give the model's folder\n"
            f"  - {instead}"
        ) from None
    return snapshot / entry
