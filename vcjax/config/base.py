"""The base class of the config groups."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """An immutable group of validated values, which rejects unknown keys and non-finite numbers.

    `docs/config.md` shows the docstring of each field.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())
