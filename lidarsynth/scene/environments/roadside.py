"""Roads, kerbs and plots, which the outdoor layouts share. Lengths are in metres."""

import math
from dataclasses import replace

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
from lidarsynth.scene.environments.terrain import EXTENT

ROUTE_SPAN = (-66.0, 66.0)
_DETAIL_RADIUS = 48.0
"""Small objects are placed only this far along a line, because few beams hit farther ones."""
_SIDE_ROAD_HALF_WIDTH = 4.5

PARKED: ModelMix = {vehicles.make_car: 6, vehicles.make_van: 1}
TRAFFIC: ModelMix = {vehicles.make_car: 4, vehicles.make_van: 1, vehicles.make_bus: 1.5}
BOUNDARIES: ModelMix = {
    plants.make_hedge: 3,
    structures.make_boundary_wall: 2,
    structures.make_fence: 1,
}
GREENERY: ModelMix = {
    plants.make_bush: 4,
    plants.make_shrub: 3,
    plants.make_weeds: 2,
    plants.make_sapling: 1.5,
    plants.make_conifer: 1.5,
    plants.make_tree: 1,
    plants.make_propped_tree: 1,
    irregular.make_thicket: 4,
}
IRREGULAR: ModelMix = {
    irregular.make_sculpture: 4,
    irregular.make_equipment: 4,
    irregular.make_laden_post: 4,
    irregular.make_thicket: 1.5,
}
CLUTTER: ModelMix = {
    **IRREGULAR,
    poles.make_sign: 4,
    poles.make_bollard: 3,
    furniture.make_bin: 3,
    poles.make_meter: 2,
    plants.make_planter: 2,
    furniture.make_display: 2,
    furniture.make_cabinet: 1.5,
    poles.make_hydrant: 1.5,
    plants.make_sapling: 1,
    plants.make_propped_tree: 1.5,
    plants.make_shrub: 1,
    poles.make_lamp: 1,
    poles.make_cone: 1,
    furniture.make_stack: 1,
    vehicles.make_bicycle: 1,
    vehicles.make_scooter: 1,
}
_KERB_FURNITURE: ModelMix = {**CLUTTER, furniture.make_barrier: 1.5, furniture.make_stall: 0.4}
_FRONTAGE_FURNITURE: ModelMix = {
    **CLUTTER,
    furniture.make_bench: 6,
    furniture.make_table_set: 3,
    poles.make_parasol: 1.5,
}


def add_road(layout: Layout, y_min: float, y_max: float) -> None:
    """Pave a road along x, with a painted centre line."""
    centre = (y_min + y_max) / 2
    layout.terrain.add_patch(Material.ASPHALT, y=(y_min, y_max))
    layout.terrain.add_patch(Material.ROAD_PAINT, y=(centre - 0.07, centre + 0.07))


def furnish_side_road(layout: Layout, x: float, main_half_width: float) -> None:
    """Add the signals and parked vehicles of a road along y, and reserve its ground."""
    for side in (-1, 1):
        kerb_x = x + side * _SIDE_ROAD_HALF_WIDTH
        for end in (-1, 1):
            corner = (kerb_x + side * 0.6, end * (main_half_width + 0.6))
            layout.place_model(poles.make_traffic_light(layout.random), corner)
            start, stop = sorted((end * (main_half_width + 8), end * 40))
            kerb = Line(1, kerb_x, (start, stop), -side)
            layout.place_row(PARKED, kerb.shift(-2.3), gap=(1, 25), turn=math.pi / 2)
            layout.place_row(CLUTTER, kerb.shift(0.3), gap=(3, 14))
    margin = _SIDE_ROAD_HALF_WIDTH + 2.5
    layout.reserve_area((x - margin, x + margin), (-EXTENT, EXTENT))


def pave_side_road(layout: Layout, x: float) -> None:
    """Pave a road along y, over the plots that it crosses."""
    bounds = (x - _SIDE_ROAD_HALF_WIDTH, x + _SIDE_ROAD_HALF_WIDTH)
    layout.terrain.add_patch(Material.ASPHALT, x=bounds)


