"""How commands end when they are told to."""

import signal
import threading


def interrupt_on_sigterm() -> None:
    """So that `finally` blocks run, and what the command started is stopped."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def request(number: int, frame: object) -> None:
        # From a thread: the interrupted code may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, request)
    return stop
