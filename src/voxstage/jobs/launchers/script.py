"""The script that a scheduler runs for each task."""

import shlex
from pathlib import Path

from voxstage.jobs.launchers.request import Request

ENVIRONMENT = "environment"
HIDE_GPUS = "export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-} # the task asked for no GPU"
# The status file is the only proof that a task ended. The script itself exits with 0 or 1, because Grid Engine
# gives 99 and 100 meanings of their own.
TEMPLATE = """\
#!/bin/bash
# Arguments: the name of the folder for status files, the attempt, and the task number for each array index.
# The environment is gone once the launcher has ended, and then no task may start.
. {folder}/"$1"/{environment} || exit 1
{hide_gpus}
sync={folder}/$1 attempt=$2
shift 2
index=${{{index_variable}:-1}}
task=${{!index}}
log={log}
job={command}
cd {cwd} || exit 1
[ -f ./path.sh ] && . ./path.sh
started=$(date +%s)
{{
  echo "# Running on $(hostname)"
  echo "# Started at $(date)"
  env | grep ^SLURM_ | sort | sed 's/^/# /'
  printf '# %s\\n' "$job"
}} >"$log"
(set -- && eval "$job") >>"$log" 2>&1
status=$?
{{
  echo "# Accounting: time=$(($(date +%s) - started)) threads={threads}"
  echo "# Finished at $(date) with status $status"
}} >>"$log"
echo "$status" >"$sync/.$task.$attempt" && mv "$sync/.$task.$attempt" "$sync/$task.$attempt"
[ "$status" = 0 ]
"""


def script_text(request: Request, index_variable: str, *, wants_gpu: bool) -> str:
    def with_task(text: str) -> str:
        return '"$task"'.join(map(shlex.quote, text.split(request.variable) if request.variable else [text]))

    return TEMPLATE.format(
        index_variable=index_variable,
        environment=ENVIRONMENT,
        hide_gpus="export VOXSTAGE_JOB_HAS_GPU=true" if wants_gpu else HIDE_GPUS,
        log=with_task(request.log_pattern),
        command=with_task(request.command_line),
        folder=shlex.quote(str(script_path(request).parent)),
        cwd=shlex.quote(str(Path.cwd())),
        threads=request.number("num_threads", 1),
    )


def script_path(request: Request) -> Path:
    """For the logs `d/log/x.JOB.log` it is `d/q/x.sh`."""
    folder, name = Path(request.log_pattern).parent, Path(request.log_pattern).name.removesuffix(".log")
    if request.variable:
        folder = Path(str(folder).replace(request.variable, ""))
        name = name.replace(f".{request.variable}", "").replace(request.variable, "")
    return ((folder.parent if folder.name == "log" else folder) / "q" / f"{name or 'job'}.sh").absolute()
