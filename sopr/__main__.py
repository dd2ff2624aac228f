"""`python -m sopr`."""

from sopr.cli import main

main()
