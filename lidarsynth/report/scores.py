"""Text tables of the results of `train`, `eval` and `retrieve`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_COLUMN_WIDTH = 10
_GROUP_KEYS = ("by_distance", "by_sensor", "by_rate", "by_action")


@dataclass(frozen=True)
class MetricColumn:
    """How to print one metric."""

    heading: str
    template: str = "{:.3f}"
    scale: float = 1
    """The factor from the stored unit to the printed unit."""

    def format_value(self, value: float | None) -> str:
        """Return the text of one cell; a dash if the metric is undefined for its row."""
        return "-" if value is None else self.template.format(self.scale * value)


_COUNT_COLUMN = {"scored": MetricColumn("scored", "{:,}")}


def format_scores(
    scores: dict[str, Any],
    columns: Mapping[str, MetricColumn],
    per_class_titles: Mapping[str, str],
) -> str:
    """Format the result of `evaluate`.

    Args:
        scores: The result.
        columns: The task's scalar metrics.
        per_class_titles: The title of each metric that has one value per class.

    Returns:
        A summary line, a table by group, and the per-class lists.
    """
    lines = [
        f"{scores['model']}, split {_format_split(scores)}: {scores['scored']:,} {scores['unit']} "
        f"scored, {scores['left_out']:,} too sparse and left out.",
        *_format_overlap(scores),
        "",
    ]
    rows = {"all": scores}
    for key in _GROUP_KEYS:
        if len(scores.get(key, ())) > 1:
            rows |= scores[key]
    lines += _format_table(rows, {**columns, **_COUNT_COLUMN})
    for key, title in per_class_titles.items():
        if key not in scores:
            continue
        width = max(map(len, scores[key]))
        decimals = 1 if key.endswith("_mm") else 3
        lines += ["", title]
        lines += [f"  {name:<{width}}  {value:.{decimals}f}" for name, value in scores[key].items()]
    return "\n".join(lines)


def format_retrieval(scores: dict[str, Any], columns: Mapping[str, MetricColumn]) -> str:
    """Format the result of `retrieve`.

    Args:
        scores: The result.
        columns: The hit rates to print.

    Returns:
        A summary line, and a table of the trained weights and the baselines.
    """
    summary = (
        f"{scores['model']}: {scores['queries']:,} queries from split {_format_split(scores)}, "
        f"among {scores['gallery']:,} sequences."
    )
    rows = {
        "trained": scores,
        "random weights": scores["random_weights"],
        "chance": scores["chance"],
    }
    return "\n".join([summary, *_format_overlap(scores), "", *_format_table(rows, columns)])


def format_training_result(result: Any, columns: Mapping[str, MetricColumn]) -> str:
    """Format the result of `train`.

    Args:
        result: A `TrainingResult`.
        columns: The task's scalar metrics.

    Returns:
        A summary line, and the scores of the saved weights.
    """
    waiting_fraction = result.waiting_seconds / max(result.seconds, 1e-9)
    summary = (
        f"{result.path}: {result.steps:,} steps over {result.examples:,} examples in "
        f"{result.seconds:.0f} s, {waiting_fraction:.0%} of it waiting for data."
    )
    label = "validation" if result.is_held_out else "training data"
    table = _format_table({label: result.scores}, {**columns, **_COUNT_COLUMN})
    return "\n".join([summary, *table])


def _format_split(scores: dict[str, Any]) -> str:
    return f"{scores['split']} ({scores['protocol']})" if scores["protocol"] else scores["split"]


def _format_overlap(scores: dict[str, Any]) -> list[str]:
    if scores["trained_on"]:
        return [f"Not held out: {scores['trained_on']:,} sequences overlap the training data."]
    if scores["excluded"]:
        return [f"{scores['excluded']:,} sequences overlap the training data, and are excluded."]
    return []


def _format_table(
    rows: dict[str, dict[str, Any]], columns: Mapping[str, MetricColumn]
) -> list[str]:
    """Return a heading line and a line per row, for the columns that the first row has."""
    first_row = next(iter(rows.values()))
    keys = [key for key in columns if key in first_row]
    cells_by_label = [("", [columns[key].heading for key in keys])]
    for label, scores in rows.items():
        cells_by_label.append((label, [columns[key].format_value(scores.get(key)) for key in keys]))
    label_width = max(map(len, rows))
    return [
        label.ljust(label_width) + "".join(cell.rjust(_COLUMN_WIDTH) for cell in cells)
        for label, cells in cells_by_label
    ]
