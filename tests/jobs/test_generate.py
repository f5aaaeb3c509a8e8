"""Generation, through the real SDK and a scripted server on loopback."""

import json
import signal
import subprocess
import sys
import threading

import openai
import pytest

from lexiscope import LexiscopeError, UsageError
from lexiscope.jobs.descriptors.generation import server as server_module
from lexiscope.store import transaction, writer
from lexiscope.store.folder import StoreFolder
from support.files import rows, value, write, write_descriptors
from support.llm_server import Answer, LlmServer, fails, phrases, says

GENERATE = ["descriptors", "generate", "gpt", "--subject", "scans", "--classes", "sick,well"]
GOOD = json.dumps(phrases("x"))
OUTCOMES = "SELECT set_name, attempt, outcome FROM generations ORDER BY ALL"


def generate(store, name="gpt", **options):
    usual = {"subject": "scans", "classes": "sick,well", "sets": 1, "count": 2, "concurrency": 1}
    return store.generate_descriptors(name, **usual | options)


def set_names(store):
    return [name for (name,) in rows(store, "SELECT DISTINCT set_name FROM descriptors ORDER BY 1")]


def test_a_reply_is_kept_with_all_that_produced_it(store, llm):
    llm.script = [says(GOOD)]
    result = generate(store, llm="asked-llm", temperature=0.5, max_tokens=99, positive="WELL")
    assert [tuple(row.values()) for row in result.to_pylist()] == [
        ("gpt/001", "sick", 2, False, "served-llm", True),
        ("gpt/001", "well", 2, True, "served-llm", True),
    ]
    (sent,), (row,) = (r.body for r in llm.requests), store.sql("FROM generations").to_pylist()
    assert (sent["model"], sent["temperature"], sent["max_tokens"]) == ("asked-llm", 0.5, 99)
    assert sent["response_format"]["json_schema"]["schema"]["required"] == ["sick", "well"]
    assert sent["messages"] == [{"role": "user", "content": row["prompt"]}]
    assert all(part in row["prompt"] for part in ("scans", '"sick" and "well"', "2 short", "CLIP"))
    assert (row["reply"], row["llm"], row["server"]) == (GOOD, "served-llm", llm.url)
    assert (row["prompt_tokens"], row["completion_tokens"]) == (11, 7)
    assert json.loads(row["response"]) == says(GOOD).body
    assert json.loads(row["settings"]).items() >= {"model": "asked-llm", "max_tokens": 99}.items()
    assert rows(store, "SELECT descriptor FROM descriptors WHERE is_positive ORDER BY 1") == [
        ("well sign x.0",),
        ("well sign x.1",),
    ]
    assert value(store, "SELECT counts['completion_tokens'] FROM runs") == 7


@pytest.mark.slow
def test_every_kind_of_trouble_is_outlasted_and_every_reply_kept(store, llm):
    too_slow = Answer(held_until=threading.Event())
    llm.script = [
        *(fails(429), fails(500), too_slow, says(f"Here you are:\n```json\n{GOOD}\n```")),
        *(says(GOOD[:30], "length"), says("{not json"), Answer()),
        *(says(None, refusal="No."), Answer("<html>Bad gateway</html>"), Answer()),
        *(says('{"sick": ["half a \ud83d"], "well": ["b"]}'), says('{"sick": ["a"]}'), Answer()),
    ]
    generate(store, sets=4, timeout=2)
    too_slow.held_until.set()
    assert [outcome for *_, outcome in rows(store, OUTCOMES)] == [
        "accepted",
        *("cut off", "malformed", "accepted"),
        *("refused", "malformed", "accepted"),
        *("malformed", "malformed", "accepted"),
    ]
    assert value(store, "SELECT reply FROM generations WHERE outcome = 'cut off'") == GOOD[:30]
    assert rows(store, "SELECT count(*), count(DISTINCT set_name) FROM descriptors") == [(16, 4)]


