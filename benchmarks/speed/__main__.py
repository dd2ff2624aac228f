"""python -m benchmarks.speed [SECTION...] [--scope-rl PYTHON] [--d3rlpy PYTHON]"""

from pathlib import Path
from typing import Literal

import cyclopts

from benchmarks.speed import commands, devices, methods, peers, reading, sopr_t, zoo

SECTIONS = {
    "commands": commands.main,
    "sopr-t": sopr_t.main,
    "methods": methods.main,
    "devices": devices.main,
    "zoo": zoo.main,
    "reading": reading.main,
}


def main(
    *sections: Literal[*SECTIONS, "peers"], scope_rl: Path | None = None, d3rlpy: Path | None = None
):
    """Run these sections, or all. A peer is timed if its environment's Python is given."""
    everything = SECTIONS | {"peers": lambda: peers.main(scope_rl, d3rlpy)}
    for name in sections or everything:
        print(f"## {name}", flush=True)
        everything[name]()


if __name__ == "__main__":
    cyclopts.run(main)
