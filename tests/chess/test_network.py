import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from distrl.agent.heads import MSE
from distrl.agent.losses import make_loss
from distrl.agent.losses.chess import Distillation, SampledDistillation
from distrl.agent.networks import make_network
from distrl.agent.networks.chess_geometry import BoardGeometry
from distrl.agent.optimisation import Optimisation
from distrl.config.loading import load_config
from distrl.config.schema import Head, Learner, Network
from distrl.tasks.chess.frames import SPEC, to_frames, to_labelled_frames
from distrl.tasks.chess.moves import ACTIONS, MOVES, PIECES
from distrl.tasks.chess.position import Position
from distrl.tasks.chess.stockfish import Line
from distrl.tasks.chess.teacher import Labelled
from distrl.threads import torch_threads

BUSY = "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq -"
MOST_MOVES = "R6R/3Q4/1Q4Q1/4Q3/2Q4Q/Q4Q2/pp1Q4/kBNN1KB1 w - - 0 1"


@pytest.fixture(autouse=True)
def one_thread():
    """With these tiny batches, further threads only wait for each other."""
    with torch_threads(1):
        yield


def network(head="hl_gauss", **kwargs):
    torch.manual_seed(0)
    config = Network(kind="transformer", depth=1, kwargs=kwargs)
    return make_network(SPEC, config, Head(kind=head, v_min=0, v_max=1, squash=0, bins=16))


def observations(*positions):
    return torch.from_numpy(to_frames(positions)[:, None]), torch.zeros(len(positions), dtype=int)


@pytest.mark.parametrize("form", ["one_pass", "pass_per_move"])
def test_exactly_the_legal_moves_have_values_whatever_else_is_in_the_batch(form):
    fens = [BUSY, MOST_MOVES, "4k3/8/8/8/3pP3/8/1p6/R3K3 b Q e3 0 1"]
    positions, net = list(map(Position.of, fens)), network(form=form).frozen()
    q = net.predict(*observations(*positions))
    for position, values in zip(positions, q, strict=True):
        assert {MOVES[a] for a in values.isfinite().nonzero()} == set(position.moves)
    torch.testing.assert_close(net.predict(*observations(positions[2]))[0], q[2])


def test_swapping_the_colours_and_mirroring_the_board_changes_no_value():
    white = Position.of(BUSY.replace("KQkq", "-"))
    black = Position.of(BUSY.split()[0][::-1].swapcase() + " b")
    q = network().frozen().predict(*observations(white, black))
    turned = str.maketrans("abcdefgh12345678", "hgfedcba87654321")
    found = q[1, [ACTIONS[move.translate(turned)] for move in white.moves]]
    torch.testing.assert_close(found, q[0, [ACTIONS[move] for move in white.moves]])
    assert found.std() > 1e-4


def test_the_geometry_agrees_with_the_rules_on_checks_and_on_the_kings_room():
    rng, positions = np.random.default_rng(0), [Position.of(BUSY)]
    while len(positions) < 150:
        following = positions[-1].after(str(rng.choice(positions[-1].moves)))
        positions.append(Position.of(BUSY) if following.is_over else following)
    obs = network().encoder(*observations(*positions))
    against_king = BoardGeometry()(obs, obs["moves"][:, :80].long()).moves[..., -29:].numpy()
    checks = 0
    for position, features in zip(positions, against_king, strict=True):
        for move, row in zip(position.moves, features, strict=False):
            if move in ("e1g1", "e1c1", "e8g8", "e8c8") or move[2:4] == position.en_passant:
                continue  # the tables know of only the one piece that moves
            reached = position.after(move)
            king = "K" if reached.is_whites_turn else "k"
            steps = [m for m in reached.moves if reached.piece_on(m[:2]) == king]
            steps = [m for m in steps if abs(ord(m[0]) - ord(m[2])) < 2]
            assert (row[:2].any(), row[4:12].sum()) == (reached.is_check, len(steps))
            checks += reached.is_check
    assert checks > 50


