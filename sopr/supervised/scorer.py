"""A trained SOPR model: scoring candidates, and its stored form."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sopr.arrays import named, prefixed, under
from sopr.errors import InputError
from sopr.method import Options, Score, Scores, flagged
from sopr.policies.bound import BoundPolicy
from sopr.progress import track
from sopr.settings import parse
from sopr.supervised.calibration import MIN_HELD_OUT, forecast, to_labels
from sopr.supervised.contrast import with_contrast
from sopr.supervised.encoder import Encoder, Moments
from sopr.supervised.representation import Pool
from sopr.supervised.settings import SoprSettings
from sopr.supervised.training import Curves, mean_scores, pair_accuracy

PROBE_STATES = 512
_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class Member:
    """One trained encoder, with its training policies' references and sorted (scores, labels)."""

    encoder: Encoder
    moments: Moments
    references: np.ndarray
    knots: np.ndarray

    def vote(self, subsets: np.ndarray, states: torch.Tensor, actions: np.ndarray) -> float:
        """The score, in label units, of a policy with these actions."""
        described = with_contrast(actions, self.references)[None]
        batch = torch.tensor(described, device=states.device)
        raw = mean_scores(self.encoder, self.moments, subsets, states, batch)
        return float(to_labels(raw, self.knots)[0])


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is kept of the labelled policies.

    Attributes:
        labels: (policy,), higher being better.
        probes: (policy, state, action): their actions on the pool's first states.
        held_out: (2, held): the scores and the labels of policies that a member was not fitted on.
        subsets: (subset, cluster, state): the pool's rows that every candidate is scored on.
    """

    labels: np.ndarray
    probes: np.ndarray
    held_out: np.ndarray
    subsets: np.ndarray

    def distances(self, probe: np.ndarray) -> np.ndarray:
        """The root mean square difference in action from each labelled policy."""
        return np.asarray(np.sqrt(((self.probes - probe) ** 2).mean(axis=(1, 2))))

    @cached_property
    def spacing(self) -> float:
        """How far nine in ten labelled policies are, at most, from their nearest neighbour."""
        return float(np.quantile([np.sort(self.distances(p))[1] for p in self.probes], 0.9))


@dataclass(frozen=True, eq=False)
class SoprScorer:
    """Members whose scores, in label units, are averaged."""

    settings: SoprSettings
    are_returns: bool
    members: Sequence[Member]
    pool: Pool
    evidence: Evidence
    curves: Curves = field(default_factory=dict)

    @cached_property
    def _states(self) -> torch.Tensor:
        return torch.tensor(self.pool.states, device=self.members[0].moments[0].device)

    def score(self, candidates: Sequence[BoundPolicy]) -> Scores:
        """Score each candidate by itself, so that nothing depends on the others."""
        each = [
            self._score(candidate) for candidate in track(candidates, "Scoring", len(candidates))
        ]
        return Scores(each, self.notes)

    @property
    def held_out(self) -> np.ndarray:
        """The scores and the labels of the policies that a member was not fitted on."""
        return self.evidence.held_out

    @property
    def notes(self) -> Sequence[str]:
        """How far the labels support the ranker."""
        labels, (scores, held) = self.evidence.labels, self.evidence.held_out
        if len(held) < MIN_HELD_OUT:
            note = (
                f"Only {len(labels)} labelled policies: too few to check the ranker, so treat the "
                "order as a hint. Uncertainty is that of the labels' own spread."
            )
        else:
            note = (
                f"Calibrated on {len(held)} of {len(labels)} labelled policies, held out from the "
                f"fit; it ordered {pair_accuracy(scores, held):.0%} of their pairs rightly, "
                "weighted by gap in rank."
            )
        ranks_only = ["The labels are ranks, so there are no values."] * (not self.are_returns)
        return [note, *ranks_only]

    def _score(self, candidate: BoundPolicy) -> Score:
        actions = self.pool.actions(candidate)
        votes = [
            member.vote(self.evidence.subsets, self._states, actions) for member in self.members
        ]
        if not np.isfinite(score := float(np.mean(votes))):
            raise InputError(
                f"{candidate.name}: expected actions on the scale of the labelled policies', found "
                f"some {abs(actions).max():.3g} deviations away."
            )
        evidence = self.evidence
        distance = float(evidence.distances(actions[:PROBE_STATES]).min())
        familiar = distance <= 1.25 * evidence.spacing
        belief = forecast(score, evidence.held_out, evidence.labels, familiar)
        # Seeded by the score, so that the chance of being best does not depend on the order.
        rng = np.random.default_rng(np.float64(score).view(np.uint64))
        return Score(
            score,
            belief.centre if self.are_returns else None,
            belief.interval if self.are_returns else None,
            belief.quantiles((rng.permutation(_DRAWS) + 0.5) / _DRAWS),
            flagged(few_labels=len(evidence.labels) < MIN_HELD_OUT, unlike_labelled=not familiar),
            {"distance_to_labelled": distance},
        )

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its settings and arrays."""
        arrays = prefixed({"pool": named(self.pool), "evidence": named(self.evidence)})
        for index, member in enumerate(self.members):
            mean, covariance = member.moments
            tensors = {"mean": mean, "covariance": covariance, **member.encoder.state_dict()}
            arrays |= {f"{index}.{name}": t.numpy(force=True) for name, t in tensors.items()}
            arrays |= {f"{index}.references": member.references, f"{index}.knots": member.knots}
        data = {
            "settings": asdict(self.settings),
            "labels": len(self.evidence.labels),
            "are_returns": self.are_returns,
            "members": len(self.members),
        }
        return data, arrays


def restore(
    data: Mapping[str, Any], arrays: Mapping[str, np.ndarray], options: Options, attend: bool
) -> SoprScorer:
    """The scorer whose `state` this is."""
    settings = parse(SoprSettings, data["settings"], "sopr")
    members = []
    for index in range(data["members"]):
        stored = under(index, arrays)
        references, knots = stored.pop("references"), stored.pop("knots")
        tensors = {name: torch.tensor(a, device=options.torch_device) for name, a in stored.items()}
        moments = tensors.pop("mean"), tensors.pop("covariance")
        # On the meta device, the sizes that a file claims allocate nothing until they are checked.
        with torch.device("meta"):
            encoder = Encoder(len(moments[0]), settings, attend)
        encoder.load_state_dict(tensors, assign=True)
        members.append(Member(encoder, moments, references, knots))
    pool, evidence = Pool(**under("pool", arrays)), Evidence(**under("evidence", arrays))
    return SoprScorer(settings, data["are_returns"], members, pool, evidence)
