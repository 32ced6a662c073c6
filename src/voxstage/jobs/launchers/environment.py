"""The environment that a cluster's tasks get: the submitter's, whatever the site's config exports."""

import os
import re
import shlex
from pathlib import Path

# These describe this machine, this shell or a job that the submitter itself runs in.
LOCAL = re.compile(
    r"(SLURM|SRUN|SALLOC|SGE|PBS|LSB|PMIX?|SSH|BASH|DBUS|XDG_SESSION|TMUX)(_.*)?|(CUDA|ROCR|NVIDIA)_VISIBLE_DEVICES"
    r"|GPU_DEVICE_ORDINAL|\w+_NUM_THREADS|JOB_(ID|NAME|SCRIPT)|N(SLOTS|HOSTS|QUEUES)|QUEUE|PE(_HOSTFILE)?|RESTARTED"
    r"|TMP(DIR)?|TEMP|HOST(NAME)?|XDG_RUNTIME_DIR|KRB5CCNAME|DISPLAY|STY|(OLD)?PWD|SHLVL|SHELLOPTS|BASHOPTS|E?UID|PPID|_"
    r"|VOXSTAGE_JOB_HAS_GPU"
)
SECRET_NAME = re.compile(r"TOKEN(?!IZER)|SECRET|PASS(WORD|WD|PHRASE)|CREDENTIAL|(^|_)(KEY|PASS|PAT|AUTH)(_|$)|APIKEY")
SECRET_VALUE = re.compile(r"://[^/\s]*@")  # an address with a password


def write_environment(path: Path, then: str = "") -> None:
    """As shell text that only its owner can read. It lies on a shared disk, so secrets are left out all the same."""
    lines = [
        f"export {name}={shlex.quote(value)}\n"
        for name, value in os.environ.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        and not (LOCAL.fullmatch(name) or SECRET_NAME.search(name.upper()) or SECRET_VALUE.search(value))
    ]
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
        stream.write(os.fsencode("".join([*lines, then])))
