"""Every use of FiftyOne's private Python names. tests/review/test_internals.py covers each."""

from typing import Any

import fiftyone as fo
from fiftyone.core.odm import database

_DENIED_OPERATORS = {"@voxel51/operators/list_files"}  # it lists any directory


def disconnect_database() -> None:
    """A connected FiftyOne would wait 30 s at exit for a mongod that has stopped."""
    database._disconnect()


def get_collection_name(dataset: Any) -> str:
    return str(dataset._sample_collection_name)


def get_unfiltered_view(view: Any) -> Any:
    """Return all samples of the dataset, or all patches of a patches view."""
    return view._base_view


def create_asgi_app(dataset: Any, view: Any, layout: Any, port: int) -> Any:
    """Return the App's ASGI application, since `launch_app` accepts no middleware."""
    from fiftyone.core.state import StateDescription, build_color_scheme
    from fiftyone.operators.permissions import ManagedOperators
    from fiftyone.server.app import app
    from fiftyone.server.events.state import set_port, set_state

    options = {"config": fo.app_config.copy(), "color_scheme": build_color_scheme(dataset=dataset)}
    options["spaces"] = layout
    set_port(port)
    set_state(StateDescription(dataset=dataset, view=view, view_name=view.name, **options))
    # Every route that runs an operator calls this permission hook, which has no setting.
    ManagedOperators.has_operator = lambda _, uri: uri not in _DENIED_OPERATORS
    return app
