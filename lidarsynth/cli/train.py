"""`lidarsynth train`, `eval` and `retrieve`."""

import json
from typing import Any

import click

from lidarsynth.cli.options import (
    DEVICE,
    JSON,
    PATH,
    WHERE,
    combine_options,
    get_overrides,
    make_choice,
    parse_where,
    split_assignment,
)
from lidarsynth.models.encoders import CLIP_ENCODERS, FLOW_ENCODERS, PART_ENCODERS
from lidarsynth.models.tasks import TASK_NAMES, get_task_class

_selection_options = combine_options(
    WHERE,
    click.option("--fraction", type=float, help="Only this fraction of the sequences. [1]"),
    click.option(
        "--protocol",
        metavar="NAME",
        help="A standard split, such as NTU's cross-view. [in eval and retrieve, the run's]",
    ),
    DEVICE,
)


@click.command()
@click.argument("task", type=make_choice(*TASK_NAMES))
@click.option("--data", type=PATH, multiple=True, help="Dataset. [data/parts or data/flow]")
@click.option(
    "--fresh",
    metavar="[CONFIG]",
    is_flag=False,
    flag_value="",
    help="Scan new bodies while training, with the settings of a YAML file or a dataset if given.",
)
@click.option("--out", type=PATH, help="Run directory. [runs/TASK]")
@click.option("--preset", type=make_choice("cpu", "paper"), help="[cpu]")
@click.option(
    "--encoder",
    metavar="NAME",
    help=f"{', '.join(PART_ENCODERS | FLOW_ENCODERS)}; for clips, {', '.join(CLIP_ENCODERS)}.",
)
@click.option("--minutes", type=float, help="Time budget; the schedule adapts to it. [3 to 8]")
@click.option("--steps", type=int, help="Step budget, instead of --minutes.")
@click.option("--init", metavar="MODEL", help="Start from a run, or from hbseg or hmflow.")
@click.option("--seed", type=int, help="[0]")
@click.option("--config", type=PATH, help="Settings: a YAML recipe.")
@click.option(
    "--set",
    "assignments",
    metavar="NAME=VALUE",
    multiple=True,
    help="Any setting of docs/training.md, such as batch=64.",
)
@_selection_options
@click.option("--devices", type=int, help="GPUs, or CPU processes, on each node. [1]")
@click.option("--nodes", type=int, help="Machines. [1]")
@click.option("--precision", type=make_choice("auto", "fp32", "bf16"), help="[auto]")
@click.option("--workers", type=int, help="Loader processes. [from the core count]")
def train(
    task: str, fresh: str | None, where: tuple[str, ...], assignments: tuple[str, ...], **flags: Any
) -> None:
    """Train a network.

    hbseg labels parts and hmflow flow; stencoder and order pre-train an encoder that action and
    pose fine-tune. Repeating the command resumes a run that was stopped.

    \b
    Example:
      lidarsynth train hbseg --data data/parts --minutes 30
    """
    from lidarsynth.config.resolve import merge_settings, parse_assignment
    from lidarsynth.models.settings import TrainSettings
    from lidarsynth.report.scores import format_training_result
    from lidarsynth.workflows.train import train

    settings = get_overrides(flags)
    if where:
        settings["where"] = parse_where(where)
    if fresh is not None:
        settings["fresh"] = fresh or True
    for text in assignments:
        name, value = split_assignment("--set", text)
        settings = merge_settings(settings, parse_assignment(name, value, TrainSettings))
    result = train(task, progress=True, **settings)
    if result.is_global_zero:
        click.echo(format_training_result(result, get_task_class(task.lower()).metric_columns))


@click.command("eval")
@click.argument("model")
@click.option(
    "--data",
    type=PATH,
    multiple=True,
    required=True,
    help="Dataset with true labels, or .npz with keypoints.",
)
@click.option("--split", metavar="NAME", help="train, val, test or all. [test, or else val]")
@_selection_options
@click.option("--single-frames", is_flag=True, help="Predict each frame without its sequence.")
@click.option("--up", metavar="AXIS", help="An .npz file's axis that points up. [z]")
@click.option("--unit", metavar="UNIT", help="An .npz file's unit: m, cm, mm, ft or in. [m]")
@click.option("--plot", type=PATH, metavar="FILE.png", help="Plot an action confusion matrix.")
@JSON
def evaluate(model: str, where: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Score MODEL: a run directory, or the name of shipped weights, such as hbseg or pose.

    \b
    Example:
      lidarsynth eval hbseg --data data/parts
      lidarsynth eval pose --data people.npz --single-frames
    """
    from lidarsynth.report.scores import format_scores
    from lidarsynth.workflows.evaluate import evaluate

    scores = evaluate(model, where=parse_where(where), progress=not as_json, **get_overrides(flags))
    if as_json:
        click.echo(json.dumps(scores))
        return
    from lidarsynth.models.keypoint_scores import KEYPOINT_COLUMNS, KEYPOINT_TITLES

    task_class = get_task_class(scores["task"])
    columns = task_class.metric_columns | KEYPOINT_COLUMNS
    click.echo(format_scores(scores, columns, task_class.per_class_titles | KEYPOINT_TITLES))


@click.command()
@click.argument("model")
@click.option("--data", type=PATH, multiple=True, required=True, help="Dataset with actions.")
@click.option("--split", metavar="NAME", help="The queries: test or val. [test, or else val]")
@_selection_options
@click.option("--plot", type=PATH, metavar="FILE.png", help="Plot queries and their neighbours.")
@JSON
def retrieve(model: str, where: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Find sequences of the same action by MODEL's features.

    MODEL is a run of order, stencoder, action or pose. Held-out sequences are looked up among the
    training ones.

    \b
    Example:
      lidarsynth retrieve runs/order --data data/flow --plot neighbours.png
    """
    from lidarsynth.report.scores import format_retrieval
    from lidarsynth.workflows.retrieve import retrieve

    scores = retrieve(model, where=parse_where(where), progress=not as_json, **get_overrides(flags))
    # Imported last, so that `retrieve` reports a missing torch with its install command.
    from lidarsynth.models.retrieval import METRIC_COLUMNS

    click.echo(json.dumps(scores) if as_json else format_retrieval(scores, METRIC_COLUMNS))
