"""Score parts and pose on real scans with keypoints, and plot the frames with the largest error.

Usage: python benchmarks/real_scores.py SAMPLES [--pose RUN] [--parts RUN] [--plot worst.png]

SAMPLES has real/sloper4d_people.npz, real/msr_depth_people.npz and lidar/ahu_action_clips.npz.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from real_predictions import compute_left_direction

import lidarsynth
from lidarsynth.body.skeleton import JOINT_INDEX, SMPL_PARENTS
from lidarsynth.models.keypoint_scores import predict_labelled_frames, score_keypoints
from lidarsynth.models.prediction import apply_models
from lidarsynth.models.tasks.pose_metrics import LIMB_JOINTS, compute_limb_errors
from lidarsynth.report.colours import get_part_colours
from lidarsynth.shards.continuity import DEFAULT_RATE
from lidarsynth.workflows.evaluate_keypoints import load_keypoint_sequences
from lidarsynth.workflows.predict_inputs import build_sequence
from lidarsynth.workflows.predict_models import load_model_chain

FRAME_FILTERS = {
    "sloper4d_people": {"bone_distance<": 0.1},
    "msr_depth_people": {"joint_gap<": 0.1},
}
MODES = {"frames": True, "sequences": False}
"""The value of `single_frames` for each column."""
METRICS = {
    "pose": ("limb_error_mm", "limb_error_by_joint_mm", ".1f"),
    "hbseg": ("part_agreement", "part_agreement_by_joint", ".3f"),
}
TRUE_BONES = [
    (JOINT_INDEX[f"{side}_{start}"], JOINT_INDEX[f"{side}_{end}"])
    for side in ("left", "right")
    for start, end in (("shoulder", "elbow"), ("elbow", "wrist"), ("knee", "ankle"))
]
PLOTTED_FRAME_COUNT = 12
"""For each set."""
PLOT_COLUMN_COUNT = 6
MIN_PLOTTED_DISTANCE = 10
"""Frames between two plotted ones, so that one failure does not fill the figure."""


def print_scores(models, pairs_by_column):
    print(" " * 20 + "".join(f"{name.split('_')[0]:>11}" for name, _ in pairs_by_column))
    print(" " * 20 + "".join(f"{mode:>11}" for _, mode in pairs_by_column))
    for model in models:
        metric, joint_metric, number_format = METRICS[model.task.name]
        columns = [score_keypoints(model, pairs) for pairs in pairs_by_column.values()]
        rows = {metric: [scores[metric] for scores in columns]}
        for joint in columns[0][joint_metric]:
            rows[f"  {joint}"] = [scores[joint_metric].get(joint, np.nan) for scores in columns]
        for label, values in rows.items():
            print(f"{label:<20}" + "".join(f"{value:>11{number_format}}" for value in values))
        print(f"{'  frames scored':<20}" + "".join(f"{scores['scored']:>11}" for scores in columns))


def print_swaps(models, chain, samples_directory, modes):
    """Count the consecutive AHU frames between which the right-to-left direction reverses."""
    data = dict(np.load(samples_directory / "lidar/ahu_action_clips.npz"))
    clouds = np.split(data["points"], data["offsets"][1:-1])
    for mode in modes:
        starts = np.flatnonzero(MODES[mode] | (data["frame"] == 0))
        groups = np.split(np.arange(len(clouds)), starts[1:])
        sequences = [
            build_sequence([clouds[i] for i in group], DEFAULT_RATE)[0] for group in groups
        ]
        frames = [frame for sequence in apply_models(chain, sequences) for frame in sequence]
        for model in models:
            directions = [compute_frame_direction(frame, model.task.name) for frame in frames]
            is_swapped = [
                directions[index] @ directions[index - 1] <= 0
                for index in np.flatnonzero(data["frame"] > 0)
                if directions[index] is not None and directions[index - 1] is not None
            ]
            counts = f"{sum(is_swapped)} of {len(is_swapped)} pairs"
            print(f"AHU left/right swaps, {model.task.name}, {mode}: {counts}")


def compute_frame_direction(frame, task_name):
    """Return the horizontal vector from the right limbs to the left ones, or None."""
    if task_name == "hbseg":
        return compute_left_direction(frame.points.xyz, frame.points.part)
    return (frame.joints[LIMB_JOINTS[::2], :2] - frame.joints[LIMB_JOINTS[1::2], :2]).mean(axis=0)


def find_worst_frames(pairs):
    """Return the (index, mean limb error, truth, prediction) of the worst frames, worst first."""
    frames = []
    for truth, prediction in pairs:
        errors = np.ma.masked_invalid(compute_limb_errors(truth, prediction)).mean(axis=1).filled(0)
        frames += zip(errors, truth, prediction, strict=True)
    indices = []
    for index in np.argsort([-error for error, _, _ in frames]):
        if all(abs(index - other) >= MIN_PLOTTED_DISTANCE for other in indices):
            indices.append(index)
    return [(index, *frames[index]) for index in indices[:PLOTTED_FRAME_COUNT]]


def plot_frame(axes, title, truth, prediction):
    """Draw two views: along the cloud's narrowest horizontal axis, and across it."""
    xyz = truth.points.xyz
    centre = np.r_[np.median(xyz[:, :2], axis=0), np.percentile(xyz[:, 2], [1, 99]).mean()]
    directions = np.linalg.svd(xyz[:, :2] - centre[:2], full_matrices=False).Vh
    colours = "0.6"
    if prediction.points.part is not None:
        colours = get_part_colours(lidarsynth.PART_NAMES)[prediction.points.part] / 255
    for direction, shift in zip(directions, (-0.6, 0.7), strict=True):
        projection = np.array([[*direction, 0], [0, 0, 1]]).T
        points, true_joints, joints = (
            (values - centre) @ projection + (shift, 0)
            for values in (xyz, truth.joints, prediction.joints)
        )
        axes.scatter(*points.T, c=colours, s=min(2500 / len(xyz), 10), linewidths=0, alpha=0.7)
        for joint, parent in enumerate(SMPL_PARENTS[1:], 1):
            axes.plot(*joints[[parent, joint]].T, c=get_side_colour(joint), lw=1.5)
        for start, end in TRUE_BONES:
            axes.plot(
                *true_joints[[start, end]].T, "o--", c=get_side_colour(end), lw=1, ms=4, mfc="w"
            )
    axes.set(xlim=(-1.4, 1.4), ylim=(-1.15, 1.15), aspect="equal", xticks=[], yticks=[])
    axes.set_title(title, size=9)


