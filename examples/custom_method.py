"""A method of your own: one linear probe on two layers, one of them behind a suffix.

python examples/custom_method.py PROMPTS MODEL OUTPUT_DIRECTORY
"""

import sys

import probeworthy as pw
from probeworthy.training import CLEAN, PerturbedRows
from probeworthy.training.methods import LinearMethod


class TokensAndSuffix:
    name = "tokens_and_suffix"
    description = "linear, on the mean token of an early layer and a suffix at a late one"

    def __init__(self, model):
        tokens = pw.ActivationSpec(model.get_layer_at_depth(0.3), span=None)
        fork = pw.Fork("assistant", "The user wants")
        self.specs = [tokens, pw.ActivationSpec(model.get_layer_at_depth(0.7), fork=fork)]
        self.typos = PerturbedRows("bundle")

    def list_requirements(self):
        return [(variant, spec) for variant in (CLEAN, self.typos) for spec in self.specs]

    def fit(self, dataset, subsets, *, quick=False):
        subsets = [[*clean, *dataset.get_variant_samples(self.typos, clean)] for clean in subsets]
        return LinearMethod(self.specs, penalty=100, name=self.name).fit(dataset, subsets)


prompts, model_name, output_directory = sys.argv[1:]
model = pw.load_model(model_name)
audit = pw.audit(prompts, model, heads=[TokensAndSuffix(model)], search=2)
audit.save(output_directory)  # then: probeworthy serve OUTPUT_DIRECTORY/probe
print(audit.results.verdict.headline)
