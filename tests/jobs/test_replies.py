import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lexiscope.jobs.descriptors.generation.replies import Reply, UnusableReply
from support.llm_server import completion

GOOD = '{"sick": ["a {b}", "c"], "well": ["d", "e"]}'
PAIRS = [("sick", "a {b}"), ("sick", "c"), ("well", "d"), ("well", "e")]


def read(text, finish_reason="stop", count=2):
    reply = Reply.from_response(json.dumps(completion(text, finish_reason)))
    return reply.descriptors(["sick", "well"], count)


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{GOOD}\n```",
        f"Sure! {{braces}} first.\n{GOOD}\nAnything else?",
        f'{{"descriptors": {GOOD}}}',
        f'<think>{{"sick": ["x"], "well": ["y"]}}</think>{GOOD}',
        f'Drafting {{"sick": ["x"], "well": ["y"]}}</think>{GOOD}',
        f'The form is {{"sick": ["..."], "well": ["..."]}}: {GOOD} {GOOD}',
        '{"Well ": ["d", " e", "d", "D"], "note": "hi", "SICK": ["a {b}", "", "c"]}',
        '{"sick": ["a {b}"], "well": ["d", "e"], "sick": ["c"]}',
    ],
)
def test_a_whole_set_is_found_however_it_is_wrapped(text):
    assert read(text) == PAIRS


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("I am sorry, I cannot.", "no whole JSON object: 'I am sorry"),
        ('{"sick": ["a"]}', "lacks the class 'well'"),
        ('{"sick": ["a"], "well": []}', "0 distinct phrases for 'well'"),
        ('{"sick": ["a"], "well": "b"}', "other than a list of phrases"),
        ('{"sick": ["a"], "well": [{"text": "b"}]}', "other than a list of phrases"),
        ('{"sick": ["a", "b"], "well": ["B", "a"]}', "two classes the same"),
        (GOOD + GOOD.replace("d", "x"), "several different sets"),
        (f"<think>{GOOD}", "no whole JSON"),
        ('{"sick": ["a"], "well": ["' + "b" * 10_001 + '"]}', "the limit is 10,000"),
        ('{"a":' * 100_000, "no whole JSON"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_less_is_no_set(text, problem):
    with pytest.raises(UnusableReply, match=problem):
        read(text)


def test_a_class_needs_half_of_the_count():
    assert read(GOOD, count=4) == read(GOOD, count=None) == PAIRS
    with pytest.raises(UnusableReply, match="2 distinct phrases for 'sick', of the 5 asked for"):
        read(GOOD, count=5)


def test_a_cut_off_reply_is_whole_or_nothing():
    for length in range(len(GOOD)):
        with pytest.raises(UnusableReply, match="cut off"):
            read(GOOD[:length], "length")
    assert read(f"```json\n{GOOD}\n``` And furthermo", "length") == PAIRS
    with pytest.raises(UnusableReply, match="cut off"):
        read(f"The form is {GOOD}. Now let me thi", "length")


def test_text_may_come_in_parts():
    parts = [{"type": "thinking", "text": GOOD.replace("a", "x")}, {"type": "text", "text": GOOD}]
    assert read(parts) == PAIRS


KEYS = st.sampled_from(["choices", "message", "content", "usage", "prompt_tokens", "model"])
BODIES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(BODIES.map(json.dumps) | st.text())
def test_any_other_response_is_unusable_and_kept_whole(response):
    reply = Reply.from_response(response)
    assert reply.response == response
    with pytest.raises(UnusableReply):
        reply.descriptors(["sick", "well"], None)
