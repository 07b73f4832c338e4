"""`distrl export`."""

from os import PathLike
from pathlib import Path

from distrl.errors import InputError
from distrl.export.program import to_program
from distrl.policy import Policy
from distrl.storage.outputs import check_writable, write_file


def export(policy: Policy, game: str | None, to: str, location: str | PathLike[str]) -> None:
    """`to` is torch, for a file, or rllib, for a local folder."""
    index = policy.index(game)
    if to == "torch":
        return write_file(location, to_program(policy, index))
    if "://" in str(location):
        raise InputError(f"an RLlib module is saved to a local folder, not to {location}")
    out = Path(location).expanduser()
    if out.is_file() or (any(out.glob("*")) and not (out / "class_and_ctor_args.pkl").exists()):
        raise InputError(f"{out} holds other files than an RLlib module's; pick another --out")
    check_writable(out / "class_and_ctor_args.pkl")
    try:
        from distrl.export.rllib import save_module  # RLlib takes seconds to load
    except ImportError as error:
        raise InputError(f"{error}; install RLlib with: pip install 'ray[rllib]'") from None
    return save_module(to_program(policy, index), policy.tasks, index, out)
