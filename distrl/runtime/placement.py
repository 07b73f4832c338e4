"""Which node each role goes on: central roles together, by a GPU, and the others on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from distrl.runtime.pool import Placement, Resources, RoleSpec


@dataclass
class Node:
    """A machine of the cluster, and what it has free."""

    id: str
    cpus: float
    gpus: float
    memory: float
    is_driver: bool = False

    def fits(self, needs: Resources) -> bool:
        """Whether the node has this much free."""
        slack = 1e-6  # for fractions of a GPU
        return (
            self.cpus + slack >= needs.cpus
            and self.gpus + slack >= needs.gpus
            and self.memory >= needs.memory
        )

    def take(self, needs: Resources) -> str:
        """Reserves resources, and returns the node's id."""
        self.cpus -= needs.cpus
        self.gpus -= needs.gpus
        self.memory -= needs.memory
        return self.id


def by_preference(nodes: Sequence[Node]) -> list[Node]:
    """Sorts nodes for the first central role: GPU nodes first, and of those the driver's."""
    return sorted(nodes, key=lambda n: (not n.gpus, not n.cpus, not n.is_driver, -n.cpus, n.id))


def place(
    nodes: Sequence[Node],
    specs: Sequence[RoleSpec],
    held: Placement,
    surplus: bool,
) -> Placement:
    """Plans every role's node. Earlier kinds may crowd out later ones; else roles stay put.

    A role with no room gets None and waits, which an autoscaler sees. Roles that are not central
    and have no room are left out unless `surplus`, since they could take the cores of a central one
    that is starting.
    """
    free = {node.id: replace(node) for node in by_preference(nodes)}
    plan: Placement = {}
    for spec in specs:
        needs = spec.resources
        placed: dict[int, str | None] = {
            index: free[node].take(needs)
            for (name, index), node in held.items()
            if name == spec.name and node in free and free[node].fits(needs)
        }
        home = next(iter(plan.values()), None)
        for index in range(spec.count) if spec.count else count():
            if index in placed:
                continue
            room = [node for node in free.values() if node.fits(needs)]
            if room and spec.central:
                placed[index] = min(room, key=lambda node: node.id != home).take(needs)
            elif room:
                placed[index] = min(room, key=lambda n: (n.id == home, -n.cpus)).take(needs)
            elif spec.central or not placed or (surplus and spec.count):
                placed[index] = None
            else:
                break
        plan |= {(spec.name, index): placed[index] for index in sorted(placed)}
    return plan
