"""steps/train_ecapa.sh"""

from voxstage.pipeline.networks import Data, NetworkOptions, Output, train_network
from voxstage.pipeline.recording import Step, recorded
from voxstage.tasks import TASKS, TaskName


@recorded("directory", ignored=())  # a GPU changes the network's default size
def train_ecapa(
    step: Step, data: Data, directory: Output, *, task: TaskName = "speaker", options: NetworkOptions
) -> str:
    """Train or fine-tune an ECAPA-TDNN network. A killed training goes on from its last checkpoint."""
    return train_network(step, "ecapa", data, options, TASKS[task].classes, languages=TASKS[task].reads_languages)