def get_side_colour(joint):
    return {"left": "red", "right": "blue"}.get(lidarsynth.JOINT_NAMES[joint].split("_")[0], "k")


def save_figure(pairs_by_set, path):
    panels = [
        (f"{name} #{index}: {1000 * error:.0f} mm", truth, prediction)
        for name, pairs in pairs_by_set.items()
        for index, error, truth, prediction in find_worst_frames(pairs)
    ]
    row_count = -(-len(panels) // PLOT_COLUMN_COUNT)
    figure = Figure(figsize=(3.3 * PLOT_COLUMN_COUNT, 3 * row_count))
    figure.subplots_adjust(0.005, 0.005, 0.995, 0.94, wspace=0.02, hspace=0.1)
    for index, panel in enumerate(panels, 1):
        plot_frame(figure.add_subplot(row_count, PLOT_COLUMN_COUNT, index), *panel)
    figure.suptitle("Solid: predicted. Dashed: true. Red: left. Blue: right.", y=0.99)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("samples", type=Path)
    parser.add_argument("--pose", default="pose", metavar="RUN", help="a pose run, or none")
    parser.add_argument("--parts", default="hbseg", metavar="RUN", help="an hbseg run, or none")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="plot the worst poses")
    parser.add_argument("--mode", choices=MODES, help="score only frames, or only sequences")
    arguments = parser.parse_args()
    if arguments.pose == "none" and (arguments.plot or arguments.parts == "none"):
        parser.error("--pose none needs a --parts run, and no --plot")
    names = [name for name in (arguments.parts, arguments.pose) if name != "none"]
    chain = load_model_chain(names, input_name=arguments.samples, fields=(), device="cpu")
    models = [model for model in reversed(chain) if model.task.name in METRICS]
    modes = [arguments.mode] if arguments.mode else list(MODES)

    pairs_by_column = {}
    for name, where in FRAME_FILTERS.items():
        sequences, _ = load_keypoint_sequences(arguments.samples / f"real/{name}.npz", where=where)
        for mode in modes:
            pairs = predict_labelled_frames(chain, sequences, single_frames=MODES[mode])
            pairs_by_column[name, mode] = list(pairs)
    print_scores(models, pairs_by_column)
    print_swaps(models, chain, arguments.samples, modes)
    if arguments.plot:
        save_figure(
            {name: pairs_by_column[name, modes[0]] for name in FRAME_FILTERS}, arguments.plot
        )


if __name__ == "__main__":
    main()
