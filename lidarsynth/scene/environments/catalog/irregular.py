"""Objects of about a person's size whose structure is random, not only their dimensions.

Real streets have more kinds of object than any catalogue. These stand in for the missing ones, so
that a detector cannot learn that whatever it does not recognise is a person.
"""

import math
from random import Random

from lidarsynth.scene.environments.materials import Material
from lidarsynth.scene.environments.models import Model, Shape, Vector
from lidarsynth.shards.semantic import Semantic

_SOLID_SHAPES = (Shape.BOX, Shape.BOX, Shape.POST, Shape.CYLINDER, Shape.ELLIPSOID)
_MATERIALS = (Material.PAINT, Material.PLASTIC, Material.METAL, Material.WOOD, Material.MASONRY)


def make_sculpture(random: Random) -> Model:
    """Create a column of random solids, like a sculpture, a pump or an ornate post."""
    width, height = random.uniform(0.3, 0.8), random.uniform(1.0, 2.2)
    model = Model(random, Semantic.OTHER, (width + 0.2, width + 0.2))
    levels = sorted(random.uniform(0.15, height) for _ in range(random.randint(1, 4)))
    for bottom, top in zip([0, *levels], [*levels, height], strict=True):
        part_width = width * random.uniform(0.2, 1)
        size = (part_width * random.uniform(0.4, 1), part_width, top - bottom + 0.08)
        model.add_part(
            random.choice(_SOLID_SHAPES),
            random.choice(_MATERIALS),
            size,
            base=(random.gauss(0, 0.04), random.gauss(0, 0.05), bottom),
            taper=(random.uniform(0.6, 1.2), random.uniform(0.6, 1.2)),
            pitch=random.gauss(0, 0.08),
        )
    return model


def make_equipment(random: Random) -> Model:
    """Create legs that carry plates and boxes, like an easel, a trolley, a rack or a tripod."""
    width, height = random.uniform(0.35, 0.9), random.uniform(0.9, 2.1)
    model = Model(random, Semantic.FURNITURE, (width + 0.2, width + 0.2))
    taper, diameter = random.choice([0.15, 0.6, 1]), random.uniform(0.03, 0.1)
    leg_count = random.randint(2, 4)
    for index in range(leg_count):
        x, y, _ = _convert_polar(width / 2, 2 * math.pi * index / leg_count + 0.8, 0)
        top = (taper * x, taper * y, height * random.uniform(0.8, 1))
        model.add_rod(Material.METAL, (x, y, -0.05), top, diameter=diameter)
    for _ in range(random.randint(1, 3)):
        depth = random.choice([0.04, width * random.uniform(0.3, 0.9)])
        size = (depth, width * random.uniform(0.4, 1), height * random.uniform(0.1, 0.55))
        base = (0, random.gauss(0, 0.06), random.uniform(0.15, height - size[2]))
        shape, material = random.choice(_SOLID_SHAPES), random.choice(_MATERIALS)
        model.add_part(shape, material, size, base=base, pitch=random.gauss(0, 0.15))
    return model


def make_laden_post(random: Random) -> Model:
    """Create a post with bins, boxes, banners or climbing plants attached at random heights."""
    height = random.choice([random.uniform(1.3, 2.1), random.uniform(2.1, 4.5)])
    model = Model(random, Semantic.POLE, (0.7, 0.7))
    model.add_post(Material.METAL, random.uniform(0.05, 0.22), height)
    for _ in range(random.randint(1, 3)):
        size = (random.uniform(0.04, 0.4), random.uniform(0.2, 0.55), random.uniform(0.25, 1.0))
        z = random.uniform(0.1, min(height, 2.2) - size[2])
        base = _convert_polar(random.uniform(0, 0.22), random.uniform(0, 2 * math.pi), z)
        if random.random() < 0.25:
            model.add_foliage((0.5, 0.5, 1.3 * size[2]), base=base, optical_depth=1.2)
        else:
            model.add_part(random.choice(_SOLID_SHAPES), random.choice(_MATERIALS), size, base=base)
    return model


def make_thicket(random: Random) -> Model:
    """Create a shrub or a small tree with several crooked stems, bare or with tufts of leaves."""
    spread, height = random.uniform(0.2, 0.6), random.uniform(1.1, 2.6)
    model = Model(random, Semantic.VEGETATION, (2 * spread, 2 * spread))
    stem_count = random.randint(2, 6)
    diameter = random.uniform(0.1, 0.45) / stem_count
    leaf_probability = random.choice([0, 0.5, 0.9])
    for _ in range(stem_count):
        angle = random.uniform(0, 2 * math.pi)
        root = _convert_polar(random.uniform(0, 0.2), angle, -0.05)
        bend = _convert_polar(
            spread * random.random() / 2, angle, height * random.uniform(0.3, 0.6)
        )
        tip_height = height * random.uniform(0.7, 1)
        tip = _convert_polar(spread * random.random(), random.gauss(angle, 0.7), tip_height)
        model.add_rod(Material.BARK, root, bend, diameter=diameter)
        model.add_rod(Material.BARK, bend, tip, diameter=0.7 * diameter)
        if random.random() < leaf_probability:
            size = (random.uniform(0.25, 0.6), random.uniform(0.25, 0.6), random.uniform(0.3, 0.9))
            base = (tip[0], tip[1], tip_height * random.uniform(0.3, 0.9))
            model.add_foliage(size, base=base, optical_depth=random.uniform(0.4, 1.5))
    return model


def _convert_polar(radius: float, angle: float, z: float) -> Vector:
    return (radius * math.cos(angle), radius * math.sin(angle), z)
