"""Libraries and finalizers swallow about one KeyboardInterrupt in fifty, so the command remembers it."""

import signal

_was_pressed = False


def remember_ctrl_c() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, _interrupt)


def stop_after_ctrl_c() -> None:
    if _was_pressed:
        raise KeyboardInterrupt


def _interrupt(*_: object) -> None:
    global _was_pressed
    _was_pressed = True
    raise KeyboardInterrupt
