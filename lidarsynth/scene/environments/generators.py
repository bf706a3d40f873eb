"""The layouts of the built-in environments. Lengths are in metres."""

import math
from collections.abc import Callable
from functools import partial
from random import Random

import numpy as np

from lidarsynth.scene.environments import roadside
from lidarsynth.scene.environments.assembly import assemble_environment
from lidarsynth.scene.environments.catalog import (
    furniture,
    irregular,
    plants,
    poles,
    structures,
    vehicles,
)
from lidarsynth.scene.environments.layout import Layout, Line, ModelMix
from lidarsynth.scene.environments.materials import Material
from lidarsynth.scene.environments.models import Shape
from lidarsynth.scene.environments.records import Environment
from lidarsynth.scene.environments.roadside import CLUTTER, GREENERY, IRREGULAR, ROUTE_SPAN
from lidarsynth.scene.environments.terrain import WHOLE_AXIS, Terrain

_PATH_FURNITURE: ModelMix = {
    furniture.make_bench: 5,
    poles.make_lamp: 3,
    furniture.make_bin: 2,
    poles.make_sign: 1,
    poles.make_bollard: 1,
    furniture.make_display: 1,
    vehicles.make_bicycle: 1,
    irregular.make_sculpture: 1,
    irregular.make_laden_post: 1,
}
_HALL_WALL_FURNITURE: ModelMix = {
    furniture.make_cabinet: 3,
    furniture.make_bench: 3,
    furniture.make_shelves: 2,
    furniture.make_counter: 2,
    plants.make_planter: 2,
    furniture.make_bin: 2,
    structures.make_stairs: 0.7,
    irregular.make_equipment: 2,
}
_HALL_FLOOR_FURNITURE: ModelMix = {
    **IRREGULAR,
    plants.make_planter: 6,
    furniture.make_display: 3,
    furniture.make_stack: 3,
    furniture.make_bin: 2,
    furniture.make_table_set: 2,
    furniture.make_chair: 2,
    furniture.make_barrier: 1.5,
    furniture.make_cabinet: 1,
    furniture.make_counter: 1,
    poles.make_bollard: 1,
    poles.make_sign: 1,
    poles.make_cone: 0.5,
}


def generate_environment(name: str, rng: np.random.Generator) -> Environment:
    """Generate a built-in environment.

    Args:
        name: One of `ENVIRONMENT_NAMES`.
        rng: The generator.

    Returns:
        The environment.
    """
    # Layouts draw thousands of single values, which `Random` does several times faster.
    random = Random(int(rng.integers(1 << 63)))
    return assemble_environment(name, _LAYOUT_FACTORIES[name](rng, random), rng)


def _make_street(rng: np.random.Generator, random: Random) -> Layout:
    """Create a road with pavements, parked vehicles and usually a junction."""
    layout = Layout(random, Terrain(rng, max_slope=0.07, relief=0.3, max_curvature=0.004))
    layout.terrain.add_patch(Material.PAVING, level=random.uniform(0.08, 0.16))
    half_width = random.uniform(6, 9)
    kerbs = [Line(0, side * half_width, WHOLE_AXIS, -side) for side in (-1, 1)]
    pavement_widths = [random.uniform(4.5, 7.5) for _ in kerbs]
    frontages = [kerb.shift(width) for kerb, width in zip(kerbs, pavement_widths, strict=True)]
    add_plots = random.choices(roadside.PLOT_KINDS, (5, 3, 1.5, 1.5), k=2)
    lane = random.choice([-1, 1]) * random.uniform(1.0, half_width - 4.2)
    layout.add_route(lane, ROUTE_SPAN, 3.0)
    layout.add_route(kerbs[0].shift(pavement_widths[0] / 2 + 0.3).offset, ROUTE_SPAN, 1.8)
    junction_x = random.uniform(-35, 35) if random.random() < 0.65 else None
    if junction_x is not None:
        roadside.furnish_side_road(layout, junction_x, half_width)
    for add_plot, frontage in zip(add_plots, frontages, strict=True):
        add_plot(layout, frontage)
    roadside.add_road(layout, -half_width, half_width)
    if junction_x is not None:
        roadside.pave_side_road(layout, junction_x)
    for kerb, frontage in zip(kerbs, frontages, strict=True):
        roadside.furnish_kerb(layout, kerb)
        roadside.furnish_frontage(layout, frontage)
    traffic_line = Line(0, -math.copysign(2.6, lane) + 1.2, (-60, 60), 1)
    layout.place_row(roadside.TRAFFIC, traffic_line, gap=(12, 70), turn=math.pi / 2)
    return layout


