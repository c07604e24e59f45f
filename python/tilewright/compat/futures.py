"""`AsyncCompileMode`: warm-ups whose compiling is done by an executor's threads."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

active_mode: ContextVar[AsyncCompileMode | None] = ContextVar("active_mode", default=None)


class FutureKernel:
    """What a warm-up gives in place of its kernel. Any use of it waits for that."""

    def __init__(
        self, future: Future[Any], on_success: Callable[[Any], None] | None = None
    ) -> None:
        self.future, self._on_success = future, on_success

    def result(self, ignore_errors: bool = False) -> Any:
        if ignore_errors and self.future.exception() is not None:
            return None
        kernel = self.future.result()
        on_success, self._on_success = self._on_success, None
        if on_success:
            on_success(kernel)
        return kernel

    def __getattr__(self, name: str) -> Any:
        return getattr(self.result(), name)

    def __getitem__(self, grid: Any) -> Any:
        return self.result()[grid]


class AsyncCompileMode:
    """Within it, a warm-up gives a `FutureKernel`. Its end waits for all, and raises errors."""

    def __init__(self, executor: Executor, *, ignore_errors: bool = False) -> None:
        self.executor, self.ignore_errors = executor, ignore_errors
        self._started: list[FutureKernel] = []

    def start(
        self,
        work: Callable[[], Any],
        on_success: Callable[[Any], None] | None = None,
    ) -> FutureKernel:
        kernel = FutureKernel(self.executor.submit(work), on_success)
        self._started.append(kernel)
        return kernel

    def fail(self, error: Exception) -> FutureKernel:
        """The frontend runs at once, but its errors are due no sooner than the compiler's."""

        def work() -> None:
            raise error

        return self.start(work)

    def __enter__(self) -> AsyncCompileMode:
        if active_mode.get() is not None:
            raise RuntimeError("one AsyncCompileMode cannot be entered within another")
        active_mode.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        active_mode.set(None)
        started, self._started = self._started, []
        # One failure must not keep the hooks from hearing of the others.
        for kernel in started:
            kernel.result(ignore_errors=True)
        for kernel in started:
            kernel.result(self.ignore_errors)
