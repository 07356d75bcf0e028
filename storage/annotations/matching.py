"""The lookup of a photo by the name, path or URL that an annotation tool gives it."""

import posixpath
import re
from collections.abc import Collection, Iterator
from urllib.parse import unquote

from unsal.storage.annotations.label_studio import decode_url
from unsal.storage.annotations.yolo import DIRECTORY_SEPARATOR
from unsal.storage.datasets.conventions import strip_mask_affix
from unsal.storage.datasets.names import PathIndex, StemIndex, filter_by_basename, split_path, strip_image_suffix
from unsal.storage.outputs.paths import assign_output_names

_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:-|__)")  # Label Studio adds one on upload, and one on download


class PhotoIndex:
    def __init__(self, names: Collection[str]) -> None:
        mask_stems = {stem: name for name, stem in assign_output_names(names, "").items()}
        self._exact_names = mask_stems | {name: name for name in names}
        self._paths = PathIndex(names)
        basenames = {name: _sanitise_basename(posixpath.basename(name)) for name in names}
        keyed_names = ((key, name) for name, base in basenames.items() for key in (base, strip_image_suffix(base)))
        self._uploads = StemIndex(keyed_names, strip_image_suffix)

    def find_matches(self, reference: str) -> list[str]:
        """Return the names of the photos that match `reference` best: several if it is ambiguous."""
        return next(filter(None, self._iter_matches(reference)), [])

    def _iter_matches(self, reference: str) -> Iterator[list[str]]:
        if reference in self._exact_names:
            yield [self._exact_names[reference]]
        path = decode_url(reference).replace("\\", "/")
        for query in (path, unquote(path), strip_mask_affix(path), path.replace(DIRECTORY_SEPARATOR, "/")):
            matches, parts = self._paths.find_matches(query), split_path(query)
            matches = filter_by_basename(matches, query) or matches
            # `photos/a.jpg` is `a.jpg` and not `cats/a.jpg`.
            yield [name for name in matches if parts[-len(split_path(name)) :] == split_path(name)] or matches
            if _UPLOAD_PREFIX.match(basename := posixpath.basename(query)):
                yield from self._iter_upload_matches(basename)

    def _iter_upload_matches(self, basename: str) -> Iterator[list[str]]:
        """An upload has no directory, so it matches photos in all directories."""
        while prefix := _UPLOAD_PREFIX.match(basename):
            basename = basename[prefix.end() :]
            yield from self._uploads.iter_matches(_sanitise_basename(unquote(basename)))


def _sanitise_basename(basename: str) -> str:
    """Return the name under which Label Studio stores an upload, without the prefix."""
    return re.sub(r"[^-\w.]", "", basename.strip().replace(" ", "_"))
