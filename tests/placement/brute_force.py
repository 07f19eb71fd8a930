"""Seeded small problems, and every placement of them."""

import math
from dataclasses import replace
from itertools import permutations, product
from random import Random

from latpred.placement.cost import cost_of, transfers_of
from latpred.placement.problem import HANDLING_KEYS, Encoded, Link, Problem, Unit


def random_problem(seed, hosts=None, most_units=6):
    """Skips, fan-out, unequal or equal hosts, missing links, memory limits, pins and ties."""
    random, tensors, units = Random(seed), ["x", "y"], []
    names = [f"h{index}" for index in range(hosts or random.choice([1, 2, 2, 3, 3, 4]))]
    alike, coarse = random.random() < 0.3, random.random() < 0.3

    def draw(low, high):
        return random.choice([low, high]) if coarse else random.uniform(low, high)

    def by_host(make, keys=names):
        common = make()
        return {key: common if alike else make() for key in keys}

    for index in range(random.randint(1, most_units - (len(names) > 3))):
        inputs = tuple(random.sample(tensors[-4:], random.randint(0 if index else 1, 2)))
        outputs = tuple(f"t{index}.{k}" for k in range(random.randint(1, 2)))
        size = random.randint(0, 9)  # units with the same size share their weight
        ms = {x: t for x, t in by_host(lambda: draw(0, 10)).items() if random.random() > 0.04}
        units.append(Unit(f"u{index}", ms, inputs, outputs, {f"w{size}": size}))
        tensors += outputs
    links = by_host(
        lambda: Link(
            draw(2, 50), random.choice([0, 1.5]), draw(0, 900), random.choice([None, 300])
        ),
        list(permutations(names, 2)),
    )
    if seed % 3 == 0:
        handling = by_host(
            lambda: {key: draw(0, 300 if "mb" in key else 2) for key in HANDLING_KEYS}, links
        )
        links = {route: replace(link, **handling[route]) for route, link in links.items()}
    missing, has_cut_costs = random.choice([0, 0.3]), random.random() < 0.4
    return Problem(
        memory_bytes=by_host(lambda: random.choice([math.inf, math.inf, 12])),
        links={route: link for route, link in links.items() if random.random() >= missing},
        units=tuple(units),
        tensors={name: random.choice([0, 4000, random.randint(1, 9000)]) for name in tensors},
        outputs=tuple({tensors[-1]: 0, random.choice(tensors): 0}),
        source=names[0],
        sink=random.choice(names),
        power_mw=by_host(lambda: draw(100, 3000)),
        cut_ms=by_host(lambda: draw(0, 3)) if has_cut_costs else {},
    )


def encoded_problem(seed, hosts=None):
    """With encodings, some of them useless, a delay for each byte, and hosts that share cores."""
    problem, random = random_problem(seed, hosts, most_units=4), Random(-seed)
    made = {tensor for unit in problem.units for tensor in unit.outputs}

    def times_ms():
        common = random.choice([0, 0.2, random.uniform(0, 2)])
        return {x: common if seed % 2 else random.uniform(0, 1.5) for x in problem.hosts}

    encodings = {
        tensor: {
            name: Encoded(round(size * random.uniform(0, 1.1)), times_ms(), times_ms())
            for name in (("float16", "int8") if tensor in made else ("uint8", "jpeg"))
            if random.random() < 0.8
        }
        for tensor, size in problem.tensors.items()
        if tensor not in problem.outputs
    }
    per_mb = random.choice([0, 200])
    return replace(
        problem,
        links={
            route: replace(link, mbps=link.mbps / 4, latency_ms_per_mb=per_mb)
            for route, link in problem.links.items()
        },
        encodings={tensor: ways for tensor, ways in encodings.items() if ways},
        shared_slowdown=dict.fromkeys(problem.hosts[:2], 1.4) if seed % 4 == 1 else {},
    )


def roomed_problem(seed, hosts=None):
    """A chain whose first and last units change the room that their hosts have."""
    problem, random = random_problem(seed, hosts), Random(-seed)
    reads = ["x", *(unit.outputs[0] for unit in problem.units)]
    units = (
        replace(unit, inputs=(x,), outputs=unit.outputs[:1], weights={unit.name: 3, "tied": 2})
        for unit, x in zip(problem.units, reads, strict=False)
    )
    rooms = {x: [random.randint(4, 20) for _ in range(4)] for x in problem.hosts[seed % 2 :]}
    return replace(
        problem,
        units=tuple(units),
        outputs=(reads[-1],),
        memory_bytes={x: max(rooms.get(x, [size])) for x, size in problem.memory_bytes.items()},
        end_rooms=rooms,
    )


def every_cost(problem, placement):
    """With each choice of encodings."""
    sent = list(dict(transfers_of(problem, placement)))
    for names in product(*map(problem.ways_of, sent)):
        chosen = {tensor: x for tensor, x in zip(sent, names, strict=True) if x != "raw"}
        yield cost_of(problem, placement, encodings=chosen)


def placements(problem):
    names = [unit.name for unit in problem.units]
    for hosts in product(problem.hosts, repeat=len(names)):
        yield dict(zip(names, hosts, strict=True))


def feasible_costs(problem, max_cuts=None):
    costs = (x for placement in placements(problem) for x in every_cost(problem, placement))
    return [x for x in costs if not x.fault and (max_cuts is None or x.cuts <= max_cuts)]
