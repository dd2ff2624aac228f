"""The same as `sopr bench`."""

import sys

from sopr.cli import main

if __name__ == "__main__":
    main(["bench", *sys.argv[1:]])
