import signal
import threading
from typing import Any


class DeferredSignals:
    """Inside this, Ctrl-C and SIGTERM wait until :meth:`deliver` is called. A second signal does not wait."""

    def __init__(self) -> None:
        self.pending: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> DeferredSignals:
        if threading.current_thread() is threading.main_thread():  # Python gives signals to no other
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._defer)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore_handlers()
        number, self.pending = self.pending, None
        if number is not None:
            signal.raise_signal(number)

    def deliver(self) -> None:
        """Let a pending signal do what it would have done. That may be nothing, if the user handles it."""
        self.__exit__()
        self.__enter__()

    def _defer(self, number: int, _: object) -> None:
        self.pending = number
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
