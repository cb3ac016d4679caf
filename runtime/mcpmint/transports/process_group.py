"""A child process together with all that it starts: a process group, or on Windows a Job Object."""

import os
import signal
import sys

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    SET_QUOTA_AND_TERMINATE = 0x0101

    kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel32.CreateJobObjectW.restype = kernel32.OpenProcess.restype = wintypes.HANDLE

    class ProcessGroup:
        def __init__(self, leader: int) -> None:
            self._job = wintypes.HANDLE(kernel32.CreateJobObjectW(None, None))
            process = wintypes.HANDLE(kernel32.OpenProcess(SET_QUOTA_AND_TERMINATE, False, leader))
            kernel32.AssignProcessToJobObject(self._job, process)
            kernel32.CloseHandle(process)

        def alive(self) -> bool:
            return False

        def terminate(self) -> bool:
            """Windows has no SIGTERM, so there is nothing to wait for."""
            return False

        def kill(self) -> None:
            kernel32.TerminateJobObject(self._job, 1)
            kernel32.CloseHandle(self._job)

else:

    class ProcessGroup:
        def __init__(self, leader: int) -> None:
            self._id: int | None = leader

        def alive(self) -> bool:
            return self._signal(0)

        def terminate(self) -> bool:
            """Send SIGTERM, and return whether the group still had a member."""
            return self._signal(signal.SIGTERM)

        def kill(self) -> None:
            self._signal(signal.SIGKILL)

        def _signal(self, number: int) -> bool:
            try:
                if self._id is not None:
                    os.killpg(self._id, number)
            except (ProcessLookupError, PermissionError):
                self._id = None  # the number may now go to someone else
            return self._id is not None
