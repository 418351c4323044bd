"""The command line. It only parses and prints; each command is a module here."""

import atexit
import gc
import os
import signal
import sys


def main() -> int:
    """Run `pymc-models` as a process, and return its exit status."""
    # Imports dominate a short run, and these three settings cut them by a quarter.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # idle threads spin while NumPy loads
    gc.set_threshold(50_000)  # collect less often during imports,
    atexit.register(gc.freeze)  # and not at all at exit

    # Python sets a closed stream to None. Writes to a read-only descriptor fail as ordinary errors.
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            mode = os.O_RDONLY if name == "stdout" else os.O_WRONLY
            setattr(sys, name, os.fdopen(os.open(os.devnull, mode), "w"))

    # An extension module that is interrupted while loading raises ImportError instead.
    interrupts: list[int] = []

    def record_interrupt(signal_number: int, _: object) -> None:
        interrupts.append(signal_number)
        raise KeyboardInterrupt

    try:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, record_interrupt)
        from pymc_models.cli.app import run

        return run(sys.argv[1:], was_interrupted=lambda: bool(interrupts))
    except BaseException as error:
        if not interrupts and not isinstance(error, KeyboardInterrupt):
            raise
        print("Interrupted.", file=sys.stderr)
        return 130
