"""Log messages and progress bars, on standard error. Standard output is for results."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from unsal.flows.runtime.observer import get_observer

SLOW_SECONDS = 2

logger = logging.getLogger("unsal")
skip_reasons: list[str] = []  # of every `log_skipped` call in this process


@cache
def _get_console() -> Any:
    from rich.console import Console  # lazily, since `unsal --help` imports this module

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    """Prints messages verbatim, above any active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        _get_console().print(record.getMessage())


def configure_logging() -> None:
    """Send the messages of `logger` to standard error. Idempotent. The Python interface must not call it."""
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False  # Prefect's root handler would print each message again


def log_skipped(reason: object, title: str = "Skipped") -> None:
    """Log a warning about work that was not done, and record it in `skip_reasons`."""
    skip_reasons.append(str(reason))
    logger.warning("%s: %s", title, reason)


@contextmanager
def show_progress(title: str, total: int, *, only_if_slow: bool = False) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a progress bar by a number of steps.

    The bar shows the remaining time, and finally the elapsed time. `only_if_slow` hides it for SLOW_SECONDS.
    """
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description:<30}", markup=False), BarColumn(bar_width=24), MofNCompleteColumn()
    time_column = TimeRemainingColumn(elapsed_when_finished=True)
    bar = Progress(*columns, time_column, console=_get_console(), refresh_per_second=2, redirect_stdout=False)
    task_id = bar.add_task(title, total=total)
    visible_from = time.monotonic() + SLOW_SECONDS * only_if_slow

    def advance_bar(step_count: int) -> None:
        bar.advance(task_id, step_count)
        if time.monotonic() >= visible_from:
            bar.start()
            get_observer().update_progress(title, int(bar.tasks[0].completed), total)

    advance_bar(0)
    try:
        yield advance_bar
        bar.update(task_id, total=bar.tasks[0].completed, advance=0)  # the work may end before `total`
    finally:
        if bar.live.is_started:
            bar.stop()


def track_progress[Item](title: str, items: Collection[Item]) -> Iterator[Item]:
    """Yield `items`, and advance a progress bar after each."""
    with show_progress(title, len(items)) as advance_bar:
        for item in items:
            yield item
            advance_bar(1)
