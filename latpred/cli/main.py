"""The `latpred` program. It imports nothing until Ctrl-C is taken care of."""

import os
import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _run() -> None:
    import signal

    pressed = []

    def interrupt(*_: object) -> None:
        pressed.append(True)
        raise KeyboardInterrupt

    usual = signal.getsignal(signal.SIGINT)
    is_ignored = usual == signal.SIG_IGN  # as in a shell's background job
    try:
        # There is nothing to clean up yet, and a library that is loading may swallow an exception.
        signal.signal(signal.SIGINT, usual if is_ignored else lambda *_: os._exit(_INTERRUPTED))
        from latpred.cli.app import run_command
        from latpred.cli.output import show_error

        signal.signal(signal.SIGINT, usual if is_ignored else interrupt)
        try:
            run_command()
        except Exception as error:
            if os.environ.get("LATPRED_TRACEBACK"):
                raise
            if not pressed:  # a library that loads late makes Ctrl-C an error of its own
                show_error(error)
            sys.exit(1)
    except SystemExit as end:
        sys.exit(_INTERRUPTED if pressed and end.code else end.code)
    finally:
        signal.signal(signal.SIGINT, usual)
