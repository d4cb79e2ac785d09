"""Field types that accept values as people type them."""

from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, ConfigDict

Duration = timedelta
Dollars = Decimal


class Section(BaseModel):
    """A table of a config file. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True)