def furnish_kerb(layout: Layout, kerb: Line) -> None:
    """Add parked vehicles in front of a kerb that faces the road, and furniture behind it."""
    random = layout.random
    near_kerb = _clip_line(kerb)
    parking_gap = (0.8, random.choice([4, 12, 40]))
    heading = random.choice([-1, 1]) * math.pi / 2
    layout.place_row(PARKED, near_kerb.shift(-2.4), gap=parking_gap, turn=heading, jitter=0.2)
    layout.place_row({poles.make_lamp: 1}, kerb.shift(0.3), gap=(18, 30))
    if random.random() < 0.7:
        layout.place_row({plants.make_tree: 1}, kerb.shift(0.3), gap=(6, random.uniform(9, 25)))
    start = random.uniform(-30, 25)
    rack = replace(kerb, span=(start, start + random.uniform(2, 6)))
    two_wheelers: ModelMix = {vehicles.make_bicycle: 4, vehicles.make_scooter: 1}
    layout.place_row(two_wheelers, rack.shift(0.15), gap=(0.2, 0.6), jitter=0.2)
    start = random.uniform(-30, 20)
    bollards = replace(kerb, span=(start, start + random.uniform(4, 12)))
    layout.place_row({poles.make_bollard: 1}, bollards.shift(0.25), gap=(1.3, 1.6))
    clutter_gap = (0.5, random.uniform(6, 14))
    layout.place_row(_KERB_FURNITURE, near_kerb.shift(0.25), gap=clutter_gap, jitter=0.5)


def furnish_frontage(layout: Layout, frontage: Line) -> None:
    """Add furniture on the pavement in front of a row of plots."""
    line = _clip_line(frontage).shift(-0.2)
    layout.place_row({furniture.make_bench: 1}, line, gap=(15, 45), is_back_on_line=True)
    gap = (0.5, layout.random.uniform(7, 16))
    layout.place_row(_FRONTAGE_FURNITURE, line, gap=gap, is_back_on_line=True)


def add_terrace(layout: Layout, frontage: Line) -> None:
    """Add adjoining buildings behind a line."""
    gap = (0.1, layout.random.choice([0.4, 0.4, 5]))
    layout.place_row({structures.make_building: 1}, frontage, gap=gap, jitter=1.2)


def _add_gardens(layout: Layout, frontage: Line) -> None:
    """Add detached buildings behind front gardens, along x."""
    depth = layout.random.uniform(4, 9)
    y = (frontage.shift(1.2).offset, frontage.shift(depth).offset)
    _add_lawn(layout, frontage)
    layout.place_row({structures.make_building: 1}, frontage.shift(depth), gap=(2, 9), jitter=2)
    layout.place_row(BOUNDARIES, _clip_line(frontage), gap=(0, 4))
    layout.scatter_models(GREENERY, 30, x=(-_DETAIL_RADIUS, _DETAIL_RADIUS), y=y)


def _add_green(layout: Layout, frontage: Line) -> None:
    """Add an open lawn with trees and bushes, along x."""
    _add_lawn(layout, frontage)
    add_terrace(layout, frontage.shift(layout.random.uniform(28, 45)))
    y = (frontage.shift(1.5).offset, frontage.shift(26).offset)
    layout.scatter_models({plants.make_tree: 1}, 16, x=(-60, 60), y=y)
    layout.scatter_models(GREENERY, 40, x=(-40, 40), y=y)


def _add_car_park(layout: Layout, frontage: Line) -> None:
    """Add two rows of parking bays, along x."""
    y = (frontage.shift(1.5).offset, frontage.shift(20).offset)
    layout.terrain.add_patch(Material.ASPHALT, y=y)
    add_terrace(layout, frontage.shift(23))
    near_frontage = replace(frontage, span=(-32, 32))
    layout.place_row({**GREENERY, poles.make_lamp: 3}, near_frontage, gap=(2, 9))
    for distance in (2.5, 13):
        layout.place_row(PARKED, near_frontage.shift(distance), gap=(0.7, 8), jitter=0.4)


def _add_lawn(layout: Layout, frontage: Line) -> None:
    """Cover the ground behind a line along x with grass, at about the pavement's level."""
    y = (frontage.offset, -frontage.facing * EXTENT)
    layout.terrain.add_patch(Material.GRASS, y=y, level=0.15)


def _clip_line(line: Line) -> Line:
    """Return the part of `line` that gets small objects."""
    return replace(
        line, span=(max(line.span[0], -_DETAIL_RADIUS), min(line.span[1], _DETAIL_RADIUS))
    )


PLOT_KINDS = (add_terrace, _add_gardens, _add_green, _add_car_park)
"""Functions that fill the ground behind a pavement."""
