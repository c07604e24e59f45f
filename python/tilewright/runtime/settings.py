"""The environment variables. Each is read when it is needed, so a process may change them."""

from __future__ import annotations

import os

DEFAULT_CACHE_BYTES = 1 << 30

_TRUTH = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def text(name: str) -> str:
    """The value of `TILEWRIGHT_<name>`, or an empty string."""
    return os.environ.get(f"TILEWRIGHT_{name}", "").strip()


def flag(name: str, default: bool = False) -> bool:
    value = text(name).lower()
    if value and value not in _TRUTH:
        raise ValueError(f"TILEWRIGHT_{name} must be 0 or 1, found {text(name)!r}")
    return _TRUTH.get(value, default)


def interprets() -> bool:
    """Whether TRITON_INTERPRET sends every launch to the simulator."""
    return _TRUTH.get(os.environ.get("TRITON_INTERPRET", "").strip().lower(), False)


def cache_directory() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.expanduser(text("CACHE_DIR")) or os.path.join(base, "tilewright")


def cache_capacity() -> int:
    """In bytes. Zero turns the disk cache off."""
    value = text("CACHE_SIZE").upper()
    if not value:
        # Without a home, `~` would be taken for a folder under the working directory.
        return 0 if cache_directory().startswith("~") else DEFAULT_CACHE_BYTES
    digits, unit = (value[:-1], _UNITS[value[-1]]) if value[-1] in _UNITS else (value, 1)
    if not digits.isdecimal():
        raise ValueError(f"TILEWRIGHT_CACHE_SIZE must be a size such as 500M, found {value!r}")
    return min(int(digits) * unit, 1 << 62)
