"""A study's result rows, and the paper's two tables of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from unsal.flows.config.methods import DEFAULT_METHOD, METHODS
from unsal.flows.evaluation.seeds import (
    add_std_suffix,
    average_scores,
    compute_deviations,
    select_comparable_runs,
)
from unsal.flows.evaluation.tables import Estimate, TableFormat, escape_unprintable, render_rows
from unsal.flows.study.plan import StudyPlan
from unsal.learner.metrics.saliency import MEASURES
from unsal.storage.digests import compute_fingerprint
from unsal.storage.run_records import RunRecord, ScoredSet, SetScores

TABLE_METRICS = ("adaptive_f", "mean_f", "mae")

type ScoresByRow = Mapping[str, Mapping[str, SetScores]]  # by row name, then by set title


@dataclass(frozen=True)
class MethodResult:
    """The result of one method and seed. `sets` holds the record's scores under the study's set titles."""

    record: RunRecord
    sets: Mapping[str, ScoredSet]
    error: str | None = None
    is_outdated: bool = False  # whether the run has an earlier revision of the equations than a new run would


@dataclass(frozen=True)
class Row:
    name: str
    scores: Mapping[str, SetScores]  # the mean over seeds, by set title, as are `trained_on` and `deviations`
    trained_on: Mapping[str, int] = field(default_factory=dict)
    remarks: Sequence[str] = ()
    records: Sequence[RunRecord] = ()  # of a method's row: one for each averaged seed
    deviations: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def get_deviations(self, set_title: str) -> Mapping[str, float]:
        """Return the standard deviation of each metric, or nothing if the row has a single sample."""
        return self.deviations.get(set_title, {})


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    rows: Sequence[Row]


class StudyResults:
    """A study's rows and tables. `method_results`, with each seed's result, and `model_rows` are by method name."""

    def __init__(
        self, plan: StudyPlan, method_results: Mapping[str, Sequence[MethodResult]], map_scores: ScoresByRow
    ) -> None:
        selected = {name: _select_results(results) for name, results in method_results.items()}
        self.plan, self.main_result = plan, selected[DEFAULT_METHOD][0]
        run_ids = [result.record.id for results in method_results.values() for result in results]
        fingerprint = compute_fingerprint(run_ids, [photo_set.title for photo_set in plan.sets], sorted(map_scores))
        self.name = f"{plan.settings.preset}-study-{fingerprint[:8]}"
        self.set_sizes = {photo_set.title: len(photo_set.truths) for photo_set in plan.sets}
        self.notes = plan.notes + [
            f"{METHODS[name].title} failed{self._describe_seed(result)}. {result.error}."
            for name, results in method_results.items()
            for result in results
            if result.error
        ]
        self.model_rows = {name: _build_model_row(name, results, plan.seed_count) for name, results in selected.items()}
        self.round_rows = _build_round_rows(selected[DEFAULT_METHOD], plan.seed_count)
        self.labeller_rows = _build_labeller_rows(self.main_result)
        self.map_rows = [Row(name, scores) for name, scores in map_scores.items()]
        self.rows = [*self.labeller_rows, *self.map_rows, *self.model_rows.values()]

        other_rows = dict(self.model_rows)
        main_row = other_rows.pop(DEFAULT_METHOD)
        final_rounds = {record.kept_rounds[-1].number for record in main_row.records if not self.main_result.error}
        round_rows = [row for number, row in self.round_rows.items() if {number} != final_rounds]  # else the main row
        baseline_rows = [other_rows.pop(name) for name in self.model_rows if METHODS[name].is_baseline]
        comparison_rows = [*self.map_rows, *other_rows.values(), *self.labeller_rows]
        self.tables = [
            Table("Table 1", "The rounds and their baselines", [*baseline_rows, *round_rows, main_row]),
            Table("Table 2", "The rounds and other methods", [*comparison_rows, main_row]),
        ]

    @property
    def seed_caption(self) -> str:
        """The explanation of "±", which is empty if no score is a mean."""
        if not any(any(row.deviations.values()) for row in self.rows):
            return ""
        return f"Trained methods show the mean ± the standard deviation of {self.plan.seed_count} seeds on one split."

    def is_partial(self, row: Row, set_title: str) -> bool:
        return row.scores[set_title].metrics["images"] < self.set_sizes[set_title]

    def find_best_value(self, table: Table, set_title: str, metric: str) -> float | None:
        """Return the best value of a column, ignoring third-party maps that cover only part of the set."""
        values = [
            row.scores[set_title].metrics[metric]
            for row in table.rows
            if set_title in row.scores and not (row in self.map_rows and self.is_partial(row, set_title))
        ]
        return MEASURES[metric].best(values, default=None)

    def render_table(self, table: Table, format: TableFormat = "table") -> str:
        """Return one line for each set and row, because a column group for each set is too wide for a terminal."""
        pairs = [(row, title) for title in self.set_sizes for row in table.rows if title in row.scores]
        return render_rows([self._build_line(row, title, format) for row, title in pairs], format)

    def format_summary(self, page_path: Path) -> str:
        """Return the command's output: the tables, the notes, and where the runs and the report are."""
        tables = [
            f"{table.title}. {table.caption}\n{text}" for table in self.tables if (text := self.render_table(table))
        ]
        references = {
            row.name: ", ".join(record.name for record in row.records)
            for row in self.model_rows.values()
            if row.records[0].finished
        }
        references |= {"Report": str(page_path), "MLflow": f"tags.`unsal.study` = '{self.name}'"}
        notes = "\n".join(map(escape_unprintable, filter(None, [self.seed_caption, *self.notes])))
        footer = "\n".join(f"{label + ':':<8}{escape_unprintable(value)}" for label, value in references.items())
        return "\n\n".join(filter(None, [*tables, notes, footer]))

    def _describe_seed(self, result: MethodResult) -> str:
        return f" with seed {result.record.settings['seed']}" if self.plan.seed_count > 1 else ""

    def _build_line(self, row: Row, set_title: str, format: TableFormat) -> dict[str, Any]:
        metrics, remarks = row.scores[set_title].metrics, list(row.remarks)
        if trained_count := row.trained_on.get(set_title):
            remarks.append(f"{trained_count:,} trained on")
        if self.is_partial(row, set_title):
            remarks.append("partial")
        line = {"set": set_title, "method": row.name, "remarks": ", ".join(remarks), "images": int(metrics["images"])}
        line |= {metric: metrics[metric] for metric in TABLE_METRICS}
        deviations = {key: value for key, value in row.get_deviations(set_title).items() if key in TABLE_METRICS}
        if format == "table":
            return line | {metric: Estimate(metrics[metric], deviation) for metric, deviation in deviations.items()}
        return line | add_std_suffix(deviations)


