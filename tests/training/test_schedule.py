"""Recipes, and the learning rates, weight decay and averaging that follow from them."""

from dataclasses import replace

import pytest
from helpers import CLASSES, build_untrained_network

from firemlops.models import zoo
from firemlops.models.recipe import Recipe
from firemlops.training.job import resolve_recipe
from firemlops.training.optimizer import create_moving_average, create_optimizer
from firemlops.training.schedule import Schedule
from firemlops.training.settings import RoleSettings, StudentSettings, TrainSettings


def test_one_line_picks_a_papers_recipe_and_a_value_overrides_it():
    settings = RoleSettings("student", CLASSES, TrainSettings(), StudentSettings(model="rep-smoke"))
    recipe = resolve_recipe(settings)
    assert (recipe.optimizer, recipe.lr, recipe.mosaic, recipe.distill) == ("SGD", 0.01, 0, 0.8)
    overridden = resolve_recipe(replace(settings, train=TrainSettings(mosaic=0.3)))
    assert overridden == replace(recipe, mosaic=0.3)


def test_the_rate_restarts_and_gamma_falls():
    recipe = zoo.DETECTORS["tiny-eca-l3"].recipe

    def get_schedule(epoch, step=0):
        return Schedule(recipe, 1000, None, epoch, step)

    positions = ((0, 0), (4, 999), (5, 0), (9, 999))
    rates = [recipe.lr * get_schedule(*position).lr_factor for position in positions]
    assert rates == pytest.approx([0, 0.00005, 0.001, 0.00005], abs=1e-7)
    gammas = [get_schedule(epoch).gamma for epoch in (0, 250, 499)]
    assert gammas == pytest.approx([0.8, 0.4, 0], abs=0.01)
    assert [get_schedule(epoch).is_final_phase for epoch in (449, 450)] == [False, True]


def test_a_time_limit_runs_the_whole_schedule_within_it():
    early, middle, late = (
        Schedule(Recipe(), 1000, 10, 0, 5, seconds) for seconds in (30, 300, 600)
    )
    assert (early.lr_factor, middle.lr_factor) == pytest.approx((0.5, 0.5), abs=0.02)
    assert (late.lr_factor, late.gamma) == pytest.approx((0.02, 0))
    assert late.is_final_phase and late.is_finished and not middle.is_finished


def test_pretrained_layers_learn_more_slowly_and_only_kernels_decay():
    network = build_untrained_network("spark")
    pretrained = set(network.backbone.parameters())
    groups = create_optimizer(network, Recipe(lr=1, backbone_lr=0.2, weight_decay=0.5)).param_groups
    assert {p: (g["peak_lr"], g["weight_decay"]) for g in groups for p in g["params"]} == {
        p: (0.2 if p in pretrained else 1, 0.5 * (p.ndim > 1)) for p in network.parameters()
    }


def test_the_moving_average_lags_by_about_a_tenth_of_the_steps():
    layer = build_untrained_network("spark").backbone.rest.stages[0][0]  # a batch normalisation
    average = create_moving_average(layer)
    for step in range(1, 201):
        layer.weight.data.fill_(step)
        layer.running_mean.fill_(step)
        average.update_parameters(layer)
    actual = average.module.weight[0].item(), average.module.running_mean[0].item()
    assert actual == pytest.approx((180, 180), abs=2)