def test_a_rerun_asks_only_for_the_sets_still_missing(store, llm, monkeypatch):
    llm.script = [Answer(), *[says("no")] * 3, Answer()]
    with pytest.raises(LexiscopeError, match=r"no whole JSON object: 'no'\. 2 of the 3 sets"):
        generate(store, sets=3)
    assert set_names(store) == ["gpt/001", "gpt/003"]

    assert generate(store, sets=4, max_tokens=500)["new"].to_pylist()[::2] == [0, 1, 0, 1]
    assert len(llm.requests) == 7
    assert ("gpt/002", 4, "accepted") in rows(store, OUTCOMES)

    monkeypatch.setattr(openai, "OpenAI", None)
    before = store.sql("FROM runs")
    assert len(generate(store, sets=4)) == 8
    assert store.sql("FROM runs").equals(before)


def test_sets_are_requested_concurrently_up_to_the_limit(store, llm):
    llm.otherwise = Answer(held_until=threading.Event())
    job = threading.Thread(target=generate, args=(store,), kwargs={"sets": 7, "concurrency": 3})
    job.start()
    llm.wait_for(3)
    job.join(0.3)
    assert len(llm.requests) == 3
    llm.otherwise.held_until.set()
    job.join()
    assert len(set_names(store)) == len(llm.requests) == 7


def test_a_rate_limit_holds_back_the_other_requests_too(store, llm, monkeypatch):
    limited, on_retry = threading.Event(), server_module.Server._on_retry

    def noting(server, retry):
        on_retry(server, retry)
        limited.set()

    monkeypatch.setattr(server_module.Server, "_on_retry", noting)
    llm.script = [Answer(held_until=limited), fails(429, retry_after="1")]
    generate(store, sets=3, concurrency=2)
    _, refused, *later = llm.requests
    assert len(later) == 2
    assert all(request.at >= refused.at + 1 for request in later)


@pytest.mark.parametrize(
    ("answer", "requests", "message"),
    [
        (says(None, refusal="I cannot help."), 12, "the LLM refused: 'I cannot help.'"),
        (says("", "content_filter"), 12, "content filter refused"),
        (says(GOOD[:30], "length"), 12, "cut off at the token limit; raise --max-tokens"),
        (fails(429, "Quota spent"), 6, "answered 429: 'Quota spent'; the rate limit or the quota"),
        (fails(500), 6, "answered 500"),
        (fails(401), 1, "(401); check $OPENAI_API_KEY"),
        (fails(404), 1, "check --llm"),
        (fails(400, "Bad temperature"), 1, "answered 400: 'Bad temperature'"),
    ],
)
def test_lasting_trouble_costs_a_bounded_amount_and_is_named(cli, llm, answer, requests, message):
    llm.otherwise = answer
    outcome = cli(*GENERATE, "--concurrency", 1)
    assert (outcome.status, outcome.out, len(llm.requests)) == (1, "", requests)
    assert message in outcome.err.splitlines()[-1]
    assert "0 of the 50 sets" in outcome.err


def test_an_unreachable_or_silent_server_is_named(store, llm, monkeypatch):
    monkeypatch.setattr(server_module, "RETRIES", 0)
    with LlmServer() as gone:
        pass
    with pytest.raises(LexiscopeError, match=f"cannot reach {gone.url} .*refused"):
        generate(store, base_url=gone.url)
    llm.otherwise = Answer(held_until=threading.Event())
    with pytest.raises(LexiscopeError, match=r"no reply within 0\.2 s"):
        generate(store, timeout=0.2)
    llm.otherwise.held_until.set()


