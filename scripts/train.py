"""The same as `sopr train`."""

import sys

from sopr.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
