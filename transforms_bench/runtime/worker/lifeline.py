"""Ending with the engine, also where that was killed and could end nothing itself."""

import fcntl
import os
import signal
import sys
import threading


def die_with(lifeline: int) -> None:
    """When the engine's end closes, SIGIO ends this process, even inside native code, and the group that it leads."""
    if threading.current_thread() is threading.main_thread():
        on_close = signal.SIG_DFL if sys.platform == "linux" else lambda *_: os._exit(1)
        signal.signal(signal.SIGIO, on_close)
    leads_group = os.getpgrp() == os.getpid()
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid() if leads_group else os.getpid())
    flags = fcntl.fcntl(lifeline, fcntl.F_GETFL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, flags | os.O_ASYNC)
