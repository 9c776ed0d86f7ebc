"""Any head, trained by gradient descent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from probeworthy.model import ActivationSpec
from probeworthy.probes import Classifier, Head
from probeworthy.stats import Integers
from probeworthy.training.dataset import ActivationDataset
from probeworthy.training.extraction import Requirement
from probeworthy.training.fitting.config import DEFAULT_NETWORK, FullBatchConfig, MinibatchConfig
from probeworthy.training.fitting.descent import train_full_batch, train_minibatch
from probeworthy.training.fitting.preprocessing import isolate_training
from probeworthy.training.variants import CLEAN


@dataclass(frozen=True)
class NetworkMethod:
    """A head trained with Adam, with both classes weighted equally.

    Args:
        head_class: A subclass of `Head`, or a function from the hidden size to one's instance.
        spec: What it reads.
        config: The optimiser's settings.
        name: Its name in reports.
        description: A phrase for the report.
    """

    head_class: Callable[[int], Head]
    spec: ActivationSpec
    config: MinibatchConfig | FullBatchConfig = DEFAULT_NETWORK
    name: str = "network"
    description: str = "a network"

    def list_requirements(self) -> list[Requirement]:
        return [(CLEAN, self.spec)]

    def fit(
        self, dataset: ActivationDataset, subsets: Sequence[Integers], *, quick: bool = False
    ) -> list[Classifier]:
        return [self._fit_subset(dataset, samples) for samples in subsets]

    def _fit_subset(self, dataset: ActivationDataset, samples: Integers) -> Classifier:
        states, labels = dataset.get_states(self.spec, samples), dataset.labels[samples]
        with isolate_training(dataset.seed, dataset.device):
            head = self.head_class(states.hidden_size).to(dataset.device)
            if isinstance(self.config, FullBatchConfig):
                train_full_batch(head, states, labels, self.config)
            else:
                train_minibatch(head, states, labels, self.config)
        return Classifier(self.name, (self.spec,), head.cpu().eval().requires_grad_(False))
