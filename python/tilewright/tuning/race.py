"""Which configuration to time next, so that the best is found in few runs."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, Callable

from tilewright import _runtime
from tilewright.runtime.timing import quantile
from tilewright.tuning.config import QUANTILES

if TYPE_CHECKING:
    from tilewright.runtime.timing import Place
    from tilewright.tuning.config import Config

# Each round gives every contender so many more runs, and keeps those within a factor of the best.
_ROUNDS = ((2, 1.6), (4, 1.2), (8, 1.07), (18, 1.0))
# Kernels that would take longer than this for a later round have little noise to average away.
_ROUND_BUDGET_MS = 250
_SURE_ROUNDS = 2


class Race:
    """Contenders take turns, so that the GPU's clock and heat are the same for all."""

    def __init__(self, contenders: list[Config]) -> None:
        self.contenders, self._rounds_run = list(contenders), 0
        # A Config's hash changes if a hook edits it.
        self._times: dict[int, list[float]] = {id(config): [] for config in contenders}
        self._all = list(contenders)

    def add(self, config: Config, milliseconds: float) -> None:
        self._times[id(config)].append(milliseconds)

    def withdraw(self, config: Config) -> None:
        """For a config that turns out not to fit."""
        self.contenders = [each for each in self.contenders if each is not config]
        self._all = [each for each in self._all if each is not config]

    def next_round(self) -> list[Config]:
        """The runs to make and `add`, once all earlier ones are in. None are left at the end."""
        number, times = self._rounds_run, self._times
        self._rounds_run += 1
        if number > 0:
            timed = [config for config in self.contenders if times[id(config)]]
            leader = min((quantile(times[id(config)], 0.5) for config in timed), default=0)
            # Noise only adds time, so a contender goes only if its best run is far behind.
            limit = leader * _ROUNDS[min(number, len(_ROUNDS)) - 1][1]
            self.contenders = [config for config in timed if min(times[id(config)]) <= limit]
            if len(self.contenders) <= 1 or number >= len(_ROUNDS):
                return []
        runs = _ROUNDS[number][0]
        cost = runs * sum(min(times[id(config)], default=0) for config in self.contenders)
        return [] if number >= _SURE_ROUNDS and cost > _ROUND_BUDGET_MS else self.contenders * runs

    def timings(self) -> dict[Config, list[float]]:
        timed = ((config, self._times[id(config)]) for config in self._all)
        return {config: [quantile(times, q) for q in QUANTILES] for config, times in timed if times}


class LiveRace:
    """A race whose runs are the program's own launches, for a kernel that cannot have trials.

    It never waits for the GPU: until a round's times are in, launches go untimed.
    """

    def __init__(self, contenders: list[Config]) -> None:
        self.race, self._lock = Race(contenders), threading.Lock()
        self._turns = self.race.next_round()
        self._pending: list[tuple[Config, _runtime.Event, _runtime.Event]] = []

    def next_turn(self, unfit: list[Config]) -> tuple[Config, bool] | None:
        """The config for a launch, and whether to time it. None once the race is decided."""
        with self._lock:
            for config in unfit:
                self.race.withdraw(config)
            self._turns = [config for config in self._turns if config in self.race.contenders]
            if not self._turns:
                self._collect()
                if self._pending and self.race.contenders:
                    return self.race.contenders[0], False
                self._turns = self.race.next_round()
            return (self._turns.pop(0), True) if self._turns else None

    def time(self, config: Config, place: Place, launch: Callable[[], Any]) -> Any:
        device, stream = place
        start, end = _runtime.Event(device), _runtime.Event(device)
        start.record(stream)
        result = launch()
        end.record(stream)
        with self._lock:
            self._pending.append((config, start, end))
        return result

    def _collect(self) -> None:
        while self._pending:
            config, start, end = self._pending[-1]
            milliseconds = end.poll_milliseconds_since(start)
            if milliseconds is None:
                return
            self.race.add(config, milliseconds)
            self._pending.pop()
