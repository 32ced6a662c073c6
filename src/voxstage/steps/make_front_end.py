"""steps/make_front_end.sh"""

from pathlib import Path
from typing import Annotated, Literal

from voxstage.errors import require
from voxstage.extractors.folder import CARD, FRONT_END, read_card, write_card
from voxstage.features.frontend import FrontEnd
from voxstage.features.spectra import Fbank, Mfcc
from voxstage.features.vad import EnergyVad
from voxstage.pipeline.features import GIVEN, given_front_end, uses_own_features
from voxstage.pipeline.origin import check_feature_options
from voxstage.pipeline.recording import Step, recorded


@recorded("directory")
def make_front_end(
    step: Step,
    kind: Annotated[Literal["mfcc", "fbank"], "the kind of features"],
    options: Annotated[Path, "Kaldi's options for them"],
    directory: Annotated[Path, "where the front end goes"],
    *,
    vad_config: Annotated[Path, "Kaldi's VAD options"] = Path("conf/vad.conf"),
    train: Annotated[Path | None, "the training data; if it brings its own features, their options are used"] = None,
    use_feats: Annotated[bool, "the training data's features are used even though it has audio"] = False,
    stated: Annotated[bool, "<options> are known to be those of the training data's own features"] = False,
) -> str:
    """Describe the features of a model that is yet to be trained, for make_features.sh."""
    front_end = FrontEnd(
        step.read_options(options, Mfcc() if kind == "mfcc" else Fbank()), step.read_options(vad_config, EnergyVad())
    )
    if train:
        step.reads(train, probe=GIVEN, option="use" if use_feats else "")
    if train and uses_own_features(train, use_feats):
        given = given_front_end(train, front_end)
        if stated:
            check_feature_options(train, front_end)
        front_end = FrontEnd(given.analysis or (front_end.analysis if stated else None), given.vad)
    require(
        not (directory / CARD).exists() or read_card(directory)[0]["kind"] == FRONT_END, f"{directory} holds a model"
    )
    write_card(directory, FRONT_END, front_end)
    step.wrote(CARD)
    return ""
