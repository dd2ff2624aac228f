"""The same as `sopr collect`."""

import sys

from sopr.cli import main

if __name__ == "__main__":
    main(["collect", *sys.argv[1:]])
