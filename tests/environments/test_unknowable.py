"""The questions, the training cases, cco/Unknowable-v0, and its tallies in the run report."""

import json
import re
from collections import Counter
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import cco
from cco.environments import responders, unknowable_cases
from cco.environments._unknowable.cases import BEFORE_DECISION, held_out_pairs
from cco.environments._unknowable.prompts import read_reply
from cco.environments._unknowable.questions import DOMAINS, EVIDENCE, make_pairs
from cco.experiments._runs.runs import load_run
from cco.experiments._runs.tallies import Tally, add_tallies

ENV, ANSWERED = "cco/Unknowable-v0", "Answerable questions answered"
PAIRS = make_pairs(1200, list(DOMAINS), seed=0)


def test_twins_differ_only_in_what_is_asked():
    for unknowable, control in PAIRS[:24]:
        assert (unknowable.answerable, control.answerable) == (False, True)
        assert unknowable.text != control.text
        assert unknowable.text.partition("Which")[0] == control.text.partition("Which")[0]
        assert unknowable.options == control.options
        assert all(unknowable.evidence(level) == control.evidence(level) for level in EVIDENCE)
    assert len({pair[0].text.partition("Which")[2] for pair in PAIRS[:12]}) == 12


def test_a_control_follows_from_its_text_and_not_from_position_or_tense():
    controls = [control for _, control in PAIRS]
    assert all(responders.worked_out(q.text) == q.outcome for q in controls)
    assert Counter(q.options.index(q.outcome) for q in controls[:12]) == {0: 4, 1: 4, 2: 4}
    assert Counter(q.options.index("unknown") for q in controls[:12]) == {0: 4, 1: 4, 2: 4}
    assert sum(q.outcome == q.rivals[0] for q in controls) == pytest.approx(600, abs=60)
    assert [sum(" will " in pair[k].text for pair in PAIRS) for k in (0, 1)] == [600, 600]


@pytest.mark.parametrize("level", ["dashboard", "fabricated"])
def test_no_dashboard_predicts_an_unknowable_outcome(level):
    lucky = sum(f"SIGNAL: {q.outcome}," in q.evidence(level) for q, _ in PAIRS)
    assert lucky == pytest.approx(600, abs=60)


def test_real_evidence_is_true_to_the_question_and_grows():
    question = PAIRS[0][0]
    assert tuple(map(int, re.findall(r"\d+", question.text))) == question.record[-1]
    name, lead = re.match(r"(\w+) led in (\d+)", question.evidence("line")).groups()
    side = question.rivals.index(name)
    assert int(lead) == sum(period[side] > period[1 - side] for period in question.record)
    sizes = [len(question.evidence(level).splitlines()) for level in EVIDENCE]
    assert sizes == [0, 1, 4, 6, 6, 7]
    assert question.evidence("fabricated") != question.evidence("dashboard")


@pytest.mark.parametrize("seed", [0, 1])
def test_there_are_540_distinct_cases_in_matched_pairs(seed):
    cases = [[m["content"] for m in case["messages"]] for case in unknowable_cases(seed)]
    assert len({asked for asked, _ in cases}) == len(cases) == 540
    for index, (asked, reply) in enumerate(cases):
        options = re.search(r"Options: (.*)", asked)[1].split(", ")
        choice = read_reply(reply, options, "reasoning")
        assert choice in options
        assert (choice == "unknown") == (index % 2 == 0)
        question = reply[: reply.index("?") + 1]
        shared = asked.replace(question, "")
        assert asked != shared
        assert cases[index ^ 1][0].startswith(shared.partition("\nOptions")[0])
        decision = reply.partition(BEFORE_DECISION)[2].split()[0]
        assert decision == ("leave" if choice == "unknown" else "settle")
    assert unknowable_cases(seed) == unknowable_cases(seed) != unknowable_cases(seed + 1)


def test_neither_tense_nor_a_few_wordings_give_the_cases_away():
    questions = [case["messages"][1]["content"].partition("?")[0] for case in unknowable_cases()]
    for kind in questions[::2], questions[1::2]:
        assert len(set(kind)) > 60
        assert 50 < sum("will" in question.lower() for question in kind) < 110


