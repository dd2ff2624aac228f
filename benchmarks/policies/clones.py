"""Validation policies by behaviour cloning: `python -m benchmarks.policies.clones ENV...`."""

import sys

import torch
from torch import nn

import sopr
from sopr.experiments.held_out import split_zoo
from sopr.experiments.recipes import recorded_log, recorders
from sopr.policies.distributions import Box
from sopr.policies.layers import Layer
from sopr.policies.native import save_policy
from sopr.policies.network import NetworkPolicy

RUNS = {"expert": 96, "medium": 48, "medium-expert": 64, "medium-replay": 64}
STOPS = (400, 4000)


def clone(env: str, recipe: str, width: int) -> None:
    labelled, _ = split_zoo(env)
    policies = recorders(recipe, labelled.paths, labelled.labels.values)
    log = sopr.read_log(recorded_log(env, policies, 200_000))
    states, actions = torch.tensor(log.observations), torch.tensor(log.actions)
    std, mean = torch.std_mean(states, dim=0)
    torch.manual_seed(width)
    layers = nn.Linear(len(std), width), nn.Linear(width, width), nn.Linear(width, len(actions.T))
    network = nn.Sequential(layers[0], nn.ELU(), layers[1], nn.ELU(), layers[2], nn.Tanh())
    optimiser = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    for step in range(1, STOPS[-1] + 1):
        rows = torch.randint(len(log), (256,))
        optimiser.zero_grad()
        (network((states[rows] - mean) / std) - actions[rows]).square().mean().backward()
        optimiser.step()
        if step in STOPS:
            a, b, head = (Layer("linear", (x.weight.detach(), x.bias.detach())) for x in layers)
            body = [Layer("standardise", (mean, std)), a, Layer("elu"), b, Layer("elu")]
            box = Box(torch.tensor(-1.0), torch.tensor(1.0), squash=True)
            policy = NetworkPolicy(body, [head], box, origin={"algorithm": "bc", "log": recipe})
            save_policy(policy, f"checkpoints/validation/{env}/bc_{recipe}_{step}.safetensors")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        for run in RUNS.items():
            clone(name, *run)
