"""The decorators that choose a kernel's constants and options: `autotune` and `heuristics`."""

from tilewright.tuning.autotuner import Autotuner, autotune
from tilewright.tuning.config import Config
from tilewright.tuning.rules import Heuristics, heuristics

__all__ = ["Autotuner", "Config", "Heuristics", "autotune", "heuristics"]
