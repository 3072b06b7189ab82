"""TorchRec's wrappers around the optimizers of a model's dense layers."""

from typing import Any

import torch

from . import _odd_training
from ._checks import check_close, check_equal
from ._compat import find
from ._counts import LOCAL
from ._inputs import LEARNING_RATE, dense

only_counts = LOCAL

_LIMIT = 0.1


class _Combined:
    check_other_inputs = staticmethod(_odd_training.optimizers)
    tier = "full"

    def combine(self, layers: int, width: int, groups: int, **options: Any) -> Any:
        self.gradient = dense(layers, width, width)
        self.weights = [torch.nn.Parameter(torch.zeros_like(part)) for part in self.gradient]
        for weights, gradient in zip(self.weights, self.gradient, strict=True):
            weights.grad = gradient.clone()
        named = [(f"layer{index}", weights) for index, weights in enumerate(self.weights)]
        keyed = find("optim.keyed", "KeyedOptimizerWrapper")

        def descent(parameters: Any) -> Any:
            return torch.optim.SGD(parameters, lr=LEARNING_RATE, **options)

        return find("optim.keyed", "CombinedOptimizer")(
            [(f"part{n}", keyed(dict(named[n::groups]), descent)) for n in range(groups)]
        )

    @staticmethod
    def bytes_needed(layers: int, width: int, *_: object) -> int:
        return 32 * layers * width**2


class Step(_Combined):
    """Each step goes through a combined optimizer, and usually clips the gradients first."""

    param_names = ["layers", "width", "groups", "clipping"]
    params = [[200], [16], [4], ["norm"]]
    choices = {"clipping": ["none", "norm", "value"]}

    def setup(self, layers: int, width: int, groups: int, clipping: str) -> None:
        self.optimizer = find("optim.clipping", "GradientClippingOptimizer")(
            self.combine(layers, width, groups),
            clipping=find("optim.clipping", "GradientClipping")(clipping),
            max_gradient=_LIMIT,
        )
        # The first step inspects the parameters.
        self.optimizer.step()

    def time_step(self, *_: object) -> None:
        self.optimizer.step()

    def check_output(self, _output: None, *params: Any) -> None:
        clipped = {
            "none": self.gradient,
            "norm": self.gradient * (_LIMIT / self.gradient.norm()).clamp(max=1),
            "value": self.gradient.clamp(-_LIMIT, _LIMIT),
        }[params[-1]]
        check_close("weights", torch.stack(self.weights), -2 * LEARNING_RATE * clipped, 1e-3)


class State(_Combined):
    """A checkpoint holds the optimizers' state under the names of the parameters."""

    param_names = ["layers", "width", "groups"]
    params = [[200], [16], [4]]

    def setup(self, *params: Any) -> None:
        self.trained = self.combine(*params, momentum=0.9)
        self.trained.step()
        self.restored = self.combine(*params, momentum=0.9)
        # The state to load into appears in the first step.
        for weights in self.weights:
            weights.grad.zero_()
        self.restored.step()

    def time_save_and_load(self, *_: object) -> None:
        self.restored.load_state_dict(self.trained.state_dict())

    def check_output(self, _output: None, layers: int, _width: int, groups: int) -> None:
        state = self.restored.state_dict()["state"]
        momenta = [state[f"part{n % groups}.layer{n}"]["momentum_buffer"] for n in range(layers)]
        check_equal("momenta", torch.stack(momenta), self.gradient)
