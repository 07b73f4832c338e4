import pytest
import torch
from torch import nn

from distrl.agent.torsos.transformer import Transformer

THEIR_NAMES = {
    "attention_norm.": "norm1.",
    "mlp_norm.": "norm2.",
    "qkv.": "self_attn.in_proj_",
    "mix.": "self_attn.out_proj.",
    "up.": "linear1.",
    "down.": "linear2.",
}


def torchs_own(ours):
    layer = nn.TransformerEncoderLayer(32, 4, 128, 0, "gelu", batch_first=True, norm_first=True)
    theirs = nn.TransformerEncoder(layer, 2, nn.LayerNorm(32), enable_nested_tensor=False)
    weights = ours.state_dict()
    for old, new in THEIR_NAMES.items():
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    theirs.load_state_dict(weights)
    return theirs


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("is_reduced", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_outputs_and_gradients_match_torchs_encoder(causal, is_reduced, tolerance):
    torch.manual_seed(0)
    ours = Transformer(32, 2, causal)
    for parameter in ours.parameters():  # so that no two norms are alike, and attention is sharp
        parameter.data += 0.15 * torch.randn_like(parameter)
    tokens, direction = torch.randn(3, 7, 32, requires_grad=True), torch.randn(3, 7, 32)
    mask = nn.Transformer.generate_square_subsequent_mask(7) if causal else None
    with torch.autocast("cpu", torch.bfloat16, is_reduced):
        found = ours(tokens).float()
    expected = torchs_own(ours)(tokens, mask)
    gradients = [torch.autograd.grad(each, tokens, direction)[0] for each in (found, expected)]
    for mine, theirs in ((found, expected), gradients):
        assert (mine - theirs).norm() < tolerance * theirs.norm()


def test_recomputing_keeps_far_less_for_the_same_gradients():
    def run(recompute):
        torch.manual_seed(0)
        network, kept = Transformer(32, 4, True, recompute=recompute), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            outputs = network(torch.randn(50, 7, 32))
        loss = (outputs * torch.randn(50, 7, 32)).sum()
        return sum(x.numel() for x in kept), torch.autograd.grad(loss, [*network.parameters()])

    (plain_size, plain), (size, found) = run(False), run(True)
    torch.testing.assert_close(found, plain)
    assert size < plain_size / 8


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match="3 heads do not divide a width of 32"):
        Transformer(32, 1, False, heads=3)
