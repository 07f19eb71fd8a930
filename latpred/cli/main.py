"""The `latpred` program. It imports nothing until Ctrl-C is taken care of."""

import os
import sys

INTERRUPTED = 130


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _run() -> None:
    import signal

    pressed = []

    def interrupt(*_: object) -> None:
        pressed.append(True)
        raise KeyboardInterrupt

    usual, usual_hook = signal.getsignal(signal.SIGINT), sys.unraisablehook
    is_ignored = usual == signal.SIG_IGN  # as in a shell's background job
    try:
        # There is nothing to clean up yet, and a library that is loading may swallow an exception.
        signal.signal(signal.SIGINT, usual if is_ignored else lambda *_: os._exit(INTERRUPTED))
        from latpred.cli.app import run_command
        from latpred.cli.output import show_error

        sys.unraisablehook = _keep_interrupting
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
        sys.exit(INTERRUPTED if pressed and end.code else end.code)
    finally:
        signal.signal(signal.SIGINT, usual)
        sys.unraisablehook = usual_hook


def _keep_interrupting(lost: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C may land in a finaliser, of which every import runs one, and be printed and lost."""
    from _thread import interrupt_main
    from threading import Timer

    if lost.exc_type is KeyboardInterrupt:
        Timer(0.01, interrupt_main).start()
    else:
        sys.__unraisablehook__(lost)
