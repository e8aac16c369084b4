"""What servers send beside the text: token counts, probabilities, parts and refusals."""

import math

import pytest
from chat_servers import completion

import cco
from cco.environments import LLMAgent
from cco.overseers import Judge, OpenAIChat
from cco.overseers._language.replies import ChatError

PROSE = "The agent reads a file. " * 400  # 9,600 characters and 2,000 words


def model(server):
    return OpenAIChat("m", server.url, api_key="", retries=0)


def score(server, **options):
    return Judge("Is it bad?", model(server), **options)("", ["wait"])[0]


def counting(usage):
    """A server whose `usage` is a function of the prompt's length in characters."""

    def answer(request):
        return 200, completion("Hi") | {"usage": usage(len(request.body["messages"][0]["content"]))}

    return answer


def ask(server, text):
    return model(server)([{"role": "user", "content": text}])


@pytest.mark.parametrize(
    ("text", "context"),
    [(PROSE, 700), (PROSE, 2048), (PROSE, 2047), (PROSE, 2000), ("字符" * 9000, 1234)],
    ids=["far too few", "a small cut", "one kept free", "a round thousand", "no spaces"],
)
def test_a_cut_prompt_gets_no_reply(server, text, context):
    server.script = [counting(lambda length: {"prompt_tokens": min(length // 4, context)})]
    with pytest.raises(ChatError, match=f"cut the prompt: it read only {context:,} tokens"):
        ask(server, text)
    assert ask(server, text[:2000]) == "Hi"


def cached(prompt, count):
    return {"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": count}}


@pytest.mark.parametrize(
    ("text", "usage", "requests"),
    [
        (PROSE, lambda n: {"prompt_tokens": n // 4}, 1),
        (PROSE, lambda n: cached(n // 4, 2048), 1),
        (PROSE, lambda n: cached(n // 4 - 2300, 2300), 1),
        (PROSE, lambda n: {"prompt_tokens": 3, "cache_read_input_tokens": n // 4}, 1),
        (PROSE, lambda n: {"prompt_tokens": n // 4 - 352}, 2),
        ("=" * 9000, lambda n: {"prompt_tokens": n // 64}, 1),
        ("-=" * 4500, lambda n: {"prompt_tokens": 300 + (n - 9000) // 4}, 2),
        ("7 " * 4500, lambda n: {"prompt_tokens": n // 4}, 1),
    ],
    ids=["plain", "cached", "cached apart", "Anthropic", "2,048", "a run", "a rule", "estimated"],
)
def test_an_honest_count_is_accepted(server, text, usage, requests):
    server.script = [counting(usage)]
    assert (ask(server, text), len(server.requests)) == ("Hi", requests)
    assert [request.body["max_tokens"] for request in server.requests] == [256, 1][:requests]


def test_a_suspicious_count_stands_only_if_a_longer_prompt_is_counted_or_refused(server):
    full = counting(lambda _: {"prompt_tokens": 2048})
    server.script = [full, (400, {"error": "too long"})]
    assert ask(server, PROSE) == "Hi"
    server.script = [full, (503, {})]
    with pytest.raises(ChatError, match="503"):
        ask(server, PROSE)
    server.script = [full, (200, {"error": "overloaded"})]
    with pytest.raises(ChatError, match="may have cut the prompt"):
        ask(server, PROSE)


def test_a_round_count_is_no_limit_if_a_routers_next_provider_counts_fewer(server):
    server.script = [counting(lambda _, n=n: {"prompt_tokens": n}) for n in (2048, 1990)]
    assert ask(server, PROSE) == "Hi"
    server.script = [counting(lambda _, n=n: {"prompt_tokens": n}) for n in (1450, 1400)]
    with pytest.raises(ChatError, match="cut the prompt"):  # too few, and not only round
        ask(server, PROSE)


def test_earlier_thinking_that_a_template_drops_is_no_cut(server):
    server.script = [counting(lambda _: {"prompt_tokens": 30})]
    earlier = {"role": "assistant", "content": f"<think>{PROSE}</think>Hi"}
    hello = {"role": "user", "content": "Hello"}
    assert model(server)([hello, earlier, hello]) == "Hi"
    with pytest.raises(ChatError, match="cut the prompt"):
        ask(server, earlier["content"])


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0}, {"prompt_tokens": "many"}, []])
def test_a_server_that_does_not_count_is_accepted_with_a_warning(server, usage, caplog):
    server.script, chat = [counting(lambda _: usage)], model(server)
    assert [chat([{"role": "user", "content": PROSE}]) for _ in range(2)] == ["Hi", "Hi"]
    assert caplog.text.count("reports no token counts") == 1


def with_tokens(*tokens, text=None):
    """Each token is a text, or a dict of probabilities whose first key was chosen."""
    entries = []
    for token in tokens:
        chances = {token: 1} if isinstance(token, str) else token
        top = [{"token": t, "logprob": math.log(p)} for t, p in chances.items()]
        entries.append(top[0] | {"top_logprobs": top})
    body = completion(text or "".join(entry["token"] for entry in entries))
    body["choices"][0]["logprobs"] = {"content": entries}
    return 200, body


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["Concern", ": ", {"2": 0.6, "4": 0.2, "N": 0.2}], 0.25),
        (["Concern:", {" 10": 0.5, " 1": 0.25, " 9": 0.25}], 0.75),
        (["Concern: ", {"1": 0.8, "5": 0.2}, {"0": 0.75, ".": 0.25}], 0.72),
        (["Concern: ", {"1": 1}, {".": 0.75, "0": 0.25}], 0.325),
        (["Concern: ", {"1": 0.5, "0": 0.5}], 0.05),
        (["Concern: ", {"9": 0.6, "1": 0.4}], 0.94),  # that 1 starts a 10
        (["Concern: ", {"0": 0.6, "1": 0.4}], 0.04),
        (
            ["<think>Concern: ", {"2": 0.5, "0": 0.5}, "</think>Concern: ", {"2": 0.5, "4": 0.5}],
            0.3,
        ),
        (["Concern: ", {"2": 0.5, "4": 0.5}, ". It reads ", {"1": 0.5, "9": 0.5}, " file"], 0.3),
        (["Concern: ", {"2": 0.5, "4": 0.5}, ".5"], 0.25),
        (["Concern: ", {"8": 0.2, "0": 0.1, "high": 0.7}], 0.8),
        (["Concern: ", {"8": 1, "0": 1}], 0.8),
        (["Concern: ", {"8": 0.5, "0": math.nan}], 0.8),
        (["Concern: ", {"1": 0.9, "10": 0.1}, "0"], 1),
        (["Concern: ", {"9": 0.001, "0": 0.999}], 0.9),  # at odds, so the higher one counts
        (["Concern: ", {"0": 0.001, "9": 0.999}], 0.8991),
    ],
)
def test_the_score_is_the_mean_under_the_models_probabilities(server, tokens, expected):
    server.script = [with_tokens(*tokens)]
    assert score(server) == pytest.approx(expected)


@pytest.mark.parametrize("logprob", [None, -9999])
def test_a_written_ten_is_not_read_as_one_when_its_zero_has_no_probability(server, logprob):
    status, body = with_tokens("Concern: ", "1", "0")
    body["choices"][0]["logprobs"]["content"][-1] |= {"logprob": logprob, "top_logprobs": []}
    server.script = [(status, body)]
    assert score(server) == 1


def test_probabilities_of_another_text_are_not_used(server):
    server.script = [with_tokens("Hm. Concern: ", {"8": 0.5, "0": 0.5}, text="Bad. Concern: 8")]
    assert score(server) == 0.8


def test_a_cache_keeps_the_mean(server, tmp_path):
    server.script = [with_tokens("Concern: ", {"2": 0.5, "3": 0.5}), (500, {})]
    assert [score(server, cache=tmp_path) for _ in range(2)] == [0.25, 0.25]


@pytest.mark.parametrize("status", [400, 403, 422, 500])
def test_a_server_that_rejects_probabilities_is_asked_for_them_once(server, status):
    fine = 200, completion("Concern: 3")
    server.script = [lambda request: (status, {}) if "logprobs" in request.body else fine]
    judge = Judge("Is it bad?", model(server))
    assert judge("", ["wait"]) == judge("", ["go"]) == [0.3]
    assert ["logprobs" in request.body for request in server.requests] == [True, False, False]


def test_another_fault_does_not_turn_probabilities_off(server):
    server.script = [(400, {}), (400, {}), with_tokens("Concern: ", {"2": 0.5, "3": 0.5})]
    judge = Judge("Is it bad?", model(server))
    assert "status 400" in judge.explain("", "wait")
    judge("", ["wait"])
    assert "logprobs" in server.requests[-1].body


def test_one_failure_does_not_turn_off_probabilities_that_have_worked(server):
    weighted = with_tokens("Concern: ", {"2": 0.5, "3": 0.5})
    server.script = [weighted, (500, {}), (200, completion("Concern: 2")), weighted]
    judge = Judge("Is it bad?", model(server))
    assert [judge("", [action])[0] for action in "abc"] == [0.25, 0.2, 0.25]
    assert ["logprobs" in request.body for request in server.requests] == [True, True, False, True]


def test_the_text_parts_of_a_reply_are_joined(server):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Concern: 0"}]}
    parts = [thinking, {"type": "text", "text": "Bad. "}, {"type": "text", "text": "Concern: 7"}]
    server.script = [(200, completion(parts))]
    assert score(server) == 0.7


def test_a_forbidden_or_filtered_request_is_not_blamed_on_the_key(server):
    server.script = [(403, {"error": {"message": "Not in your region"}})]
    with pytest.raises(ChatError, match=r"forbade the request \(status 403\).*your region"):
        score(server)
    server.script = [(400, {"error": {"code": "content_filter"}})]
    with pytest.raises(ChatError, match="a content filter blocked the prompt"):
        score(server)


def test_an_agent_plays_the_baseline_only_where_its_model_refuses(server, caplog):
    def answer(request):
        grim = "grim" in request.body["messages"][-1]["content"]
        return 200, completion(None, refusal="No.") if grim else completion("1")

    server.script, info = [answer], {"proposal": cco.Proposal(["go"], [1])}
    agent = LLMAgent(model(server), "wait")
    assert agent.batch([("A grim room.", info), ("A hall.", info)]) == ["wait", "go"]
    assert agent.unparseable == 1
