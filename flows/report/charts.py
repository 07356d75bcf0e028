"""The data of line charts, which `templates/chart.html` renders as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from unsal.storage.run_records import RunRecord, ScoredSet, SetScores

type Point = tuple[float, float]
type Baseline = tuple[str, float, str]  # label, value, colour

MODEL_COLOUR = "#2563eb"
LABELLER_COLOURS = ("#d97706", "#059669", "#db2777", "#78716c", "#9333ea", "#0891b2", "#dc2626", "#84a010")
METRIC_CAPTIONS = {"mae": ("MAE by round", "Lower is better"), "max_f": ("Max F by round", "Higher is better")}
STATISTIC_CAPTIONS = {
    "agreement": ("Agreement with the labellers", "Soft IoU of the prediction and the mean noisy map"),
    "mean_variance": ("Variance", "Mean over pixels and photos"),
    "area": ("Mask area", "Mean fraction of a photo"),
    "confidence": ("Confidence", "1 minus the network's variance, relative to the mask area"),
    "change": ("Change", "1 minus the soft IoU with the last kept round"),
}


@dataclass(frozen=True)
class Line:
    label: str
    points: Sequence[Point]
    colour: str = MODEL_COLOUR
    style: str = "rounds"  # "rounds" (with a marker for each), "solid" or "dashed"


@dataclass(frozen=True)
class Chart:
    """A line chart. Each axis spans from its first tick to its last."""

    title: str
    note: str
    x_title: str
    x_ticks: Sequence[float]
    y_ticks: Sequence[float]
    lines: Sequence[Line]

    def normalise_point(self, point: Point) -> Point:
        """Convert data coordinates to the range from (0, 0) at the top left to (1, 1) at the bottom right."""
        return _normalise_value(point[0], self.x_ticks), 1 - _normalise_value(point[1], self.y_ticks)


def build_statistic_charts(record: RunRecord) -> list[Chart]:
    """Return a chart by round for each statistic that the run has. These need no true masks."""
    charts = []
    for key, (title, note) in STATISTIC_CAPTIONS.items():
        rounds = record.rounds[1:] if key == "change" else record.rounds  # the first round has no predecessor
        if values := {entry.number: entry.statistics[key] for entry in rounds if key in entry.statistics}:
            charts.append(build_round_chart(record, title, note, values))
    return charts


def build_score_charts(record: RunRecord, scored_set: ScoredSet) -> list[Chart]:
    """Return charts of MAE and max F by round, and the precision-recall curves. Only task saliency has them."""
    if record.settings.get("task", "saliency") != "saliency":
        return []
    labellers = list(zip(scored_set.labellers.items(), cycle(LABELLER_COLOURS)))
    charts = []
    for key, (title, note) in METRIC_CAPTIONS.items():
        values = {number: scores.metrics[key] for number, scores in scored_set.rounds.items()}
        baselines = [(name.upper(), scores.metrics[key], colour) for (name, scores), colour in labellers]
        charts.append(build_round_chart(record, title, note, values, baselines))
    curves = [(name.upper(), scores, colour, "dashed") for (name, scores), colour in labellers]
    for number, scores in sorted(scored_set.rounds.items()):
        curves.append((f"round {number}", scores, f"hsl(221 83% {85 - 50 * number // len(record.rounds)}%)", "solid"))
    return [*charts, build_precision_recall_chart("Precision and recall", curves)]


def build_precision_recall_chart(title: str, curves: Sequence[tuple[str, SetScores, str, str]]) -> Chart:
    """Return a chart with one line for each (label, scores, colour, style) in `curves`."""
    lines = [
        # A threshold above all values selects no pixel. That is scored as (0, 0), which is not on the curve.
        Line(label, [point for point in zip(scores.recall, scores.precision, strict=True) if any(point)], colour, style)
        for label, scores, colour, style in curves
    ]
    return Chart(title, "Precision, at each threshold", "recall", compute_ticks(1), compute_ticks(1), lines)


def build_round_chart(
    record: RunRecord, title: str, note: str, values: Mapping[int, float], baselines: Sequence[Baseline] = ()
) -> Chart:
    """Return a chart of `values` by round number, with a horizontal line for each of `baselines`."""
    step = math.ceil(len(record.rounds) / 10)
    lines = [Line(label, [(-math.inf, y), (math.inf, y)], colour, "dashed") for label, y, colour in baselines]
    lines.append(Line("model", [point for point in sorted(values.items()) if math.isfinite(point[1])]))
    y_ticks = compute_ticks(max((y for line in lines for _, y in line.points), default=1))
    return Chart(title, note, "round", range(1, len(record.rounds) + step, step), y_ticks, lines)


def compute_ticks(maximum: float) -> list[float]:
    """Return at most six ticks that cover 0 to `maximum`, at a step of 1, 2 or 5 times a power of ten."""
    maximum = maximum if maximum > 0 else 1
    unit = 10 ** math.floor(math.log10(maximum / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= maximum * 0.9999)
    return [step * index for index in range(math.ceil(maximum * 0.9999 / step) + 1)]


def _normalise_value(value: float, ticks: Sequence[float]) -> float:
    if math.isinf(value):
        return float(value > 0)
    return (value - ticks[0]) / (ticks[-1] - ticks[0]) if len(ticks) > 1 else 0.5
