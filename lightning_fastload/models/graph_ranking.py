"""Where true links rank among their negatives."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class LinkRanking(Metric):
    """The mean reciprocal rank, or with `hits` the share of links that rank no lower. A tie counts as half a place."""

    full_state_update = False
    higher_is_better = True

    ranks: list[Tensor]
    positive: list[Tensor]
    negative: list[Tensor]

    def __init__(self, hits: int | None = None) -> None:
        super().__init__()
        self.hits = hits
        for name in ("ranks", "positive", "negative"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, positive: Tensor, negative: Tensor) -> None:
        """`negative` has a row of scores for each link; if it is flat, all links rank among all of an epoch."""
        positive, negative = positive.detach().float(), negative.detach().float()
        own, none = negative.ndim == 2, positive[:0]
        ahead = (negative > positive[:, None]).sum(1) + (negative >= positive[:, None]).sum(1) if own else none
        # Every state gets a tensor, so that all ranks have something to gather.
        self.ranks.append(1 + ahead / 2)
        self.positive.append(none if own else positive)
        self.negative.append(none if own else negative)

    def compute(self) -> Tensor:
        positive, negative = dim_zero_cat(self.positive), dim_zero_cat(self.negative).sort().values
        behind = torch.searchsorted(negative, positive) + torch.searchsorted(negative, positive, right=True)
        ranks = torch.cat([dim_zero_cat(self.ranks), 1 + len(negative) - behind / 2])
        return (1 / ranks if self.hits is None else (ranks <= self.hits).float()).mean()
