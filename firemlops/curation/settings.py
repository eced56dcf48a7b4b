"""The `review` section of params.yaml."""

from typing import Annotated

from pydantic import Field

from firemlops.core.settings import Fraction, NonNegativeInt, Section


class ReviewSettings(Section):
    budget: Annotated[int, Field(ge=0, le=10_000)] = 100
    unsure_from: Fraction = 0.3
    random_share: Fraction = 0.05
    teacher_frames: NonNegativeInt = 1000
