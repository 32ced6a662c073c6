"""steps/score.sh"""

from pathlib import Path
from typing import Annotated

from voxstage.corpus.training_record import TrainingRecord
from voxstage.errors import require
from voxstage.files import read_json, write_json
from voxstage.pipeline.backend_steps import CHOICE, Input, watch_backend
from voxstage.pipeline.recording import Step, recorded
from voxstage.pipeline.trained import drafted
from voxstage.pipeline.vector_folder import watch_vectors
from voxstage.scoring.held_out import Verdict, judge
from voxstage.scoring.plots import PLOTS
from voxstage.scoring.vectors import Vectors
from voxstage.tasks import TASKS, TaskName
from voxstage.tasks.base import BackendOptions, Evaluation, Request, TrialOptions

OUTPUTS = ("scores", "llr", "predictions", PLOTS, "results.json")


@recorded("directory", heavy=True, prints=True)
def score(
    step: Step,
    source: Input,
    vectors: Annotated[Path, "the test side: a folder with embedding.scp, or an scp file"],
    directory: Annotated[Path, "where scores, results.json and, if calibrated, llr go"],
    *,
    task: TaskName = "speaker",
    options: TrialOptions,
    compare: Annotated[Path | None, "the backends/ of choose_backend.sh: measure each of those too"] = None,
    labelled_only: Annotated[
        bool, "score nothing, and end well, if there are no trials and the labels give none"
    ] = False,
) -> str:
    """Score trials or languages, and measure the result if there are labels."""
    TASKS[task].check(BackendOptions(), options)
    is_output = options.trials is not None and options.trials.resolve() in {
        (directory / name).resolve() for name in OUTPUTS
    }
    require(not is_output, f"{options.trials} is also an output; name another folder")
    backends = [None if source == "cosine" else Path(source)]
    if compare:
        step.reads(compare / CHOICE)
        backends += [compare / name for name in read_json(compare / CHOICE)["names"]]
    for folder in filter(None, backends):
        watch_backend(step, folder)
    options.watch(step)
    test_key = watch_vectors(step, vectors)
    test = Vectors.read(vectors)
    with drafted(step) as draft:
        evaluation = TASKS[task].score(Request(backends, test, test_key, options, labelled_only), draft)
        caveats = []
        if evaluation.systems:
            verdict = _verdict(test, evaluation)
            caveats = [*(verdict.caveats if evaluation.systems[0].figures else []), *evaluation.caveats]
            model = {name: value for name, value in vars(test.made_by).items() if name != "held_out"}
            systems = [system.to_json(model | {"dim": test.matrix.shape[1]}) for system in evaluation.systems]
            about = {
                "held_out": verdict.is_held_out,
                "caveats": caveats,
                "utterances": len(test.ids),
                "skipped_utterances": len(test.skipped),
            }
            write_json(draft / "results.json", {"task": task, **systems[0], **about, "systems": systems})
        (directory / "results.json").unlink(missing_ok=True)  # it must never be found beside other scores
        for name in OUTPUTS:
            if (draft / name).exists():
                (draft / name).replace(directory / name)
            else:
                (directory / name).unlink(missing_ok=True)
    step.wrote(*OUTPUTS)
    return "\n".join([*evaluation.headlines, *caveats])


def _verdict(test: Vectors, evaluation: Evaluation) -> Verdict:
    guessed = set(test.table("utt2labeller").values())
    flaws = [f"The speaker labels come from {' and '.join(sorted(guessed))}"] if guessed else []
    trained = {"extractor": TrainingRecord.read(test.folder), "back end": evaluation.backend_record}
    return judge(evaluation.scored, trained, [*flaws, *evaluation.flaws])
