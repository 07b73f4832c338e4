"""One game's Q-function as an ONNX model, which runs without torch."""

import io
import logging
import warnings
from importlib.util import find_spec
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from distrl.errors import InputError
from distrl.export.program import to_program
from distrl.policy import Policy

_OPSET = 18  # the oldest that torch writes, and so the one that most runtimes read
_MOST_BYTES = 2**31 - 2**24  # a protocol buffer's limit, less room for the graph


def to_onnx(policy: Policy, game: int) -> bytes:
    """The bytes of an .onnx file that plays this game, for a batch of any size."""
    if not find_spec("onnxscript"):
        raise InputError("--to onnx needs ONNX; install it: pip install onnx onnxscript")
    import onnx

    if len(saved := to_program(policy, game)) > _MOST_BYTES:
        raise InputError("an ONNX file holds at most 2 GB of weights; use --to torch")
    program = torch.export.load(io.BytesIO(saved))
    _widen_short_integers(program)
    try:
        model = _converted(program).model_proto
        onnx.checker.check_model(model, full_check=True)
    except Exception as error:  # a user's torso may do anything
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"ONNX cannot express {policy.config.network.kind}: {cause}") from error
    return model.SerializeToString()


def _converted(program: ExportedProgram) -> torch.onnx.ONNXProgram:
    inputs, outputs = _names(program)
    # torch would warn that torchvision is missing, and of its own deprecated calls.
    registry_log = logging.getLogger("torch.onnx._internal.exporter._registration")
    with (
        mock.patch.object(registry_log, "disabled", True),
        warnings.catch_warnings(action="ignore", category=FutureWarning),
    ):
        converted = torch.onnx.export(
            program, input_names=inputs, output_names=outputs, opset_version=_OPSET, verbose=False
        )
    assert converted is not None
    converted.rename_axes({each.shape[0]: "batch" for each in converted.model.graph.inputs})
    return converted


def _widen_short_integers(program: ExportedProgram) -> None:
    """Computes in int32 what the encoder does in int16, which ONNX cannot sum. It is as exact."""
    for node in list(program.graph.nodes):
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)  # it may name int16, and ONNX checks its inputs' types
        else:
            node.args, node.kwargs = torch.fx.node.map_aggregate(
                (node.args, node.kwargs), lambda x: torch.int32 if x is torch.int16 else x
            )
    program.graph_module.recompile()


def _names(program: ExportedProgram) -> tuple[list[str], list[str]]:
    """The names of the inputs, as in `observations.image`, and of the outputs."""
    arguments, _ = program.example_inputs
    parameters = program.module_call_graph[0].signature.forward_arg_names
    inputs = [
        ".".join([parameter, *(str(getattr(key, "key", getattr(key, "idx", ""))) for key in path)])
        for parameter, argument in zip(parameters or (), arguments, strict=False)
        for path, _ in pytree.tree_leaves_with_path(argument)
    ]
    returned = program.call_spec.out_spec
    return inputs, ["q_values"] if returned.is_leaf() else list(returned.context)
