"""Trees, bushes and hedges."""

import math
from random import Random

from lidarsynth.scene.environments.materials import Material
from lidarsynth.scene.environments.models import Model, Shape
from lidarsynth.shards.semantic import Semantic


def make_tree(random: Random) -> Model:
    """Create a broadleaf tree, with a trunk that may lean and may be as thick as a person."""
    diameter = random.uniform(0.15, 0.65)
    trunk_height = random.uniform(2.5, 4.2)
    crown_width = random.uniform(2.2, 3.5) + 7 * diameter
    crown_height = crown_width * random.uniform(0.7, 1.3)
    lean = random.gauss(0, 0.05)
    model = Model(random, Semantic.VEGETATION, (diameter + 0.4, diameter + 0.4))
    shape = Shape.CYLINDER if diameter > 0.4 else Shape.POST
    model.add_part(
        shape, Material.BARK, (diameter, diameter, trunk_height), taper=(0.75, 0.75), pitch=lean
    )
    fork = (lean * trunk_height / 2, 0, trunk_height - 0.3)
    for index in range(3):
        angle = 2.1 * index + random.random()
        reach = crown_width * random.uniform(0.1, 0.35)
        tip = (reach * math.cos(angle), reach * math.sin(angle), trunk_height + 0.6 * crown_height)
        model.add_rod(Material.BARK, fork, tip, diameter=0.5 * diameter)
    crown_size = (crown_width, crown_width, crown_height)
    model.add_foliage(
        crown_size, base=(fork[0], 0, trunk_height), optical_depth=random.uniform(0.4, 1.4)
    )
    return model


def make_sapling(random: Random) -> Model:
    """Create a young tree between stakes, with a crown at about head height."""
    height, width = random.uniform(1.0, 2.0), random.uniform(0.6, 1.4)
    model = Model(random, Semantic.VEGETATION, (width, width))
    model.add_post(Material.BARK, random.uniform(0.05, 0.12), height + 0.4)
    for side in random.choice([(), (0.25,), (-0.3, 0.3)]):
        model.add_post(Material.WOOD, 0.07, 0.8 * height, base=(0, side, 0))
    model.add_foliage((width, width, 1.3 * width), base=(0, 0, height - 0.1), optical_depth=0.9)
    return model


def make_propped_tree(random: Random) -> Model:
    """Create a newly planted tree with slanted props, which resemble arms and legs."""
    diameter, trunk_height = random.uniform(0.1, 0.3), random.uniform(2.0, 3.2)
    spread, prop_height = random.uniform(0.4, 1.1), random.uniform(1.0, 2.0)
    model = Model(random, Semantic.VEGETATION, (2 * spread, 2 * spread))
    model.add_post(Material.BARK, diameter, trunk_height + 0.5)
    prop_count, prop_diameter = random.randint(3, 4), random.uniform(0.05, 0.11)
    for index in range(prop_count):
        angle = 2 * math.pi * index / prop_count + random.gauss(0, 0.2)
        foot = (spread * math.cos(angle), spread * math.sin(angle), -0.05)
        model.add_rod(Material.WOOD, foot, (0, 0, prop_height), diameter=prop_diameter)
    width = random.uniform(1.2, 2.6)
    model.add_foliage((width, width, 1.2 * width), base=(0, 0, trunk_height), optical_depth=0.8)
    return model


def make_conifer(random: Random) -> Model:
    """Create a conical tree, with foliage down to the ground."""
    height = random.uniform(1.4, 3) if random.random() < 0.6 else random.uniform(3, 9)
    width = height * random.uniform(0.45, 0.65)
    model = Model(random, Semantic.VEGETATION, (0.8 * width, 0.8 * width))
    model.add_post(Material.BARK, 0.04 * height, 0.7 * height)
    model.add_foliage((width, width, height), optical_depth=random.uniform(1.5, 2.5), taper=0.15)
    return model


def make_bush(random: Random) -> Model:
    """Create a bush that is wider than it is tall."""
    length = random.uniform(0.8, 3.0)
    size = (length, length * random.uniform(0.6, 1), min(length * random.uniform(0.6, 1), 2.4))
    model = Model(random, Semantic.VEGETATION, size[:2])
    model.add_foliage(size, base=(0, 0, -0.15 * size[2]), optical_depth=random.uniform(0.8, 2.2))
    return model


def make_shrub(random: Random) -> Model:
    """Create an upright shrub with the dimensions of a person."""
    size = (random.uniform(0.45, 0.9), random.uniform(0.45, 0.9), random.uniform(1.2, 2.2))
    model = Model(random, Semantic.VEGETATION, size[:2])
    model.add_post(Material.BARK, 0.05, 0.6 * size[2])
    model.add_foliage(size, base=(0, 0, -0.1), optical_depth=random.uniform(1, 2.5))
    return model


def make_weeds(random: Random) -> Model:
    """Create a patch of tall grass or flowers."""
    size = (random.uniform(1, 3.5), random.uniform(1, 2.5), random.uniform(0.3, 0.9))
    model = Model(random, Semantic.VEGETATION, size[:2])
    model.add_foliage(size, base=(0, 0, -0.3 * size[2]), optical_depth=random.uniform(0.7, 1.5))
    return model


def make_hedge(random: Random) -> Model:
    """Create a clipped hedge that runs along y."""
    size = (random.uniform(0.6, 1.1), random.uniform(2.5, 7), random.uniform(0.7, 2.0))
    model = Model(random, Semantic.VEGETATION, size[:2])
    model.add_box(Material.LEAF, (0.3 * size[0], size[1] - 0.6, 0.6 * size[2]))
    model.add_foliage(size, optical_depth=random.uniform(2, 3.5), is_square=True)
    return model


def make_planter(random: Random) -> Model:
    """Create a plant in a pot. The pot is furniture, and the leaves are vegetation."""
    width, pot_height = random.uniform(0.4, 1.0), random.uniform(0.35, 0.8)
    model = Model(random, Semantic.FURNITURE, (1.3 * width, 1.3 * width))
    shape = random.choice([Shape.BOX, Shape.CYLINDER])
    model.add_part(
        shape, Material.MASONRY, (0.8 * width, 0.8 * width, pot_height), taper=(1.25, 1.25)
    )
    size = (1.3 * width, 1.3 * width, random.uniform(0.5, 1.6))
    model.add_foliage(size, base=(0, 0, pot_height - 0.15), optical_depth=random.uniform(0.8, 2))
    return model
