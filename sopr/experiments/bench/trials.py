"""Does a ranker's advice on what to try next beat trying its top three, or three at random?"""

from collections.abc import Sequence

import numpy as np

from sopr.experiments.metrics import regret
from sopr.method import Scorer
from sopr.policies.bound import BoundPolicy
from sopr.policies.labels import Labels
from sopr.selection.learner import Learner

_TRIALS, _RANDOM_DRAWS = 3, 10


def try_out(
    scorer: Scorer, candidates: Sequence[BoundPolicy], truths: Labels, rng: np.random.Generator
) -> dict[str, float]:
    """The regret of the ranker's first choice, once it has been told three true returns."""
    if not isinstance(scorer, Learner) or not truths.are_returns or len(candidates) <= _TRIALS:
        return {}
    stderr = np.zeros(len(candidates)) if truths.stderr is None else truths.stderr

    def told(learner: Learner, tried: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        for index in tried:
            learner = learner.learn(candidates[index], truths.values[index], stderr[index])
        each = learner.score(candidates).each
        gains = np.array([score.details.get("trial_gain", 0.0) for score in each])
        gains[list(tried)] = -1
        return np.array([score.score for score in each]), gains

    advised: list[int] = []
    for _ in range(_TRIALS):
        advised.append(int(np.lexsort(told(scorer, advised))[-1]))
    plans = {
        "advised": [advised],
        "top_3": [told(scorer, [])[0].argsort()[-_TRIALS:].tolist()],
        "random_3": [rng.permutation(len(stderr))[:_TRIALS].tolist() for _ in range(_RANDOM_DRAWS)],
    }
    return {
        name: float(np.mean([regret(told(scorer, tried)[0], truths.values) for tried in each]))
        for name, each in plans.items()
    }
