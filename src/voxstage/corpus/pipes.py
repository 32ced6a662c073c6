"""Which files a wav.scp command reads, where its words show that for certain.

They do if it is a pipeline of known audio programs, after an optional `cd`. Its output is then the same as long as
the words and those files are. Of any other command nothing is known until it has run.
"""

import glob
import os
import re
import shlex
from typing import NamedTuple

from voxstage.corpus.mixes import Mix

AUDIO_PROGRAMS = {
    *("cat", "zcat", "gunzip", "gzip", "bzcat", "xzcat", "head", "tail", "dd", "tar", "unzip"),
    *("sox", "flac", "ffmpeg", "sph2pipe", "shorten", "lame", "mpg123", "opusdec", "oggdec", "faad"),
    *("wav-reverberate", "wav-copy"),
}
STREAMS = re.compile(r"/dev/(null|stdin|stdout|stderr)")
LISTS_OF_FILES = re.compile(r"^concat$|^@|\.(m3u8?|pls|txt|lst|ffconcat|cue|mpd)$", re.IGNORECASE)
MAY_NAME_FILES = re.compile(r"[/$`{*?\[]")
MIX_WORD = "<mix>"
PLAIN_OPERATORS = {"|", "<", ">", ">&"}


class PipeInputs(NamedTuple):
    words: list[str]  # with each file's suffix in place of its path
    files: list[str]


class _Unknown(Exception):
    pass


def pipe_inputs(command: str) -> PipeInputs | None:
    """None if the command may read something that its words do not show."""
    inputs = PipeInputs([], [])
    try:
        _add_pipeline(command, "", inputs)
    except (_Unknown, ValueError):
        return None
    return inputs if inputs.files else None


def _expand(word: str) -> str:
    return os.path.expanduser(os.path.expandvars(word))


def _add_pipeline(command: str, folder: str, inputs: PipeInputs) -> None:
    if mix := Mix.parse(command):
        _add_mix(mix, inputs)
        return
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    words = list(lexer)
    if len(words) > 3 and words[0] == "cd" and words[2] in ("&&", ";"):
        folder = os.path.join(folder, _expand(words[1]))
        words = words[3:]
    for before, word in zip(["|", *words], words, strict=False):
        if before == "|":
            if os.path.basename(word) not in AUDIO_PROGRAMS:
                raise _Unknown
            inputs.words.append(os.path.basename(word))
        elif word in PLAIN_OPERATORS or STREAMS.fullmatch(word):
            inputs.words.append(word)
        elif before == ">" or (word and not word.strip(lexer.punctuation_chars)):
            raise _Unknown
        else:
            _add_argument(word, folder, inputs)


def _add_mix(mix: Mix, inputs: PipeInputs) -> None:
    inputs.words.extend([MIX_WORD, mix.effects])
    for entry in mix.sounds:
        if entry.endswith("|"):
            _add_pipeline(entry[:-1].strip(), "", inputs)
        elif os.path.isfile(entry):
            inputs.files.append(entry)
        else:
            raise _Unknown
        inputs.words.append("<sound>")


def _add_argument(word: str, folder: str, inputs: PipeInputs) -> None:
    if LISTS_OF_FILES.search(word):
        raise _Unknown
    if files := _files_named(word, folder):
        inputs.files.extend(files)
        inputs.words.extend(f"<file{os.path.splitext(name)[1]}>" for name in files)
    elif "=" in word and not word.startswith("="):  # as in if=a.wav
        option, _, value = word.partition("=")
        inputs.words.append(f"{option}=")
        _add_argument(value, folder, inputs)
    elif word.rstrip().endswith("|"):  # Kaldi's programs take commands in place of files, with commas between
        for command in re.split(r"\|\s*,", word.rstrip()[:-1]):
            _add_pipeline(command, folder, inputs)
    elif MAY_NAME_FILES.search(_expand(word)):
        raise _Unknown
    else:
        inputs.words.append(_expand(word))


def _files_named(word: str, folder: str) -> list[str]:
    """The word may have been quoted, so it is tried as it stands before it is expanded."""
    for name in (word, _expand(word)):
        if os.path.isfile(path := os.path.join(folder, name)):
            return [path]
    matches = glob.glob(_expand(word), root_dir=folder or None) if re.search(r"[*?\[]", word) else []
    paths = [os.path.join(folder, name) for name in sorted(matches)]
    return paths if all(map(os.path.isfile, paths)) else []
