"""The hook through which an orchestrator sees a pipeline's stages, progress, links and scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unsal.storage.workspace import Workspace


class Observer:
    """The default: stages are plain calls, and events are discarded."""

    def wrap_stage[**P, R](self, function: Callable[P, R], run_name: str | None) -> Callable[P, R]:
        """Return the callable that runs `function` as a stage."""
        return function

    def wait_for_workspace(self, workspace: Workspace) -> None:
        """Return when the pipeline may read what earlier jobs have written to `workspace`."""

    def open_workspace(self, workspace: Workspace) -> AbstractContextManager[None]:
        """Return a context that holds the write lock of `workspace`. By default a busy workspace is an error."""
        return workspace.open_for_writing()

    def track_workspace(self, root: Path) -> AbstractContextManager[None]:
        """Return a context that is active while the pipeline holds the lock of the workspace at `root`."""
        return nullcontext()

    def update_progress(self, title: str, completed: int, total: int) -> None:
        """Report that `completed` of the `total` steps of a progress bar are done."""

    def publish_link(self, title: str, url: str, advice: str | None = None) -> None:
        """Report the URL of an MLflow run. `advice` says how to start its server."""

    def publish_scores(self, title: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Report a table of scores."""


_observers = [Observer()]  # not a ContextVar, which a pipeline's threads would not inherit


def get_observer() -> Observer:
    """Return the innermost installed observer."""
    return _observers[-1]


@contextmanager
def install_observer(observer: Observer) -> Iterator[None]:
    """Make `observer` the observer of all threads for the duration of the block."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def mark_stage[**P, R](run_name: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Route a function's calls through the observer. `run_name` is a format string over the function's parameters."""

    def decorate_stage(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def run_stage(*args: P.args, **kwargs: P.kwargs) -> R:
            return get_observer().wrap_stage(function, run_name)(*args, **kwargs)

        return run_stage

    return decorate_stage
