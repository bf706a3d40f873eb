"""The `view` command."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from lidarsynth.cli.options import PATH, SEQUENCES, WHERE, get_overrides, make_choice, parse_where

_COLOURINGS = ("part", "rgb", "flow", "intensity", "height", "semantic", "instance", "confidence")
_TRUTH_COLOURINGS = ("part-error", "flow-error", "true-part", "true-flow")


@click.command("view")
@click.argument("path", type=PATH)
@click.option(
    "--truth", type=PATH, metavar="DATASET", help="Show the errors of PATH against its input."
)
@click.option("--html", metavar="FILE.html", help="Write one standalone page, and start no server.")
@click.option("--plot", metavar="FILE.png", help="Write one picture, and start no server.")
@SEQUENCES
@WHERE
@click.option(
    "--start-frame", type=click.IntRange(min=0), metavar="N", help="Skip earlier frames. [0]"
)
@click.option(
    "--colour",
    "--color",
    type=make_choice(*_COLOURINGS, *_TRUTH_COLOURINGS),
    metavar="NAME",
    help=f"The colouring to start with: {', '.join(_COLOURINGS)}; with --truth also "
    f"{', '.join(_TRUTH_COLOURINGS)}. [an error, or the first that the data has]",
)
@click.option(
    "--max-flow-cm",
    type=float,
    metavar="CM",
    help="The end of the flow colour scale. [fitted to each sequence]",
)
@click.option(
    "--max-points",
    type=click.IntRange(min=1),
    metavar="N",
    help="The maximum number of points in a page. [300000; 1000000 for scenes]",
)
@click.option("--host", metavar="ADDRESS", help="The address to listen on. [127.0.0.1]")
@click.option("--port", type=int, help="If it is busy, a free one is taken. [8080]")
def view(path: Path, where: tuple[str, ...], **flags: Any) -> None:
    """Play a dataset's sequences in the browser.

    The server offers every sequence, and needs the view extra. A page from --html needs nothing:
    it holds up to 12 sequences, spread through the dataset, unless --sequences names others.
    Both draw skeletons, and a scene's boxes and ids. With --truth, they colour wrong parts and
    flow error, and draw the true skeletons in green.

    \b
    Examples:
      lidarsynth view data/parts
      lidarsynth view data/predicted/flow --truth data/flow --where action=kick
      lidarsynth view data/flow --colour flow --sequences 0-4 --html flow.html
      lidarsynth view data/crowd --colour instance --html crowd.html
    """
    from lidarsynth.workflows.view import view

    options: dict[str, Any] = {"where": parse_where(where), **get_overrides(flags)}
    if "html" in options or "plot" in options:
        view(path, **options)
        for output_path in (Path(options[name]) for name in ("html", "plot") if name in options):
            click.echo(f"Wrote {output_path} ({output_path.stat().st_size / 1e6:.1f} MB)")
        return
    with view(path, **options) as viewer, suppress(KeyboardInterrupt):
        click.echo(f"Open {viewer.url} in a browser. Ctrl-C stops the viewer.")
        viewer.wait()
