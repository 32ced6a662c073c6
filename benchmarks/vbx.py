"""Our clustering beside VBx, with all else the same: segmentation, vectors and reconstruction.

python -m benchmarks.vbx WORK

VBx is pyannote.audio's, which has no HMM. It starts from average linkage, and gets a PLDA that is trained on the pieces
of other speakers' conversations. Its settings are the best of a grid on the very recordings that are scored.
"""

import itertools
import runpy

import numpy as np
import soundfile
from scipy.cluster.hierarchy import fcluster, linkage

from benchmarks.diarization import MODELS, audio, from_each_source, install, rates, report, talks, together
from benchmarks.measure import run_parts
from tests.peers.conversations import assemble, played_again
from tests.peers.places import SHARED
from voxstage.corpus.rttm import Turn, read_rttm, write_rttm
from voxstage.diarization.analysis import Analyser, Windowing
from voxstage.diarization.clustering import Clustering
from voxstage.diarization.diarizer import Diarizer
from voxstage.diarization.groups import Groups
from voxstage.diarization.segmentation import DEFAULT_MODEL, SegmentationModel, find_segmentation_model, start_of
from voxstage.diarization.variability import Variability
from voxstage.extractors.registry import ModelOptions, find_model
from voxstage.scoring.backend import fit_backend

FIRST_GROUPS = 20
ACOUSTIC_SCALES, SPEAKER_REGULARISERS = (0.03, 0.07, 0.15, 0.3, 0.6), (0.4, 0.8, 1.5, 3, 6, 12, 24)  # Fa and Fb
MIN_SECONDS = 1.0


def analyses(folder, analyser):
    for path in audio(folder):
        samples, rate = soundfile.read(path, dtype="float32")

        def read(channel, start, end, _):
            return samples[round(start * rate) : round(end * rate)]

        yield path.stem, analyser.analyse(read, len(samples) / rate, {"": None}, {}, lambda share: None)


def train_plda(work, analyser):
    vectors, speakers = [], []
    for seed, source in enumerate(("chapters/train", "speechocean/train")):
        options = "--overlap", 0, "--noise", SHARED / "noise", "--seed", seed
        folder = assemble(SHARED / source, work / "plda" / source, 20, 60, 4, *options)
        reference = read_rttm(folder / "reference.rttm")
        for name, analysis in analyses(folder, analyser):
            pieces = analysis.pieces[analysis.pieces.seconds >= MIN_SECONDS]
            for (start, end), vector in zip(start_of(pieces.spans), pieces.vectors, strict=True):
                for turn in reference[name]:
                    if turn.start - 0.2 <= start and end <= turn.end + 0.2:
                        vectors.append(vector)
                        speakers.append(source + turn.speaker)
    return fit_backend("plda", np.array(vectors), np.unique(speakers, return_inverse=True)[1])


def write(path, results):
    turns = {name: [Turn(*turn[:2], str(turn.speaker)) for turn in found.turns] for name, found in results.items()}
    write_rttm(path, turns)
    return path


def vbx(work):
    install(work, "pyannote")
    cluster_vbx = runpy.run_path(work / "pyannote/pyannote/audio/utils/vbx.py")["cluster_vbx"]
    sets = {
        "real": together(work / "real", [SHARED / "meetings", SHARED / "conversations"]),
        "synthetic": from_each_source(work / "synthetic", talks),
        "played again": played_again(SHARED / "chapters/eval", work / "vbx again", 10),
    }
    segmentation = SegmentationModel(find_segmentation_model(DEFAULT_MODEL), "cpu")
    analyser = Analyser(find_model(MODELS["CAM++"](), ModelOptions()), "cpu", Windowing(), segmentation)
    backend = train_plda(work, analyser)

    def with_vbx(diarizer, fa, fb):
        pieces = diarizer.analysis.pieces
        long = pieces[pieces.seconds >= MIN_SECONDS]
        first = fcluster(linkage(long.vectors, "average", "cosine"), FIRST_GROUPS, "maxclust") - 1
        projected = (backend.project(long.vectors) - backend.plda.mean) @ backend.plda.transform.T
        labels = cluster_vbx(first, projected, backend.plda.psi, Fa=fa, Fb=fb)[0].argmax(1)
        return diarizer.reconstruct(Groups.of(long, labels, Variability.of(pieces), 1), FIRST_GROUPS)

    for name, folder in sets.items():
        diarizers = {key: Diarizer(analysis, 1.0) for key, analysis in analyses(folder, analyser)}
        results = {key: diarizer.diarize(Clustering()) for key, diarizer in diarizers.items()}
        report(f"{name}, ours", folder, write(folder / "ours.rttm", results))
        grid = [
            write(folder / f"vbx/Fa={fa},Fb={fb}.rttm", {key: with_vbx(own, fa, fb) for key, own in diarizers.items()})
            for fa, fb in itertools.product(ACOUSTIC_SCALES, SPEAKER_REGULARISERS)
        ]
        best = min(grid, key=lambda rttm: rates(folder, rttm)["der"])
        report(f"{name}, VBx {best.stem}", folder, best)


if __name__ == "__main__":
    run_parts(vbx)