def test_only_openai_insists_on_a_key(store, llm, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    generate(store)
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setattr(openai, "OpenAI", None)  # so that nothing could be sent
    with pytest.raises(LexiscopeError, match=r"needs an API key: set \$OPENAI_API_KEY"):
        generate(store, sets=2)


def test_a_key_goes_only_to_the_server_it_is_for(store, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "dummy-organisation")
    monkeypatch.setenv("OTHER_KEY", "other-dummy-key")
    with LlmServer("127.0.0.2") as other:
        generate(store, "a")
        generate(store, "b", base_url=other.url)
        generate(store, "c", base_url=other.url, api_key_env="OTHER_KEY")
    sent = [request.headers for request in llm.requests + other.requests]
    assert [(headers["authorization"], headers["openai-organization"]) for headers in sent] == [
        ("Bearer dummy-key-for-tests", "dummy-organisation"),
        ("Bearer none", None),
        ("Bearer other-dummy-key", None),
    ]


def test_a_stand_in_key_is_not_cut_out_of_descriptors(store, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    llm.script = [says('{"sick": ["anything dark"], "well": ["b"]}')]
    generate(store)
    assert value(store, "SELECT min(descriptor) FROM descriptors") == "anything dark"


def test_no_retry_is_sent_once_the_job_is_stopping(store, llm):
    denied = fails(401)
    denied.held_until = threading.Event()
    llm.script = [denied, fails(500, retry_after="1")]
    threading.Thread(target=lambda: (llm.wait_for(2), denied.held_until.set())).start()
    with pytest.raises(LexiscopeError, match="denied access"):
        generate(store, sets=2, concurrency=2)
    assert len(llm.requests) == 2


def test_no_secret_reaches_the_store_or_a_message(cli, store, llm):
    key = "dummy-key-for-tests"
    url = llm.url.replace("//", "//me:dummy-password@")
    llm.script = [says(f"your key is {key}"), fails(400, f"bad {key} and dummy-password")]
    outcome = cli(*GENERATE, "--concurrency", 1, "--base-url", url)
    assert "[secret]" in outcome.err
    slips = [("--api-key-env", key), ("--base-url", f"{llm.url}?key={key}")]
    messages = [cli(*GENERATE, *slip).err for slip in slips]
    assert "dummy" not in outcome.err + str(messages) + str(rows(store, "FROM generations"))
    assert len(llm.requests) == 2


def test_a_server_that_rejects_the_schema_is_asked_without_it(store, llm):
    llm.script = [fails(400, "response_format is not supported")]
    generate(store, sets=2)
    assert ["response_format" in request.body for request in llm.requests] == [True, False, False]
    assert value(store, "SELECT count(*) FROM generations WHERE settings LIKE '%false%'") == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"subject": "others"}, "another --subject or --prompt"),
        ({"classes": "well,sick"}, "--classes sick,well, not well,sick"),
        ({"count": "any"}, "--count 2, not any"),
        ({"llm": "b"}, "--llm a, not b"),
        ({"temperature": 1.0}, "--temperature unset, not 1.0"),
        ({"positive": "well"}, "--positive sick, not well"),
    ],
)
def test_one_name_never_mixes_requests(store, llm, change, message):
    generate(store, llm="a")
    with pytest.raises(LexiscopeError, match=message):
        generate(store, **{"sets": 2, "llm": "a"} | change)
    assert len(llm.requests) == 1


def test_nothing_is_paid_for_that_could_not_be_saved(store, llm, tmp_path):
    store.import_descriptors(write_descriptors(tmp_path / "mine.json"), "mine/001")
    with pytest.raises(LexiscopeError, match="'mine/001' was not generated"):
        generate(store, "mine")
    with writer.writing(StoreFolder(store.path)), pytest.raises(LexiscopeError, match="is writing"):
        generate(store)
    assert not llm.requests


