import pytest
import torch
from torch.testing import assert_close

from distrl.agent.optimisers.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(16, 200), (40, 12)])
def test_orthogonalising_keeps_the_vectors_and_evens_the_values(shape):
    torch.manual_seed(0)
    x = torch.randn(shape) * torch.logspace(0, -1, shape[1])
    u, _, vh = torch.linalg.svd(x, full_matrices=False)
    inner = u.T @ orthogonalised(x) @ vh.T
    assert_close(inner, inner.diag().diag(), atol=1e-3, rtol=0)
    assert inner.diag().min() > 0.6 and inner.diag().max() < 1.25


def test_steps_equal_torchs_muon_and_a_convolution_counts_as_a_matrix():
    torch.manual_seed(0)
    convolution = torch.zeros(8, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    matrix = torch.nn.Parameter(torch.zeros(8, 36))
    ours = Muon({"weight": convolution}, torch.tensor(0.1), 1, torch.float32)
    settings = {"weight_decay": 1, "momentum": 0.9, "adjust_lr_fn": "match_rms_adamw"}
    theirs = torch.optim.Muon([matrix], 0.1, **settings)
    for gradient in torch.randn(5, 8, 4, 3, 3):
        matrix.grad = gradient.flatten(1)
        theirs.step()
        ours.step([convolution], [gradient.contiguous(memory_format=torch.channels_last)])
    assert (convolution.flatten(1) - matrix).norm() < 0.03 * matrix.norm()  # theirs is bfloat16


def test_matrices_of_one_shape_step_together_as_they_do_alone():
    torch.manual_seed(0)
    gradients = list(torch.randn(3, 8, 20) * torch.tensor([1, 100, 0.01])[:, None, None])
    together, alone = ({str(i): torch.zeros(8, 20) for i in range(3)} for _ in range(2))
    Muon(together, torch.tensor(0.1), 0, torch.float32).step([*together.values()], gradients)
    for matrix, gradient in zip(alone.values(), gradients, strict=True):
        Muon(alone, torch.tensor(0.1), 0, torch.float32).step([matrix], [gradient])
    assert_close(together, alone, atol=1e-4, rtol=1e-3)
