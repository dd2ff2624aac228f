"""The pairwise ranking loss (Jin et al., 2022)."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def pairwise_loss(scores: Float[Tensor, " policy"], labels: Float[Tensor, " policy"]) -> Tensor:
    """Mean logistic loss over all pairs of policies; a tied pair has target one half."""
    first, second = torch.triu_indices(len(scores), len(scores), 1, device=scores.device)
    target = (1 + torch.sign(labels[first] - labels[second])) / 2
    return binary_cross_entropy_with_logits(scores[first] - scores[second], target.to(scores))
