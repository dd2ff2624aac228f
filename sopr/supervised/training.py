"""Training one encoder under the pairwise loss."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from itertools import product
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sopr.parallel import threaded
from sopr.supervised.encoder import Dropout, Encoder, Moments, moments_of
from sopr.supervised.loss import pairwise_loss
from sopr.supervised.representation import Clusters, pairs_on
from sopr.supervised.settings import SoprSettings

type Curves = dict[str, list[tuple[int, float]]]

MIN_VALIDATION = 5
"""With fewer validation policies than this, choosing a checkpoint by them is choosing by noise."""
PAIRS_AT_ONCE = 2**16
_PAIRS_A_JOB = 2**12
_VALIDATION_STATES = 2048


def backpropagate(
    encoder: Encoder, pairs: Tensor, labels: Tensor, drop: Dropout
) -> tuple[Tensor, Tensor]:
    """Set the parameters' gradients for one step; return the scores and the loss.

    A large step goes one policy at a time, keeping only the gradient of that policy's score. The
    loss's gradient is their sum, weighted by ∂loss/∂score, so no forward pass is run twice.
    """
    moments = moments_of(pairs)
    parameters = list(encoder.parameters())

    def forward(group: Tensor) -> Tensor:
        return cast(Tensor, encoder(group, moments, drop))

    def flat_gradient(scores: Tensor, weights: Tensor | None = None) -> Tensor:
        return torch.cat([g.ravel() for g in torch.autograd.grad(scores, parameters, weights)])

    def alone(policy: Tensor) -> tuple[Tensor, Tensor]:
        score = forward(policy)
        return score.detach(), flat_gradient(score)

    size = len(pairs) if pairs.is_cuda else max(1, _PAIRS_A_JOB // pairs[0, ..., 0].numel())
    if large := not pairs.is_cuda and pairs[..., 0].numel() > PAIRS_AT_ONCE:
        outputs, jacobian = zip(*threaded(alone, pairs.split(1)), strict=True)
    else:
        outputs = tuple(threaded(forward, pairs.split(size)))
    scores = torch.cat(outputs).detach().requires_grad_()
    loss = pairwise_loss(scores, labels)
    [slopes] = torch.autograd.grad(loss, scores)
    if large:
        total = slopes @ torch.stack(jacobian)
    else:
        jobs = list(zip(outputs, slopes.split(size), strict=True))
        total = torch.stack(threaded(lambda job: flat_gradient(*job), jobs)).sum(dim=0)
    gradients = total.split([parameter.numel() for parameter in parameters])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.view_as(parameter)
    return scores.detach(), loss.detach()


def mean_scores(
    encoder: Encoder, moments: Moments, subsets: np.ndarray, states: Tensor, actions: Tensor
) -> np.ndarray:
    """Each policy's score without dropout, averaged over the subsets. No two share a batch."""
    at_once = max(1, _PAIRS_A_JOB // subsets[0].size)
    batches = np.split(subsets, range(at_once, len(subsets), at_once))

    @torch.no_grad()
    def total(job: tuple[Tensor, np.ndarray]) -> float:
        [pairs] = pairs_on(job[1], states, job[0])
        return float(encoder(pairs, moments, Dropout()).sum())

    totals = threaded(total, list(product(actions.split(1), batches)))
    return np.asarray(np.reshape(totals, (len(actions), -1)).sum(axis=1) / len(subsets))


def pair_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    """The share of unequal pairs that are in the right order, each weighted by its gap in rank."""
    ranks = (labels[:, None] > labels).sum(axis=1)
    gaps = np.maximum(ranks[:, None] - ranks, 0)
    return float((gaps * (scores[:, None] > scores)).sum() / max(gaps.sum(), 1))


def train_encoder(
    encoder: Encoder,
    moments: Moments,
    clusters: Clusters,
    states: Tensor,
    actions: Tensor,
    labels: np.ndarray,
    held: np.ndarray,
    settings: SoprSettings,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Curves:
    """Train on the policies not `held`, and keep the checkpoint that ranks the held ones best."""
    device = actions.device
    training, validation = actions[~held], actions[held]
    # Only the order matters, and ranks are exact in float32.
    order = torch.tensor(np.unique(labels, return_inverse=True)[1], device=device).float()
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    optimiser = torch.optim.Adam(encoder.parameters(), settings.learning_rate, fused=True)
    checks = clusters.draw(min(16, max(1, _VALIDATION_STATES // settings.states)), rng)
    curves: Curves = defaultdict(list)
    best, kept = -np.inf, None
    for step in range(1, settings.steps + 1):
        pairs = pairs_on(clusters.draw(1, rng)[0], states, training)
        _, loss = backpropagate(encoder, pairs, order[~held], Dropout(settings.dropout, generator))
        optimiser.step()
        curves["loss/training"].append((step, loss.item()))
        due = step % settings.validate_every == 0 or step == settings.steps
        if due and held.sum() >= MIN_VALIDATION:
            scores = mean_scores(encoder, moments, checks, states, validation)
            accuracy = pair_accuracy(scores, labels[held])
            loss = pairwise_loss(torch.tensor(scores), order[held].cpu())
            curves["loss/validation"].append((step, loss.item()))
            curves["accuracy/validation"].append((step, accuracy))
            if accuracy >= best:
                best, kept = accuracy, deepcopy(encoder.state_dict())
        advance(1)
    if kept is not None:
        encoder.load_state_dict(kept)
    return curves
