"""Signals and the lock's heartbeat, as messages for a running launch."""

from __future__ import annotations

import contextlib
import enum
import signal
import threading
from collections.abc import Callable, Iterator

# `cancel` sends this to say that there is a request to read. A process that does not expect it ignores it.
WAKE_SIGNAL = signal.SIGURG


class Message(enum.Enum):
    INTERRUPT = "end the jobs, then stop"
    LEAVE = "stop, and leave the jobs running"
    WAKE = "look for requests to cancel"


@contextlib.contextmanager
def signals_to(post: Callable[[Message], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only that one can handle signals
        yield
        return
    messages = {signal.SIGINT: Message.INTERRUPT, signal.SIGTERM: Message.LEAVE, WAKE_SIGNAL: Message.WAKE}
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # under nohup, carry on
        messages[signal.SIGHUP] = Message.LEAVE
    before = {number: signal.signal(number, lambda n, _: post(messages[signal.Signals(n)])) for number in messages}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