def _select_results(results: Sequence[MethodResult]) -> list[MethodResult]:
    """Return the results to average, or the first seed's if all have failed."""
    records = select_comparable_runs([result.record for result in results if not result.error])
    return [result for result in results if result.record in records] or [results[0]]


def _build_model_row(method_name: str, results: Sequence[MethodResult], seed_count: int) -> Row:
    method, records = METHODS[method_name], [result.record for result in results]
    remarks = ["true masks"] if method.is_supervised else []
    remarks += [f"revision {records[0].revision}"] if results[0].is_outdated else []
    if results[0].error:
        return Row(method.title, {}, remarks=[*remarks, "failed"], records=records)
    samples = [(result, result.record.kept_rounds[-1].number) for result in results]
    if method_name == DEFAULT_METHOD:
        remarks.append("round " + "/".join(map(str, sorted({number for _, number in samples}))))
    return replace(_build_row(method.title, samples, remarks, seed_count), records=records)


def _build_round_rows(results: Sequence[MethodResult], seed_count: int) -> dict[int, Row]:
    """Return a row for each round of the first result, over the results whose round has that stage and outcome."""
    rows, get_kind = {}, attrgetter("number", "stage", "is_kept")
    for record in results[0].record.rounds:
        matches = [result for result in results if get_kind(record) in map(get_kind, result.record.rounds)]
        samples, remarks = [(result, record.number) for result in matches], [] if record.is_kept else ["dropped"]
        rows[record.number] = _build_row(f"Round {record.number}", samples, remarks, seed_count)
    return rows


def _build_row(name: str, samples: Sequence[tuple[MethodResult, int]], remarks: Sequence[str], seed_count: int) -> Row:
    """Average `samples`, each a result and a round number, on the sets on which all of them are scored."""
    sets = samples[0][0].sets
    scores = {
        title: [result.sets[title].rounds[number] for result, number in samples]
        for title in sets
        if all(title in result.sets and number in result.sets[title].rounds for result, number in samples)
    }
    return Row(
        name,
        {title: average_scores(values) for title, values in scores.items()},
        {title: sets[title].trained_on for title in scores},
        [*remarks, f"{len(samples)} of {seed_count} seeds"] if len(samples) < seed_count else remarks,
        deviations={title: compute_deviations(values) for title, values in scores.items()},
    )


def _build_labeller_rows(result: MethodResult) -> list[Row]:
    scores_by_labeller: dict[str, dict[str, SetScores]] = defaultdict(dict)
    for title, scored_set in result.sets.items():
        for labeller, scores in scored_set.labellers.items():
            scores_by_labeller[labeller][title] = scores
    return [Row(labeller.upper(), scores) for labeller, scores in scores_by_labeller.items()]
