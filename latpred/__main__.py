"""`python -m latpred`."""

from latpred.cli.main import main

main()
