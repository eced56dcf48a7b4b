"""The `checks` section of params.yaml."""

from firemlops.core.settings import Fraction, PositiveInt, Section


class ChecksSettings(Section):
    min_train_images: PositiveInt = 100
    min_eval_images: PositiveInt = 30
    min_boxes_per_class: PositiveInt = 5
    max_negative_share: Fraction = 0.9