def _make_square(rng: np.random.Generator, random: Random) -> Layout:
    """Create a paved square between buildings, with a road along one side."""
    layout = Layout(random, Terrain(rng, max_slope=0.04, relief=0.2, max_curvature=0.001))
    kerb_height = random.uniform(0.08, 0.16)
    layout.terrain.add_patch(Material.PAVING, level=kerb_height)
    half_length, half_width = random.uniform(24, 42), random.uniform(15, 26)
    x, y = (-half_length, half_length), (-half_width, half_width)
    road_edge = half_width + random.uniform(9, 12)
    layout.add_route(random.uniform(-6, 6), ROUTE_SPAN, 4.0)
    roadside.add_road(layout, half_width, road_edge)
    layout.reserve_area(WHOLE_AXIS, (half_width + 3, road_edge - 3))
    frontages = [Line(0, -half_width, x, 1), Line(0, road_edge + 4, WHOLE_AXIS, -1)]
    side_span = (-half_width - 12, half_width - 3)
    frontages += [Line(1, side * half_length, side_span, -side) for side in (-1, 1)]
    for frontage in frontages:
        roadside.add_terrace(layout, frontage)
        roadside.furnish_frontage(layout, frontage)
    roadside.furnish_kerb(layout, Line(0, half_width, (-50, 50), 1))
    roadside.furnish_kerb(layout, Line(0, road_edge, (-40, 40), -1))
    layout.scatter_models({structures.make_monument: 1}, 2, x=(-15, 15), y=(-10, 10))
    for _ in range(random.randint(1, 3)):
        bed_x, bed_y = random.uniform(x[0] + 4, x[1] - 14), random.uniform(y[0] + 4, y[1] - 9)
        bed = ((bed_x, bed_x + random.uniform(4, 10)), (bed_y, bed_y + random.uniform(2, 5)))
        layout.terrain.add_patch(Material.GRASS, x=bed[0], y=bed[1], level=kerb_height + 0.1)
        layout.scatter_models(GREENERY, 7, x=bed[0], y=bed[1])
        layout.reserve_area(*bed)
    rows: list[tuple[ModelMix, tuple[float, float]]] = [
        ({plants.make_tree: 3, furniture.make_bench: 2, poles.make_lamp: 1}, (2, 5)),
        ({furniture.make_bench: 3, furniture.make_bin: 1, plants.make_planter: 2}, (1, 5)),
        ({furniture.make_table_set: 3, poles.make_parasol: 1}, (0.3, 1.2)),
        (random.choice([{furniture.make_stall: 1}, {plants.make_tree: 1}]), (1.5, 5)),
        ({poles.make_bollard: 1}, (1.3, 1.8)),
    ]
    for mix, gap in rows:
        layout.place_row(mix, _sample_line(random, half_length - 3, half_width - 3), gap=gap)
    layout.scatter_models(CLUTTER, random.uniform(20, 50), x=x, y=y)
    return layout


def _make_park(rng: np.random.Generator, random: Random) -> Layout:
    """Create rolling lawns with paths, trees and bushes, next to a road."""
    layout = Layout(random, Terrain(rng, max_slope=0.05, relief=1.1, max_curvature=0.012))
    terrain = layout.terrain
    lawn_level = random.uniform(0.03, 0.1)
    terrain.add_patch(Material.GRASS, level=lawn_level)
    road_y = random.uniform(26, 45)
    path_edges = []
    for axis, offset in (
        (0, random.uniform(-4, 4)),
        (1, random.uniform(-25, 0)),
        (1, random.uniform(8, 35)),
    ):
        half_width = random.uniform(1.3, 2.8)
        across = (offset - half_width, offset + half_width)
        along = (WHOLE_AXIS[0], road_y) if axis else WHOLE_AXIS
        x, y = (across, along) if axis else (along, across)
        terrain.add_patch(
            random.choice([Material.SOIL, Material.ASPHALT, Material.PAVING]), x=x, y=y
        )
        layout.reserve_area(x, y)
        if axis == 0:
            layout.add_route(offset, ROUTE_SPAN, 2 * half_width)
        span = (-45, road_y - 4) if axis else (-50, 50)
        path_edges += [
            Line(axis, offset + side * (half_width + 0.3), span, -side) for side in (-1, 1)
        ]
    terrain.add_patch(Material.PAVING, y=(road_y - 2.5, road_y + 12), level=0.12)
    roadside.add_road(layout, road_y, road_y + 9)
    layout.place_row(
        roadside.PARKED, Line(0, road_y + 2.4, (-45, 45), 1), gap=(1, 16), turn=math.pi / 2
    )
    layout.place_row(roadside.BOUNDARIES, Line(0, road_y - 2.6, (-35, 35), 1), gap=(0, 5))
    layout.reserve_area(WHOLE_AXIS, (road_y - 2.5, road_y + 11))
    roadside.add_terrace(layout, Line(0, road_y + 13, WHOLE_AXIS, -1))
    for edge in path_edges:
        layout.place_row(_PATH_FURNITURE, edge, gap=(3, 22), jitter=0.2)
    x, y = (-36.0, 36.0), (-36.0, min(road_y, 36))
    layout.scatter_models({structures.make_monument: 1, furniture.make_stall: 1}, 2, x=x, y=y)
    for _ in range(random.randint(3, 7)):
        centre_x, centre_y = random.uniform(*x), random.uniform(*y)
        layout.scatter_models(
            GREENERY, 8, x=(centre_x - 4, centre_x + 4), y=(centre_y - 4, centre_y + 4)
        )
    layout.scatter_models({plants.make_tree: 1}, random.uniform(12, 35), x=x, y=y)
    layout.scatter_models(GREENERY, random.uniform(25, 60), x=x, y=y)
    layout.scatter_models({furniture.make_boulder: 2, poles.make_sign: 1}, 12, x=x, y=y)
    layout.scatter_models(
        {plants.make_tree: 3, plants.make_conifer: 1}, 50, x=(-75, 75), y=(-75, road_y)
    )
    return layout


