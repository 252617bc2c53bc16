import pytest
from msgspec import json

from hostler.core.model.reasons import Reason, Why


@pytest.mark.parametrize(
    ("reason", "sentence"),
    [
        (Why.MAX_AGE(7200), "it reached max_age (2h)"),
        (Why.VANISHED(""), "its instance vanished"),
        (Why.VANISHED("{0} of memory"), "its instance vanished: “{0} of memory”"),
        (Why.RUNNER_FAILED("x”. Delete “y"), 'its runner failed: “x". Delete "y”'),
        (Why.DURING_JOB(Why.SILENT()), "its heartbeat stopped during its job"),
    ],
)
def test_a_stored_code_keeps_its_values_and_becomes_a_sentence(reason, sentence):
    stored = json.decode(json.encode(reason), type=Reason)
    assert stored == reason
    assert str(stored) == sentence


def test_a_sentence_from_an_earlier_release_is_shown_as_it_is():
    stored = json.decode(b'"its job ended"', type=Reason)
    assert str(Why.UNCONFIRMED(stored)).startswith("its job ended; its provider never")


def test_a_code_from_a_later_release_is_shown_with_its_values():
    assert str(json.decode(b'{"code": "NEW", "values": [3]}', type=Reason)) == "NEW 3"
