"""The same as `sopr rank`."""

import sys

from sopr.cli import main

if __name__ == "__main__":
    main(["rank", *sys.argv[1:]])
