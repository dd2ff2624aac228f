"""Training one encoder under the pairwise loss."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from sopr.supervised.encoder import Dropout, Encoder, Moments, moments_of
from sopr.supervised.layout import Layout
from sopr.supervised.loss import pairwise_loss
from sopr.supervised.representation import Pool, pairs_on
from sopr.supervised.settings import SoprSettings

type Curves = dict[str, list[tuple[int, float]]]

MIN_VALIDATION = 5
"""With fewer validation policies than this, choosing a checkpoint by them is choosing by noise."""
SLOTS_AT_ONCE = 2**15
_VALIDATION_STATES = 2048


def backpropagate(
    encoder: Encoder, pairs: Tensor, labels: Tensor, layout: Layout, drop: Dropout
) -> tuple[Tensor, Tensor]:
    """Set the parameters' gradients for one step; return the scores and the loss.

    A large step goes one policy at a time, keeping only the gradient of that policy's score. The
    loss's gradient is their sum, weighted by ∂loss/∂score, so no forward pass is run twice.
    """
    moments = moments_of(pairs[:, layout.real])
    parameters = list(encoder.parameters())
    if pairs.is_cuda or len(pairs) * len(layout.rows) <= SLOTS_AT_ONCE:
        scores = encoder(pairs, layout, moments, drop)
        loss = pairwise_loss(scores, labels)
        gradients: Sequence[Tensor] = torch.autograd.grad(loss, parameters)
    else:
        sizes = [parameter.numel() for parameter in parameters]
        scores, jacobian = pairs.new_empty(len(pairs)), pairs.new_empty(len(pairs), sum(sizes))
        for index, policy in enumerate(pairs.split(1)):
            [score] = encoder(policy, layout, moments, drop)
            torch.cat(
                [g.ravel() for g in torch.autograd.grad(score, parameters)], out=jacobian[index]
            )
            scores[index] = score.detach()
        loss = pairwise_loss(scores.requires_grad_(), labels)
        gradients = (torch.autograd.grad(loss, scores)[0] @ jacobian).split(sizes)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.reshape(parameter.shape).contiguous()
    return scores.detach(), loss.detach()


@torch.no_grad()
def mean_scores(
    encoder: Encoder, moments: Moments, layouts: Sequence[Layout], states: Tensor, actions: Tensor
) -> np.ndarray:
    """Each policy's score without dropout, averaged over the subsets."""
    total = states.new_zeros(len(actions), dtype=torch.float64)
    for layout in layouts:
        chunks = actions.split(max(1, SLOTS_AT_ONCE // len(layout.rows)))
        total += torch.cat(
            [encoder(pairs_on(layout.rows, states, c), layout, moments, Dropout()) for c in chunks]
        )
    return total.numpy(force=True) / len(layouts)


def pair_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    """The share of unequal pairs that are in the right order, each weighted by its gap in rank."""
    ranks = (labels[:, None] > labels).sum(axis=1)
    gaps = np.maximum(ranks[:, None] - ranks, 0)
    return float((gaps * (scores[:, None] > scores)).sum() / max(gaps.sum(), 1))


def train_encoder(
    encoder: Encoder,
    moments: Moments,
    pool: Pool,
    actions: Tensor,
    labels: np.ndarray,
    held: np.ndarray,
    settings: SoprSettings,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Curves:
    """Train on the policies not `held`, and keep the checkpoint that ranks the held ones best."""
    device = actions.device
    states = torch.tensor(pool.states, device=device)
    training, validation = actions[~held], actions[held]
    # Only the order matters, and ranks are exact in float32.
    order = torch.tensor(np.unique(labels, return_inverse=True)[1], device=device).float()
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    optimiser = torch.optim.Adam(encoder.parameters(), settings.learning_rate, fused=True)
    checks = [
        pool.layout(pool.draw(settings.states, rng), device)
        for _ in range(min(8, max(1, _VALIDATION_STATES // settings.states)))
    ]
    curves: Curves = defaultdict(list)
    best, kept = -np.inf, None
    for step in range(1, settings.steps + 1):
        layout = pool.layout(pool.draw(settings.states, rng), device)
        pairs = pairs_on(layout.rows, states, training)
        _, loss = backpropagate(
            encoder, pairs, order[~held], layout, Dropout(settings.dropout, generator)
        )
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