def _make_hall(rng: np.random.Generator, random: Random) -> Layout:
    """Create an indoor concourse with pillars, a low platform, seating and counters."""
    layout = Layout(random, Terrain(rng, max_slope=0, relief=0, max_curvature=0))
    length, width = random.uniform(44, 72), random.uniform(30, 46)
    height = random.uniform(4.2, 11)
    half_length, half_width = length / 2, width / 2
    x, y = (1 - half_length, half_length - 1), (1 - half_width, half_width - 1)
    layout.terrain.add_patch(Material.PAVING, x=(x[0] - 3, x[1] + 3), y=(y[0] - 3, y[1] + 3))
    platform_x = random.uniform(0.4, 0.8) * half_length
    platform_y = (random.uniform(4, 9), y[1] + 3)
    layout.terrain.add_patch(Material.WOOD, x=(platform_x, x[1] + 3), y=platform_y, level=0.15)
    shell = structures.make_hall_shell(random, length=length, width=width, height=height)
    layout.add_model(shell, (0, 0))
    layout.add_route(random.uniform(-2, 2), (x[0] + 4, x[1] - 4), 2.5)
    make_pillar = partial(
        structures.make_pillar,
        shape=random.choice([Shape.BOX, Shape.CYLINDER]),
        diameter=random.uniform(0.3, 0.9),
        height=height,
    )
    for pillar_x in np.linspace(-half_length, half_length, random.randint(6, 10))[1:-1]:
        for pillar_y in np.linspace(-half_width, half_width, 4 if width < 38 else 6)[1:-1]:
            layout.place_model(make_pillar(random), (pillar_x, pillar_y))
    for side in (-1, 1):
        for wall in (Line(0, side * half_width, x, -side), Line(1, side * half_length, y, -side)):
            layout.place_row(_HALL_WALL_FURNITURE, wall, gap=(0.5, 6), is_back_on_line=True)
    for make_seating in (furniture.make_chair, furniture.make_bench, furniture.make_table_set):
        line = _sample_line(random, half_length - 5, half_width - 6, max_length=12)
        for row in range(random.randint(1, 2)):
            layout.place_row({make_seating: 1}, line.shift(2.4 * row), gap=(0.1, 0.6))
    posts: ModelMix = {poles.make_bollard: 3, poles.make_sign: 1}
    post_line = _sample_line(random, half_length - 5, half_width - 5, max_length=14)
    layout.place_row(posts, post_line, gap=(1.4, 2.2))
    floor_x, floor_y = (x[0] + 2, x[1] - 2), (y[0] + 2, y[1] - 2)
    layout.scatter_models(
        _HALL_FLOOR_FURNITURE, length * width / random.uniform(25, 50), x=floor_x, y=floor_y
    )
    return layout


def _sample_line(
    random: Random, half_length: float, half_width: float, max_length: float = 30
) -> Line:
    """Sample a line inside a centred rectangle, which faces the centre."""
    axis = random.randrange(2)
    along, across = (half_width, half_length) if axis else (half_length, half_width)
    length = min(random.uniform(0.5, 1) * max_length, 2 * along)
    start = random.uniform(-along, along - length)
    side = random.choice([-1, 1])
    return Line(axis, side * random.uniform(0.3, 0.9) * across, (start, start + length), -side)


_LAYOUT_FACTORIES: dict[str, Callable[[np.random.Generator, Random], Layout]] = {
    "street": _make_street,
    "square": _make_square,
    "park": _make_park,
    "hall": _make_hall,
}
