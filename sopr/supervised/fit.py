"""Fitting SOPR-T, and its ablation with MLP encoders."""

from functools import partial

import numpy as np
import torch

from sopr.errors import InputError
from sopr.method import Method, Problem
from sopr.progress import progress
from sopr.supervised.calibration import to_labels
from sopr.supervised.contrast import describe_labelled
from sopr.supervised.encoder import Encoder, moments_of
from sopr.supervised.representation import make_pool, pairs_on
from sopr.supervised.scorer import PROBE_STATES, Evidence, Member, SoprScorer, restore
from sopr.supervised.settings import SoprSettings
from sopr.supervised.training import Curves, mean_scores, train_encoder

_FOLDS = 4
_HELD_OUT = 10


def folds(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Which policies each member holds out: a quarter, drawn evenly along the labels' order.

    There are as many members as it takes to hold out ten policies, or all of them. So 40 labels
    make one member, with 30 to train and 10 to validate.
    """
    fold = np.empty(len(labels), int)
    draws = [rng.permutation(_FOLDS) for _ in range(0, len(labels), _FOLDS)]
    fold[labels.argsort(kind="stable")] = np.concatenate(draws)[: len(labels)]
    chosen: list[np.ndarray] = []
    for held in (fold == index for index in range(_FOLDS)):
        if np.sum(chosen) < _HELD_OUT and held.any() and np.ptp(labels[~held]):
            chosen.append(held)
    return chosen


def fit(problem: Problem, attend: bool) -> SoprScorer:
    """Train the members, and calibrate them on the policies that they held out."""
    assert problem.labels is not None
    settings, labels = problem.settings(SoprSettings, "sopr"), problem.labels.values
    rng, device = np.random.default_rng(problem.options.seed), problem.options.torch_device
    splits = folds(labels, rng)
    pool, clusters, known = make_pool(problem.log, problem.policies, settings, rng)
    if not np.ptp(known, axis=0).any():
        raise InputError(
            f"expected labelled policies that act differently on {problem.log.source}, "
            "found that they all act alike."
        )
    states = torch.tensor(pool.states, device=device)
    subsets = clusters.draw(settings.subsets, rng)
    # The ranker keeps only the states that it scores on.
    used, renumbered = np.unique(subsets, return_inverse=True)
    sample, calibrating = (subsets[: max(1, size // subsets[0].size)] for size in (2**12, 2**16))

    members, held_out = [], []
    curves: Curves = {}
    with progress("Training", settings.steps * len(splits)) as advance:
        for index, held in enumerate(splits):
            described, references = describe_labelled(known, labels, held, settings.contrast)
            actions = torch.tensor(described, device=device)
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(int(rng.integers(2**63)))
                encoder = Encoder(states.shape[1] + actions.shape[2], settings, attend).to(device)
            moments = moments_of(pairs_on(sample, states, actions[~held]))
            history = train_encoder(
                encoder, moments, clusters, states, actions, labels, held, settings, rng, advance
            )
            curves |= {f"{name}/{index}": curve for name, curve in history.items()}
            raw = mean_scores(encoder, moments, calibrating, states, actions)
            if not np.isfinite(raw).all():
                raise InputError("setting sopr.learning_rate: training diverged. Lower it.")
            knots = np.sort([raw[~held], labels[~held]])
            members.append(Member(encoder, moments, references.take(used, 1), knots))
            held_out.append([to_labels(raw[held], knots), labels[held]])

    evidence = Evidence(labels, known.take(used[:PROBE_STATES], 1), np.hstack(held_out), renumbered)
    return SoprScorer(settings, problem.labels.are_returns, members, pool[used], evidence, curves)


SOPR_T, SOPR_MLP = (
    Method(partial(fit, attend=a), partial(restore, attend=a), {"sopr": SoprSettings}, "needed")
    for a in (True, False)
)
