from collections import Counter

from distrl.runtime.placement import Node, place
from distrl.runtime.pool import Resources, RoleSpec

HEAD, GPU = Node("head", 2, 0, 8, is_driver=True), Node("gpu", 6, 1, 10)
A, B = Node("a", 4, 0, 10), Node("b", 4, 0, 10)


def needs(actors=None, shards=1):
    return [
        RoleSpec("learner", 1, Resources(cpus=4, gpus=1)),
        RoleSpec("replay", shards, Resources(memory=5)),
        RoleSpec("actor", actors, Resources(cpus=1), central=False),
    ]


def nodes_of(plan, kind):
    return Counter(node for (each, _), node in plan.items() if each == kind)


def test_the_learner_gets_the_gpu_replay_sits_beside_it_and_actors_fill_the_rest():
    plan = place([HEAD, A, GPU], needs(shards=3), {}, surplus=True)
    assert plan["learner", 0] == "gpu"
    assert nodes_of(plan, "replay") == {"gpu": 2, "head": 1}
    assert nodes_of(plan, "actor") == {"a": 4, "head": 2, "gpu": 2}


def test_a_set_number_of_actors_spreads_over_the_other_nodes():
    assert nodes_of(place([GPU, A, B], needs(4), {}, True), "actor") == {"a": 2, "b": 2}


def test_actors_follow_the_nodes_and_the_others_stay_put():
    first = place([GPU, A], needs(), {}, True)
    joined = place([GPU, A, B], needs(), first, False)
    assert joined.items() > first.items() and nodes_of(joined, "actor")["b"] == 4
    assert place([GPU, B], needs(), joined, False) == {k: n for k, n in joined.items() if n != "a"}


def test_a_moving_learner_crowds_actors_out():
    spare = Node("spare", 6, 1, 10)
    before = place([GPU, spare], needs(), {}, True)
    after = place([spare], needs(), before, False)
    assert after["learner", 0] == "spare" and nodes_of(after, "actor") == {"spare": 2}


def test_roles_with_no_room_wait_but_surplus_actors_only_on_request():
    assert place([A], needs(), {}, False)["learner", 0] is None
    assert nodes_of(place([GPU], needs(5), {}, True), "actor") == {"gpu": 2, None: 3}
    assert nodes_of(place([GPU], needs(5), {}, False), "actor") == {"gpu": 2}
