"""The limits of `unsal serve`. The command imports this module for its defaults, so it imports no large library."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    max_megabytes: int = 50  # of a request's body
    max_megapixels: int = 64  # of each uploaded image
    max_queue: int = 32  # requests that upload or wait, besides one for each prediction thread
    upload_timeout: float = 10  # seconds by which the body may lag behind the minimum rate
