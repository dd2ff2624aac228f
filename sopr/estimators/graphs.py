"""CUDA graphs. Small networks leave a GPU waiting for Python, unless whole steps are replayed."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

_WARM_UP = 2


def replayed(step: Callable[[], object], generator: torch.Generator) -> Callable[[], object]:
    """`step`, which on a GPU is recorded after its first calls and replayed from then on.

    So it must change its tensors in place, draw only from `generator`, and read no value back.
    """
    if generator.device.type != "cuda":
        return step

    def calls() -> Iterator[None]:
        main = torch.cuda.current_stream(generator.device)
        side = torch.cuda.Stream(generator.device)
        for _ in range(_WARM_UP):
            side.wait_stream(main)
            with torch.cuda.stream(side):
                step()
            main.wait_stream(side)
            yield
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            step()
        while True:
            graph.replay()
            yield

    return partial(next, calls())
