"""Saves a policy for use without distrl, for `distrl export`."""

from os import PathLike
from pathlib import Path

from distrl.errors import InputError
from distrl.export.onnx import to_onnx
from distrl.export.program import to_program
from distrl.policy import Policy
from distrl.storage.folder import PARTIAL
from distrl.storage.outputs import check_writable, staged_folder, write_file

_RLLIB_FILE = "class_and_ctor_args.pkl"  # every saved module has one
_FORMATS = {".pt2": "torch", ".onnx": "onnx"}  # by suffix


def export(policy: Policy, game: str | None, to: str | None, location: str | PathLike[str]) -> None:
    """Saves one game's policy as a file for "torch" or "onnx", or a local folder for "rllib".

    With no `to`, the location's suffix chooses between the first two.
    """
    index, named = policy.index(game), _FORMATS.get(Path(location).suffix.lower())
    if to and named and to != named:
        raise InputError(f"--to is {to}, but {location} is named like a file for {named}")
    to = to or named or "torch"
    if policy.task.makes_data:  # its network reads frames that only the task can build
        raise InputError(f"a {policy.games[0]} policy cannot be exported; use distrl.load")
    if to == "torch":
        return write_file(location, to_program(policy, index))
    if to == "onnx":
        check_writable(location)
        return write_file(location, to_onnx(policy, index))
    if "://" in str(location):
        raise InputError(f"an RLlib module is saved to a local folder, not to {location}")
    folder = Path(location).expanduser()
    # A killed export may have left partial files, which must not block the next one.
    has_files = any(path.suffix != PARTIAL for path in folder.glob("*"))
    if folder.is_file() or (has_files and not (folder / _RLLIB_FILE).exists()):
        raise InputError(f"{folder} holds other files than an RLlib module's; pick another --out")
    check_writable(folder / _RLLIB_FILE)
    try:
        from distrl.export.rllib import save_module  # RLlib takes seconds to load
    except ImportError as error:
        raise InputError(f"{error}; install RLlib with: pip install 'ray[rllib]'") from None
    with staged_folder(folder) as out:
        return save_module(to_program(policy, index), policy.task, index, out)
