"""Template rendering and output checks, shared by the run report and the study report."""

from pathlib import Path, PureWindowsPath
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from unsal.storage.atomic import write_atomically
from unsal.storage.errors import InputError

GENERATOR_TAG = b'<meta name="generator" content="unsal">'  # identifies the pages that may be replaced


def render_template(name: str, **context: Any) -> str:
    """Render the Jinja template `templates/<name>`, with HTML escaping."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shorten_path"] = shorten_path
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name).render(**context)


def shorten_path(value: object) -> str:
    """Return the last component of an absolute path or URL, since pages are shared. Other values are unchanged."""
    text = "" if value is None else str(value)
    path = PureWindowsPath(text)  # accepts both separators
    return path.name if path.root or "://" in text else text


def is_generated_page(path: Path) -> bool:
    return path.is_file() and GENERATOR_TAG in path.read_bytes()


def check_page_paths(page_path: Path, *directories: Path) -> None:
    """Raise InputError if a user's file is at `page_path`, at its parent or at one of `directories`."""
    if page_path.exists() and not is_generated_page(page_path):
        raise InputError(f"{page_path} exists and unsal did not write it: move it, and run the command again")
    for path in (page_path.parent, *directories):
        if path.is_file():
            raise InputError(f"{path} is a file, not a directory: move it, and run the command again")


def write_page(page_path: Path, html: str) -> None:
    """Write `html` atomically as UTF-8. Surrogates from undecodable file names are escaped."""
    with write_atomically(page_path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="backslashreplace")
