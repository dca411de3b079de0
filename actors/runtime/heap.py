"""Keeping glibc's allocator from holding memory that is free. Elsewhere these do nothing."""

import ctypes

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "gnu_get_libc_version")


def share_between_threads() -> None:
    """Any thread may load a window. With a heap for each, every one of them would grow to hold all the windows."""
    if _is_glibc:
        _libc.mallopt(_M_ARENA_MAX, 1)


def trim() -> None:
    if _is_glibc:
        _libc.malloc_trim(0)