def test_a_reply_that_a_full_disk_refuses_is_shown(cli, llm, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(transaction, "_write_parquet", full)
    outcome = cli(*GENERATE, "--count", 2, "--concurrency", 1)
    assert (outcome.status, len(llm.requests)) == (1, 1)
    assert "sick sign 1.0" in outcome.err
    assert "No space left" in outcome.err


def test_odd_sizes_and_repeated_sets_are_reported(cli, llm):
    llm.otherwise = says(GOOD)
    outcome = cli(*GENERATE, "--sets", 2, "--count", 3)
    assert f"Asking {llm.url} for 2 sets" in outcome.err
    assert "Not exactly 3 descriptors in each class: gpt/001, gpt/002" in outcome.err
    assert "repeat an earlier one: 1" in outcome.err


def test_a_users_prompt_is_filled_in_once_and_keeps_its_braces(store, llm, tmp_path):
    prompt = write(tmp_path / "p.txt", '\ufeffOn {subject}:\r\n{classes} as {"a": []} {other}\r\n')
    generate(store, subject="{classes}", prompt=prompt, count=None)
    sent = llm.requests[0].body["messages"][0]["content"]
    assert sent.startswith('On {classes}:\n"sick" and "well" as {"a": []} {other}\n\nReply with')
    assert not any(map(str.isdigit, sent))


@pytest.mark.parametrize(
    "options",
    [
        {"classes": "sick"},
        {"classes": "sick,SICK"},
        {"classes": "sick,,well"},
        {"subject": None},
        {"count": "many"},
        {"count": 0},
        {"sets": 0},
        {"sets": 10_001},
        {"concurrency": 0},
        {"temperature": float("nan")},
        {"positive": "ill"},
        {"name": "gpt*"},
        {"name": "llm/gpt"},
        {"base_url": "localhost:8080"},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused_before_anything_is_asked(store, llm, options):
    with pytest.raises(UsageError):
        generate(store, **options)
    assert not llm.requests
    assert not store.path.exists()


@pytest.mark.parametrize(
    ("ending", "saved"), [(signal.SIGKILL, 3), (signal.SIGINT, 5), (signal.SIGTERM, 5)]
)
@pytest.mark.slow
def test_a_job_that_is_ended_part_way_is_resumed(store, llm, ending, saved):
    llm.script, llm.otherwise = [Answer()] * 3, Answer(held_until=threading.Event())
    options = ["--sets", "8", "--count", "2", "--concurrency", "2", "--store", store.path]
    command = [sys.executable, "-m", "lexiscope", *GENERATE, *options]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        llm.wait_for(5)
        job.send_signal(ending)
        waited = any("Waiting for 2 requests" in line for line in job.stderr)
        llm.otherwise.held_until.set()
        assert job.wait(60) != 0
    assert (waited, len(set_names(store)), len(llm.requests)) == (saved == 5, saved, 5)

    before = set(rows(store, "SELECT set_name, descriptor FROM descriptors"))
    generate(store, sets=8)
    assert len(llm.requests) == 5 + 8 - saved
    assert before < set(rows(store, "SELECT set_name, descriptor FROM descriptors"))
    assert rows(store, OUTCOMES) == [(f"gpt/00{n}", 1, "accepted") for n in range(1, 9)]


@pytest.mark.slow
def test_a_closed_terminal_loses_no_reply(store, llm):
    llm.otherwise = Answer(held_until=threading.Event())
    command = [sys.executable, "-m", "lexiscope", *GENERATE, "--count", "2", "--store", store.path]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as job:
        llm.wait_for(4)
        job.stderr.close()
        for _ in range(2):
            job.send_signal(signal.SIGHUP)
            with pytest.raises(subprocess.TimeoutExpired):
                job.wait(0.5)
        llm.otherwise.held_until.set()
    assert len(set_names(store)) == len(llm.requests) == 4


def test_many_replies_leave_few_files(store, llm):
    generate(store, sets=40, concurrency=4)
    assert len(StoreFolder(store.path).latest().files) <= 4 * 6 + 1
    assert rows(store, "SELECT count(*), count(DISTINCT descriptor) FROM descriptors") == [
        (160, 160)
    ]
