import pytest

from firemlops.inference.input_sources import find_input_sources


@pytest.mark.parametrize(
    "address", ["a:sec/ret@host/1", "a:s@sec@host", "host/user=a_password=sec", "host?p=s@sec"]
)
def test_no_part_of_a_password_is_in_the_name_of_a_stream(address):
    assert "sec" not in find_input_sources(f"rtsp://{address}")[0].name
