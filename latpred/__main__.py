"""`python -m latpred`."""

try:
    from latpred.cli.main import main
except KeyboardInterrupt:
    raise SystemExit(130) from None

main()
