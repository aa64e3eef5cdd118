"""Lets threads share one generation loop, with no thread of its own."""

import threading
from collections.abc import Callable

from routetune.configs.errors import MachineError
from routetune.evaluators.errors import RouteFailure


class SharedLoop:
    """Whichever caller lacks a token advances the loop for all, while the others wait."""

    def __init__(self, advance: Callable[[], None]) -> None:
        self._advance = advance
        self._changed = threading.Condition()
        self._is_advancing = False

    def advance_until(self, is_ready: Callable[[], bool]) -> None:
        """Return once the condition holds, whoever's step brought that about."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: is_ready() or not self._is_advancing)
                if is_ready():
                    return
                self._is_advancing = True
            try:
                self._advance()
            except RouteFailure as failure:
                raise MachineError(f"Generation failed: {failure}.") from None
            finally:
                with self._changed:
                    self._is_advancing = False
                    self._changed.notify_all()
