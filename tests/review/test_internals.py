"""Fails when a FiftyOne release changes a private name that firemlops uses.

`create_asgi_app` patches FiftyOne for its whole process, so test_app_access.py covers it through
the App's server: `test_no_operator_lists_a_directory` fails if the permission hook changes.
"""

import pytest
from pymongo import MongoClient
from pymongo.errors import InvalidOperation

from firemlops.data.catalog.records import Box
from firemlops.review.mongod import run_mongod
from firemlops.review.sync import connect_fiftyone

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    with run_mongod(tmp_path_factory.mktemp("database")) as uri:
        yield uri


@pytest.fixture
def dataset(uri):
    with connect_fiftyone(uri):
        import fiftyone as fo

        from firemlops.review.labels import convert_to_fiftyone_label

        boxes, dataset = [Box("fire", 0, 0, 1, 1), Box("smoke", 1, 1, 2, 2)], fo.Dataset()
        for name in "ab":
            label = convert_to_fiftyone_label(boxes, 4, 4)
            dataset.add_sample(fo.Sample(f"{name}.png", name=name, boxes=label))
        yield dataset


def test_the_collection_name_locates_the_samples(uri, dataset):
    import fiftyone as fo

    from firemlops.review.fiftyone_internals import get_collection_name

    with MongoClient(uri) as client:
        collection = client[fo.config.database_name][get_collection_name(dataset)]
        assert sorted(collection.distinct("name")) == ["a", "b"]


def test_the_unfiltered_view_drops_filters_and_keeps_patches(dataset):
    from firemlops.review.fiftyone_internals import get_unfiltered_view

    assert get_unfiltered_view(dataset.match({"name": "a"})).values("name") == ["a", "b"]
    patches = dataset.to_patches("boxes")
    assert get_unfiltered_view(patches.limit(1)).values("id") == patches.values("id")


def test_disconnecting_closes_the_client_and_the_next_call_reconnects(dataset):
    from fiftyone.core.odm import get_db_client

    from firemlops.review.fiftyone_internals import disconnect_database

    client = get_db_client()
    disconnect_database()
    with pytest.raises(InvalidOperation):
        client.admin.command("ping")
    assert get_db_client().admin.command("ping")["ok"]
