"""A job's settings, checked the same way whether flags, Python or a jobs file gave them."""

import os
from pathlib import Path

from tensortap.pipeline.errors import UserError
from tensortap.workflows.options import checks
from tensortap.workflows.options.declaration import option
from tensortap.workflows.options.groups import JobOptions, Preprocessing


class Settings(JobOptions):
    model: str = option("Inputs", "", checks.text)
    dataset: str = option("Inputs", "", checks.text)

    def __post_init__(self) -> None:
        if not (self.model and self.dataset):
            raise UserError(f"No {'dataset' if self.model else 'model'} is given.")

    @property
    def images(self) -> Preprocessing:
        return self.only(Preprocessing)


def anchored(name: str, folder: Path = Path()) -> str:
    """The absolute path, where `name` is that of a file or folder under `folder`."""
    path = folder / os.path.expanduser(name)  # noqa: PTH111, since Path raises for an unknown user
    return str(path.absolute()) if os.path.exists(path) else name  # noqa: PTH110, or for a long name
