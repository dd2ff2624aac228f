"""SOPR-T written plainly: stock layers, a loop over clusters, and k-means at every step.

It is the yardstick for speed, and the reference that the tests hold `sopr.supervised` to.
"""

import torch
from sklearn.cluster import KMeans
from torch import nn

from sopr.supervised.loss import pairwise_loss


class PlainSopr(nn.Module):
    def __init__(self, pair_size, settings):
        super().__init__()
        s = settings

        def level(layers, heads, feedforward):
            layer = nn.TransformerEncoderLayer(s.width, heads, feedforward, s.dropout)
            return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)

        self.lift = nn.Linear(pair_size, s.width)
        self.norm = nn.BatchNorm1d(s.width)
        self.low = level(s.low_layers, s.low_heads, s.low_feedforward)
        self.high = level(s.high_layers, s.high_heads, s.high_feedforward)
        self.head = nn.Linear(s.width, 1)

    def forward(self, pairs, clusters):
        """Scores for `pairs` of shape (policy, state, pair), given each state's cluster."""
        x = self.norm(self.lift(pairs).flatten(0, 1)).relu().unflatten(0, pairs.shape[:2])
        x = x.transpose(0, 1)
        vectors = [self.low(x[clusters == each]).mean(dim=0) for each in clusters.unique()]
        return self.head(self.high(torch.stack(vectors)).mean(dim=0)).flatten()


def plain_scores(model, log, policies, settings, rng):
    """Draw a subset, cluster it, act on it and score it."""
    states = log.observations[rng.choice(len(log), settings.states, replace=False)]
    clusters = torch.tensor(KMeans(settings.clusters, random_state=0).fit_predict(states))
    actions = torch.stack([torch.tensor(policy.act(states)) for policy in policies])
    pairs = torch.cat([torch.tensor(states).expand(len(policies), -1, -1), actions], dim=2)
    return model(pairs, clusters)


def plain_step(model, optimiser, log, policies, returns, settings, rng):
    """One training step."""
    optimiser.zero_grad()
    pairwise_loss(plain_scores(model, log, policies, settings, rng), returns).backward()
    optimiser.step()
