"""Which node each role goes on: the learner on a GPU, replay near it, and actors on the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from distrl.runtime.pool import Needs, RoleId


@dataclass
class Node:
    id: str
    cpus: float
    gpus: float
    memory: float
    is_driver: bool = False

    def fits(self, needs: Needs) -> bool:
        slack = 1e-6  # for fractions of a GPU
        return (
            self.cpus + slack >= needs.cpus
            and self.gpus + slack >= needs.gpus
            and self.memory >= needs.memory
        )

    def take(self, needs: Needs) -> str:
        self.cpus -= needs.cpus
        self.gpus -= needs.gpus
        self.memory -= needs.memory
        return self.id


def by_preference(nodes: Sequence[Node]) -> list[Node]:
    """For the learner. The driver's node is good, since batches pass through the driver."""
    return sorted(nodes, key=lambda n: (not n.gpus, not n.cpus, not n.is_driver, -n.cpus, n.id))


def place(
    nodes: Sequence[Node],
    all_needs: Sequence[Needs],
    held: Mapping[RoleId, str | None],
    surplus: bool,
) -> dict[RoleId, str | None]:
    """Earlier kinds come first and may crowd out later ones. Roles stay put where they can.

    A role with no room gets None and waits, which an autoscaler sees. Actors with no room are left
    out unless `surplus`, since they could take a starting learner's cores.
    """
    free = {node.id: replace(node) for node in by_preference(nodes)}
    plan: dict[RoleId, str | None] = {}
    for needs in all_needs:
        placed: dict[int, str | None] = {
            index: free[node].take(needs)
            for (kind, index), node in held.items()
            if kind == needs.kind and node in free and free[node].fits(needs)
        }
        home = next(iter(plan.values()), None)
        for index in range(needs.count) if needs.count else count():
            if index in placed:
                continue
            room = [node for node in free.values() if node.fits(needs)]
            if room and needs.central:
                placed[index] = min(room, key=lambda node: node.id != home).take(needs)
            elif room:
                placed[index] = min(room, key=lambda n: (n.id == home, -n.cpus)).take(needs)
            elif needs.central or not placed or (surplus and needs.count):
                placed[index] = None
            else:
                break
        plan |= {(needs.kind, index): placed[index] for index in sorted(placed)}
    return plan
