"""Infers the encoding of a set of true masks. docs/reference/true-masks.md lists the rules."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from unsal.storage.errors import InputError
from unsal.storage.formatting import format_examples
from unsal.storage.images.colours import VOC_PALETTE
from unsal.storage.masks.encodings import GREY_THRESHOLD, ColourEncoding, DefaultEncoding, Encoding, GreyEncoding
from unsal.storage.masks.pixels import NOISE_AMPLITUDE, VOC_VOID, WHITE, Colour, measure_distance, scale_levels
from unsal.storage.masks.summaries import MAX_LABEL_COUNT, ColourSummary, GreySummary

MAX_DARK_LEVEL = 20  # VOC's highest class; PASCAL-S's lowest grade is 21
MAX_CLASS_NUMBER = 200
MAX_RATER_COUNT = 12  # as in PASCAL-S
_FULL_SCALES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1, 2**32 - 1)
_VOC_COLOURS = frozenset(zip(VOC_PALETTE[::3], VOC_PALETTE[1::3], VOC_PALETTE[2::3], strict=True))
_BLACK: Colour = (0, 0, 0)


def infer_encodings(summaries: Mapping[Path, GreySummary | ColourSummary | None]) -> dict[Path, Encoding]:
    """Return the encoding of each file that has a summary: one for all colour files, and one for all grey files."""
    grey = {path: summary for path, summary in summaries.items() if isinstance(summary, GreySummary)}
    colour = {path: summary for path, summary in summaries.items() if isinstance(summary, ColourSummary)}
    inferred: dict[Path, Encoding] = {}
    if colour:
        encoding = _infer_colour_encoding(colour)
        palettes = {summary.palette for summary in colour.values()} - {b""}
        members = [path for path, summary in grey.items() if _belongs_to_colour_set(summary, encoding, palettes)]
        inferred = dict.fromkeys([*colour, *members], encoding)
    if grey := {path: summary for path, summary in grey.items() if path not in inferred}:
        inferred |= dict.fromkeys(grey, _infer_grey_encoding(grey))
    return inferred


def _belongs_to_colour_set(summary: GreySummary, encoding: ColourEncoding, palettes: set[bytes]) -> bool:
    """Return whether a file lacks colour only because it shows void, a grey class, or a white or grey background."""
    if summary.palette in palettes:
        return True
    background_level, commonest_level = max(encoding.background), int(summary.values[summary.counts.argmax()])
    if background_level <= MAX_DARK_LEVEL:
        return summary.is_rgb and bool(MAX_DARK_LEVEL < summary.values[-1] <= max(VOC_VOID))
    is_grey_background = bool(np.ptp(encoding.background) <= NOISE_AMPLITUDE)
    return is_grey_background and abs(commonest_level - background_level) <= MAX_DARK_LEVEL


def _infer_grey_encoding(summaries: Mapping[Path, GreySummary]) -> Encoding:
    """Infer the encoding of grey masks. Raises InputError if the values have several plausible meanings."""
    files = summaries.values()
    wide_maximum = max((int(file.values[-1]) for file in files if file.values.dtype != np.uint8), default=0)
    full_scale = next(scale for scale in _FULL_SCALES if scale >= wide_maximum)
    has_default_scale = full_scale in (WHITE, 2**16 - 1)
    levels = {path: scale_levels(file.values, full_scale) for path, file in summaries.items()}
    all_levels = set(np.unique(np.concatenate(list(levels.values()))).tolist())
    regions = {level for file in files for level in scale_levels(file.region_values, full_scale).tolist()}
    # These would be empty as grey levels, although they show something.
    dark_paths = [path for path, values in levels.items() if 1 < values[-1] <= MAX_DARK_LEVEL]

    if len(files) == 1 and has_default_scale and all(map(_is_soft_map, files)):
        return DefaultEncoding()
    if _are_class_numbers(all_levels, regions, files):
        has_void = any(row[-1] == WHITE and ((row > 0) & (row < WHITE)).any() for row in levels.values())
        if all_levels <= {0, 1, WHITE} and not has_void:
            return DefaultEncoding() if has_default_scale else GreyEncoding(0, full_scale)
        is_void_certain = has_void and not all(file.is_gradient for file in files)
        if (0 in all_levels or len(all_levels) == 1) and (WHITE not in all_levels or is_void_certain):
            return GreyEncoding(0, full_scale, white_is_void=True)
    elif (threshold := _infer_threshold(all_levels, regions, files)) is not None:
        if threshold != GREY_THRESHOLD:
            return GreyEncoding(threshold, full_scale)
        if not any(len(summaries[path].region_values) > 1 and not summaries[path].is_lossy for path in dark_paths):
            return DefaultEncoding() if has_default_scale else GreyEncoding(threshold, full_scale)

    example = dark_paths[0] if dark_paths else max(summaries, key=lambda path: len(summaries[path].region_values))
    values = {value for file in files for value in file.region_values.tolist() or file.values.tolist()}
    raise _create_ambiguity_error(example, "values", sorted(values))


def _infer_colour_encoding(summaries: Mapping[Path, ColourSummary]) -> ColourEncoding:
    """Infer the encoding of colour masks. Raises InputError if no colour is clearly the background."""
    files = summaries.values()
    colours = {tuple(colour) for file in files for colour in file.colours.tolist()}
    is_voc = colours <= _VOC_COLOURS and _measure_border_fraction(files, _BLACK, 0) > 0
    if is_voc or len(colours) == 1 or all(file.palette[:6] == bytes(VOC_PALETTE[:6]) for file in files):
        return ColourEncoding()

    tolerance = NOISE_AMPLITUDE if any(file.is_noisy for file in files) else 0
    regions = {tuple(colour) for file in files for colour in file.region_colours.tolist()}
    background = _infer_background(files, tolerance)
    if background is None:
        raise _create_ambiguity_error(next(iter(summaries)), "colours", sorted(regions or colours))
    for path, file in summaries.items():
        lacks_background = measure_distance(file.colours, background).min() > tolerance
        if lacks_background and len(file.region_colours) > 1 and file.border_fractions.max() > 0.9:
            raise _create_ambiguity_error(path, "colours", sorted(regions))  # this file has another background

    void_colours = {VOC_VOID, *(file.void_colour for file in files if file.void_colour)}
    distances = measure_distance(np.reshape(list(regions - void_colours), (-1, 3)), background)
    distances = distances[distances > tolerance]
    threshold = (int(distances.min()) + 1) // 2 if distances.size else ColourEncoding().threshold
    return ColourEncoding(background, threshold, tuple(sorted(void_colours)))


def _is_soft_map(file: GreySummary) -> bool:
    """Return whether `file` is a continuous map: a gradient, or lossless with more values than a label image has."""
    has_plateaus = not file.is_lossy and len(file.values) > MAX_LABEL_COUNT and len(file.region_values) > 2
    return file.is_gradient or has_plateaus


def _are_class_numbers(levels: set[int], regions: set[int], files: Collection[GreySummary]) -> bool:
    numbers = levels - {0, WHITE}
    if not numbers or any(file.is_lossy for file in files):
        return False
    if max(numbers) > MAX_DARK_LEVEL:
        is_anti_aliased = 2 * len(numbers & regions) <= len(numbers)
        dark_class_count = sum(0 < level <= MAX_DARK_LEVEL for level in regions)
        return max(numbers) <= MAX_CLASS_NUMBER and dark_class_count > 1 and not is_anti_aliased
    # A few stray dark pixels in a black and white mask are no class.
    dark_count = sum(file.counts[(file.values > 0) & (file.values < WHITE)].sum() for file in files)
    white_count = sum(file.counts[file.values >= WHITE].sum() for file in files)
    return WHITE not in levels or bool(numbers & regions) or dark_count > 0.05 * white_count


def _infer_threshold(levels: set[int], regions: set[int], files: Collection[GreySummary]) -> int | None:
    """Return the level above which a pixel is foreground, or None if the grey regions are ambiguous."""
    greys = sorted(level for level in regions if MAX_DARK_LEVEL < level < WHITE - MAX_DARK_LEVEL)
    if not greys:
        is_faint = 1 < max(levels) <= GREY_THRESHOLD + NOISE_AMPLITUDE  # such as class numbers saved as JPEG
        return None if is_faint and len(files) > 1 else GREY_THRESHOLD
    if min(levels) > MAX_DARK_LEVEL:  # no black: two shades at most, one on each side of the default threshold
        is_split = len(regions) == 2 and min(regions) <= GREY_THRESHOLD < max(regions)
        return GREY_THRESHOLD if is_split or len(levels) == 1 else None
    has_dark_region = any(0 < level <= MAX_DARK_LEVEL for level in regions)
    is_lossy = any(file.is_lossy for file in files)
    if max(regions) == greys[-1] and max(levels) <= greys[-1] + NOISE_AMPLITUDE * (1 + is_lossy):  # no white
        if greys[-1] - greys[0] <= 8 * is_lossy and (is_lossy or not has_dark_region):
            return greys[0] // 2
        if len(greys) > 2 and _are_vote_fractions(greys, min_rater_count=9):
            return GREY_THRESHOLD
        return min(greys if is_lossy else regions - {0}) // 2 if greys[-1] <= GREY_THRESHOLD else None
    is_nested = not any(file.white_touches_black for file in files)  # as in a trimap or a soft mask
    has_grey_object = any(MAX_DARK_LEVEL < file.values[-1] <= GREY_THRESHOLD for file in files)
    # Halves, thirds, or one level throughout a set, may as well be classes.
    may_be_classes = _are_vote_fractions(greys, 2, 3) or (len(greys) == 1 and len(files) > 1)
    are_votes = _are_vote_fractions(greys, 4) and not may_be_classes
    return GREY_THRESHOLD if are_votes or len(greys) > 6 or (is_nested and not has_grey_object) else None


def _are_vote_fractions(greys: Sequence[int], min_rater_count: int, max_rater_count: int = MAX_RATER_COUNT) -> bool:
    """Return whether each level is `255 * votes / rater_count` for one `rater_count`, up to rounding."""
    steps = (WHITE / rater_count for rater_count in range(min_rater_count, max_rater_count + 1))
    return any(all(abs(level - step * round(level / step)) <= 1 for level in greys) for step in steps)


def _infer_background(files: Collection[ColourSummary], tolerance: int) -> Colour | None:
    candidates = {tuple(file.border_colours[file.border_fractions.argmax()].tolist()) for file in files}
    fractions = {colour: _measure_border_fraction(files, colour, tolerance) for colour in sorted(candidates)[:32]}
    dominant = max(fractions, key=fractions.__getitem__)
    black_fraction = _measure_border_fraction(files, _BLACK, tolerance)
    if black_fraction >= min(fractions[dominant], 0.25):
        return _BLACK
    if fractions[dominant] > 0.6 and black_fraction < 0.1:
        return dominant
    first_entry, *others = {tuple(file.palette[:3]) for file in files}
    return first_entry if first_entry and not others else None


def _measure_border_fraction(files: Collection[ColourSummary], colour: Colour, tolerance: int) -> float:
    sums = [file.border_fractions[measure_distance(file.border_colours, colour) <= tolerance].sum() for file in files]
    return float(np.mean(sums))


def _create_ambiguity_error(example: Path, description: str, values: Sequence[object]) -> InputError:
    listed = f"{description} {format_examples(values, 12)}"
    return InputError(
        f"cannot determine the foreground of true masks such as {example}: their {listed} are ambiguous. "
        "Save them with 0 for the background and 255 for the foreground"
    )
