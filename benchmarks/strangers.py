"""How well a saved ranker orders other people's policies, labelled in our simulator.

python -m benchmarks.strangers checkpoints/example-ranker Hopper-v5 FOLDER
"""

import cyclopts

import sopr
from sopr.experiments.held_out import assess_ranking
from sopr.method import Options
from sopr.policies.bound import bind
from sopr.zoo.label import label
from sopr.zoo.settings import LabelSettings
from sopr.zoo.simulator import Simulator


def main(ranker: str, env: str, folder: str):
    simulator = Simulator(env)
    policies = bind(folder, simulator.spaces())
    returns = label(simulator, policies, LabelSettings(40), Options())
    truths = {policy.name: each.mean() for policy, each in zip(policies, returns, strict=True)}
    ranking = sopr.load(ranker).rank(folder)
    print(assess_ranking(ranking, truths))
    print("covered:", sum(e.low <= truths[e.policy] <= e.high for e in ranking), "of", len(ranking))
    print("flagged:", sum(bool(entry.flags) for entry in ranking))


if __name__ == "__main__":
    cyclopts.run(main)
