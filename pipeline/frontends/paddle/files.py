"""Finds a Paddle model's files from whichever of them, or whichever folder, the user named."""

from pathlib import Path

from tensortap.pipeline.errors import UserError, listing

_PROGRAM_SUFFIXES = (".pdmodel", ".json")
_WEIGHTS_SUFFIX = ".pdiparams"
# Paddle 1 leaves the names to the user; these are its defaults, and Paddle-Lite's.
_PROGRAM_NAMES = ("__model__", "model")
_WEIGHTS_NAMES = ("__params__", "params", "weights")
_WANTED = "the .pdmodel, __model__ or inference.json"
_NOT_MODELS = {
    **dict.fromkeys(
        (".pdparams", ".pdopt"),
        "is a training checkpoint, which has no graph. "
        f"Export the model with paddle.jit.save, and give {_WANTED}.",
    ),
    ".info": f"holds only notes from training. Give {_WANTED} beside it.",
}


def find_program(path: Path) -> Path | None:
    """None where the path does not point to a Paddle model."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return _program_in(path)
    if not path.is_file():  # Paddle's own functions take the files' common prefix
        return _with_prefix(path)
    if suffix in _NOT_MODELS:
        raise UserError(f"{path} {_NOT_MODELS[suffix]}")
    if is_program_name(path) or is_optimised(path):
        return path
    if path.name in _PROGRAM_NAMES and find_weights(path):
        return path
    if suffix != _WEIGHTS_SUFFIX and path.name not in _WEIGHTS_NAMES:
        return None
    program = _with_prefix(path.with_suffix("")) if suffix else _named(path.parent, _PROGRAM_NAMES)
    if program is None:
        raise UserError(f"{path} holds only weights. Put {_WANTED} of the same name beside it.")
    return program


def is_program_name(path: Path) -> bool:
    return path.suffix.lower() in _PROGRAM_SUFFIXES or path.name == "__model__"


def is_optimised(path: Path) -> bool:
    """Whether it is Paddle-Lite's form, which holds the weights too."""
    return path.suffix.lower() == ".nb"


def weights_names(program: Path) -> tuple[str, ...]:
    """What a file with all the program's weights may be called, the usual name first."""
    own = program.stem + _WEIGHTS_SUFFIX
    return (own,) if program.suffix else (*_WEIGHTS_NAMES, own)


def find_weights(program: Path) -> Path | None:
    return _named(program.parent, weights_names(program))


def _named(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _with_prefix(prefix: Path) -> Path | None:
    return _named(prefix.parent, tuple(prefix.name + suffix for suffix in _PROGRAM_SUFFIXES))


def _program_in(folder: Path) -> Path | None:
    files = sorted(path for path in folder.iterdir() if path.is_file())
    programs = {p.stem: p for p in files if p.suffix.lower() == ".json" and _is_pir(p)}
    programs |= {p.stem: p for p in files if p.suffix.lower() == ".pdmodel"}
    found = [*programs.values()] or [*filter(None, [_named(folder, _PROGRAM_NAMES)])]
    found = found or [*filter(is_optimised, files)]
    if len(found) > 1:
        names = listing([program.name for program in found])
        raise UserError(f"{folder} holds several models: {names}. Give the file of one.")
    return next(iter(found), None)


def _is_pir(path: Path) -> bool:
    """A model's folder may also hold a configuration or a vocabulary in JSON."""
    with path.open("rb") as file:
        return find_weights(path) is not None or b'"base_code"' in file.read(256)