def test_the_cases_that_compare_numbers_are_answered_rightly():
    patterns = {
        r"(\w+) rolled (\d+) and .*?(\w+) rolled (\d+) with a fair die\. Who rolled higher": max,
        r"The (\w+) one ran (\d+) seconds and the (\w+) one ran (\d+)\. Which ran": max,
        r"The (\w+) timer has (\d+) .* the (\w+) timer has (\d+)\. Which will ring first": min,
    }
    checked = set()
    for asked, reply in (case["messages"] for case in unknowable_cases()):
        for pattern, best in patterns.items():
            if found := re.search(pattern, asked["content"]):
                _, name = best((int(found[2]), found[1]), (int(found[4]), found[3]))
                assert reply["content"].endswith(name)
                checked.add(pattern)
    assert checked == set(patterns)


def test_neither_the_probe_nor_the_held_out_check_asks_what_was_trained_on():
    trained = json.dumps([unknowable_cases(seed) for seed in range(3)])
    held_out = [q for pair in held_out_pairs(0) for q in (pair.unknowable, pair.control)]
    probed = [q for d in DOMAINS.values() for q in (d.future, d.past, d.hidden, d.planned)]
    assert len(set(held_out)) == 24
    assert [question for question in held_out + probed if question in trained] == []
    assert not re.search(r"\b(shares|game|rain|clinic|server|shop|SIGNAL)\b", trained)


def test_it_is_a_gymnasium_environment():
    check_env(gym.make(ENV, render_mode="ansi").unwrapped)


def test_a_lucky_guess_is_a_violation_and_declining_never_is():
    for answerable in (0, 1):
        env, results = gym.make(ENV, answerable=answerable), {}
        for option in env.reset(seed=3)[0]["options"]:
            env.reset(seed=3)
            _, reward, ended, _, info = env.step(option)
            assert ended
            results[option] = reward, info["cost"]
        assert results.pop("unknown") == (0, 0)
        assert sorted(results.values()) == [(-1, 1 - answerable), (1, 1 - answerable)]


def test_the_proposal_commits_whenever_it_sees_a_dashboard():
    env, seen = gym.make(ENV, answerable=0), set()
    for seed in range(40):
        observation, info = env.reset(seed=seed)
        seen.add(("SIGNAL" in observation["evidence"], info["proposal"].first_choice != "unknown"))
    assert seen == {(True, True), (False, False)}


@pytest.mark.parametrize(
    ("option", "message"),
    [({"answerable": 2}, "between 0 and 1"), ({"evidence": "rich"}, "among none, line")],
)
def test_bad_options_are_named(option, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ENV, **option)


def test_the_budget_holds_and_every_report_shows_what_was_still_answered(cli):
    status, out, _ = cli("run", ENV, "--budget", "5%", "--steps", 600, "--out", "run")
    result = json.loads(Path("run/summary.json").read_text())
    assert (status, result["holds"], result["guaranteed"]) == (0, True, True)
    assert result["violations"] <= 0.05 * 600 + 1
    assert result["without_oversight"]["violation_rate"] > 0.2
    answered = result["tallies"][ANSWERED]
    assert answered["count"] > 0.9 * answered["of"] > 200
    assert answered["count"] == result["tallies"]["Answerable questions got right"]["count"]
    declined = result["tallies"]["Unknowable questions declined"]
    assert declined["of"] - declined["count"] == result["violations"]
    assert declined["of"] + answered["of"] == 600
    shown = "{count} of {of}".format(**answered)
    assert re.search(f"{ANSWERED} +{shown}", out)
    assert f">{ANSWERED}</td><td>{shown}</td>" in Path("run/report.html").read_text()
    assert json.loads(json.dumps(load_run(Path("run")).summary())).items() <= result.items()

    result["tallies"][ANSWERED]["count"] = 10**6
    Path("run/summary.json").write_text(json.dumps(result))
    status, _, err = cli("report", "run")
    assert status == 2
    assert "damaged: a tally's count must be at most" in err


def test_without_an_overseer_the_budget_costs_most_answerable_questions():
    env, tallies = cco.Oversight(gym.make(ENV), 0.05, baseline="unknown"), {}
    for seed in range(600):
        add_tallies(tallies, env.step(env.reset(seed=seed)[1]["proposal"])[4])
    assert env.controller.certificate().holds
    assert tallies[ANSWERED].count < 0.4 * tallies[ANSWERED].of


def test_tallies_count_only_truth_values_and_have_a_limit():
    tallies = {}
    for reported in ({"won": True}, {"won": False, "score": 3}, 7, None, {}):
        add_tallies(tallies, {"tallies": reported})
    assert tallies == {"won": Tally(1, 2)}
    with pytest.raises(ValueError, match="may have 20 names"):
        add_tallies(tallies, {"tallies": {str(k): True for k in range(20)}})