def test_a_moves_relations_are_the_pieces_that_it_concerns():
    # Nxd5 takes a pawn that the queen defends, is defended by the bishop, and attacks the rook.
    obs = network().encoder(*observations(Position.of("3q3k/8/1r6/3p4/8/2N5/6B1/7K w")))
    pieces, _, relations = BoardGeometry()(obs, torch.tensor([[ACTIONS["c3d5"]]]))
    letters = np.array(list(PIECES[1:]))[pieces[0, :, :12].argmax(1)]
    assert ["".join(letters[places]) for places in relations[0, 0].numpy()] == list("NpqBr")


def fixed_values(q):
    def move_outputs(obs, actions, game):
        return torch.tensor(q)[actions.long()][..., None]

    return SimpleNamespace(head=MSE(), move_outputs=move_outputs)


def two_labelled_moves(rows):
    obs = {"moves": [0, 1, 2], "values": [0.9, 0.2, 0.0], "move_count": 2}
    return {"obs": {name: torch.tensor([x] * rows) for name, x in obs.items()}, "game": None}


def test_distillation_by_hand():
    # The softmax is (1/4, 3/4), so the weights are (3/8, 5/8). The third move is padding.
    online = fixed_values([0.5, 0.6, 9.0])
    loss = Distillation(focus=0.5, ranking=2, temperature=0.1 / math.log(3))
    output = loss(online, online, two_labelled_moves(1))
    assert output.losses.item() == pytest.approx(0.4**2 + 2 * math.log(4), rel=1e-5)
    online = fixed_values([0.1, 0.2, 9.0])
    output = loss(online, online, two_labelled_moves(1))
    assert output.losses.item() == pytest.approx(3 / 8 * 0.8**2 + 2 * math.log(4), rel=1e-5)
    assert output.priorities.item() == pytest.approx(3 / 8 * 0.8)
    assert Distillation()(online, online, two_labelled_moves(1)).losses.item() == pytest.approx(
        0.32
    )


def test_sampled_distillation_draws_the_labelled_moves_evenly():
    torch.manual_seed(0)
    online = fixed_values([0.1, 0.2, 9.0])
    losses = SampledDistillation()(online, online, two_labelled_moves(2000)).losses
    assert losses.unique().tolist() == pytest.approx([0, 0.64])
    assert losses.mean().item() == pytest.approx(0.32, abs=0.03)


@pytest.mark.parametrize(("head", "updates"), [("hl_gauss", 50), ("one_hot", 50), ("mse", 200)])
def test_each_of_the_compared_heads_learns_the_teachers_values(head, updates):
    position = Position.of("7k/8/8/8/8/8/8/K7 w")
    lines = [Line("a1b2", 0.8, ""), Line("a1a2", 0.5, ""), Line("a1b1", 0.2, "")]
    frames = to_labelled_frames([Labelled(position, lines)], np.random.default_rng(0))
    obs, game = torch.from_numpy(frames)[:, None], torch.zeros(1, dtype=int)
    net, config = network(head), Learner(optimiser="muon", lr=4e-3, adam_eps=1e-8, final_lr_scale=0)
    optimisation = Optimisation(net, make_loss(config, "distillation", net), config)
    for update in range(updates):
        optimisation.set_progress(update / updates)
        optimisation.step({"obs": obs, "game": game, "weight": torch.ones(1)})
    q = net.predict(obs, game)[0, [ACTIONS[line.move] for line in lines]]
    assert q.tolist() == pytest.approx([0.8, 0.5, 0.2], abs=0.06)


@pytest.mark.parametrize("preset", ["chess", "paper-chess"])
def test_the_loss_compiles_whole_and_reads_nothing_on_the_host(preset):
    # The meta device has shapes and no data, so any read of a value fails.
    config = load_config(preset, ["learner.adam_eps=1e-8"])
    net = network(**config.network.kwargs).to("meta")
    loss = make_loss(config.learner, "distillation", net)
    optimisation = Optimisation(net, loss, config.learner)
    obs, game = (each.to("meta") for each in observations(*[Position.of()] * 2))
    torch.compiler.reset()
    optimisation.compile(fullgraph=True, backend="eager")
    batch = {"obs": obs, "game": game, "weight": torch.ones(2, device="meta")}
    assert len(optimisation.gradients(batch)[0]) == len(list(net.parameters()))
    assert net.predict(obs, game).shape == (2, len(MOVES))
