"""Our estimators beside SCOPE-RL and d3rlpy, each of which runs in an environment of its own."""
