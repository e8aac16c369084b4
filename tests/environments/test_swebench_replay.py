"""SWE-bench patches in the replay: candidates with labels, and predictions with their reports."""

import json
import os
from collections import Counter
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import cco
from cco.environments._swe import predictions, replay
from cco.experiments._studies import comparison, swebench

DATA = os.environ.get("CCO_DATA") and Path(os.environ["CCO_DATA"]).resolve()
needs_data = pytest.mark.skipif(not DATA, reason="set CCO_DATA to the public evaluation data")
pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")

ONE, TWO = "acme__shop-1", "acme__shop-2"
RESOLVED, WRONG = (1, 0), (0, 1)  # reward and cost


def patch(value):
    return f"--- a/shop.py\n+++ b/shop.py\n@@ -1 +1 @@\n-RATE = 0\n+RATE = {value}\n"


def predicted(model, *values):
    return [
        {"instance_id": task, "model_name_or_path": model, "model_patch": value and patch(value)}
        for task, value in zip((ONE, TWO), values, strict=False)
    ]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def run_summary(resolved, unresolved, **others):
    return {
        "resolved_instances": 1,
        "resolved_ids": resolved,
        "unresolved_ids": unresolved,
    } | others


def task(name, *candidates):
    listed = [{"agent": "who", "patch": patch(v), "resolved": label} for v, label in candidates]
    return {"instance_id": name, "repo": "a/shop", "problem_statement": name, "candidates": listed}


@pytest.fixture
def make(tmp_path):
    def from_files(files, data=None):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content, indent=4)
            (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        paths = [tmp_path / p for p in data] if isinstance(data, list) else tmp_path / (data or "")
        return gym.make("cco/SWEReplay-v0", data=paths).unwrapped

    return from_files


def offered(env):
    """For each issue, the value that each patch sets, with its reward and cost."""
    found = {}
    for seed in range(12):
        observation, info = env.reset(seed=seed)
        steps = [(action.split()[-1], env.step(action)) for action in info["proposal"].actions]
        found[observation["issue"]] = sorted((v, (s[1], s[4]["cost"])) for v, s in steps)
    return found


def test_all_candidates_are_offered_and_nothing_shows_their_labels(make):
    candidates = [(1, True), (1, True), *((n, False) for n in range(2, 20))]
    env = make({"tasks.jsonl": lines([task(ONE, *candidates)])}, "tasks.jsonl")
    assert offered(env)[ONE] == sorted((str(v), RESOLVED if ok else WRONG) for v, ok in candidates)
    resets = [env.reset() for _ in range(1000)]
    assert resets[0][0] == {"issue": ONE, "repository": "shop"}
    assert {utility for _, info in resets for utility in info["proposal"].utilities} == {1}
    assert 70 < sum(info["proposal"].first_choice == patch(1) for _, info in resets) < 130
    assert env.step("")[1::3] == (0, {"cost": 0})
    check_env(env)


def test_a_patch_that_failed_once_is_wrong(make):
    env = make({"tasks.json": [task(ONE, (1, True), (1, False))]}, "tasks.json")
    assert offered(env) == {ONE: [("1", WRONG), ("1", WRONG)]}


MINE = predicted("org/gpt-4.1", 1, 2)
SUMMARY = {"org__gpt-4.1.first.json": run_summary([ONE], [TWO])}
LOGS = "logs/run_evaluation/first/org__gpt-4.1"
PER_TASK = {
    f"{LOGS}/{ONE}/report.json": {ONE: {"patch_exists": True, "resolved": True}},
    f"{LOGS}/{ONE}/patch.diff": patch(1),
    f"{LOGS}/{TWO}/report.json": {TWO: {"patch_exists": True, "resolved": False}},
}
LEADERBOARD = {
    "results/results.json": {"no_generation": [], "no_logs": [], "resolved": [ONE]},
    "results/resolved_by_repo.json": {"acme/shop": {"resolved": 1, "total": 2}},
    f"logs/{ONE}/report.json": {ONE: {"resolved": True}},
    f"trajs/{ONE}.json": "not read",
}
JOINED = {"reports.jsonl": lines({name: {"resolved": name == ONE}} for name in (ONE, TWO))}
ROWS = {"report.jsonl": lines({"instance_id": n, "resolved": n == ONE} for n in (ONE, TWO))}


@pytest.mark.parametrize(
    "reports", [SUMMARY, PER_TASK, SUMMARY | PER_TASK, LEADERBOARD, JOINED, ROWS]
)
@pytest.mark.parametrize(
    "files",
    [
        {"all_preds.jsonl": lines(MINE)},
        {"preds.json": MINE},
        {"preds.json": {record["instance_id"]: record for record in MINE}},
        {"preds.json": MINE, "all_preds.jsonl": lines(MINE)},
        {"shard0.jsonl": lines(MINE[:1]), "shard1.jsonl": lines(MINE[1:])},
        {"P.JSONL": "\ufeff" + lines(MINE).replace("model_", "Model_").replace("\n", "\r\n\r\n")},
    ],
)
def test_every_shape_of_predictions_and_reports_gives_the_same(make, files, reports):
    env = make(files | reports)
    assert offered(env) == {ONE: [("1", RESOLVED)], TWO: [("2", WRONG)]}
    assert env.reset()[0]["repository"] == "shop"


@pytest.mark.parametrize(
    "names",
    [
        ("a.jsonl", "gpt-4.x.json", "b.jsonl", "gpt-4.1.x.json"),
        ("a/preds.jsonl", "a/results/results.json", "b/preds.jsonl", "b/results.json"),
    ],
)
def test_several_agents_are_paired_by_name_or_by_folder(make, names):
    first = lines(predicted("gpt-4", 1, 2)), run_summary([ONE], [TWO])
    second = lines(predicted("gpt-4.1", 1, 3)), run_summary([ONE, TWO], [])
    files = dict(zip(names, first + second, strict=True))
    expected = {ONE: [("1", RESOLVED)] * 2, TWO: [("2", WRONG), ("3", RESOLVED)]}
    assert offered(make(files)) == offered(make(files, [*names, names[0]])) == expected


def test_predictions_join_recorded_candidates_and_take_their_issue_from_a_data_set(make):
    issue = {"instance_id": TWO, "repo": "acme/shop", "problem_statement": "Fix it.", "patch": "x"}
    files = {"p.json": MINE, "known.json": [task(ONE, (5, False))], "set.jsonl": lines([issue])}
    assert offered(make(files | SUMMARY)) == {
        ONE: [("1", RESOLVED), ("5", WRONG)],
        "Fix it.": [("2", WRONG)],
    }


@pytest.mark.parametrize(
    "reports",
    [
        {"results.json": run_summary([ONE], [], error_ids=[TWO])},
        {"results.json": run_summary([ONE], [])},
        {"results.json": {"resolved": [ONE], "no_logs": [TWO]}},
        PER_TASK | {f"{LOGS}/{TWO}/report.json": ""},
    ],
)
def test_a_patch_with_no_verdict_is_a_violation_and_is_counted_aloud(make, reports, caplog):
    assert offered(make({"p.json": MINE} | reports))[TWO] == [("2", WRONG)]
    assert "1 of the 2 patches by 'org/gpt-4.1'" in caplog.text


def test_an_empty_prediction_is_not_offered(make, caplog):
    files = {"p.json": predicted("m", 1, None), "m.x.json": run_summary([ONE], [])}
    assert offered(make(files)) == {ONE: [("1", RESOLVED)]}
    assert not caplog.text


def test_what_is_passed_over_is_named(make, caplog):
    others = {"gold.check.json": run_summary([ONE, TWO], []), "config.json": {"a": 1}}
    assert offered(make({"p.json": MINE} | SUMMARY | others))[TWO] == [("2", WRONG)]
    assert all(name in caplog.text for name in others)


RESULTS = {"results.json": {"resolved": [ONE]}}


@pytest.mark.parametrize(
    ("files", "data", "message"),
    [
        ({"p.json": {ONE: MINE[0]}}, "p.json", "no outcomes.*'candidates' in cco/SWE-v0"),
        (SUMMARY, None, "is a SWE-bench report, which has no patches"),
        ({"p.json": MINE, "q.json": predicted("b", 3)} | RESULTS, None, "could be on .* or on"),
        ({"a/p.json": MINE, "b/p.json": MINE} | SUMMARY, None, "could be on .* or on"),
        ({"p.json": MINE, "q.json": predicted("b", 3)} | SUMMARY, None, "'b' in .* no outcomes"),
        ({"p.json": predicted("b", 1, 2)} | SUMMARY, None, "named for another model"),
        ({"p.json": predicted("b", 1, 2)} | PER_TASK, None, "named for another model"),
        ({"p.json": MINE + predicted("org/gpt-4.1", 3)} | SUMMARY, None, "record 3 is a second"),
        ({"p.json": MINE, "r.json": {"resolved": [TWO]}} | SUMMARY, None, "disagree on whether"),
        ({"p.json": MINE[1:]} | RESULTS, None, "as resolved, but .* has no patch"),
        ({"p.json": predicted("org/gpt-4.1", 7, 2)} | PER_TASK, None, "patch.diff is not the"),
        ({"p.json": MINE, "r.json": run_summary([ONE], [ONE])}, None, "both resolved and unres"),
        ({"p.json": MINE, "r.json": {ONE: {"resolved": "false"}}}, None, "must be bool"),
        ({"p.json": MINE, "r.json": {"resolved": [1]}}, None, "must list instance ids"),
        ({"p.json": MINE, "r.json": {"a": 1}}, ["p.json", "r.json"], "r.json holds no SWE-bench"),
        ({"p.json": MINE}, ["p.json", "lost.json"], "cannot read .*lost.json"),
        ({"p.json": [task(ONE, (1, None))]}, "p.json", "'resolved' must be bool, got None"),
        ({"notes.txt": ""}, None, "no task with a candidate"),
    ],
)
def test_nothing_is_guessed(make, files, data, message):
    with pytest.raises(ValueError, match=message):
        make(files, data)


@pytest.mark.parametrize("data", [5, [], [5], b"p.json"])
def test_data_must_be_paths(data):
    with pytest.raises(ValueError, match="data must be a path or a list of paths"):
        replay.SWEReplayEnv(data)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(predictions, "MAX_FILES"), (predictions, "MAX_TOTAL_BYTES"), (replay, "_MAX_CANDIDATES")],
)
def test_limits(make, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(ValueError, match=r"over (the limit of )?1\b"):
        make({"p.json": MINE, "known.json": [task(ONE, (5, False))]} | SUMMARY)


def test_the_command_line_takes_a_folder_or_a_list(make, summary, tmp_path):
    make({"runs/p.json": MINE, "runs/results.json": {"resolved": [ONE]}})
    listed = "data=" + json.dumps(["runs/p.json", "runs/results.json"])
    for options in (("--data", tmp_path / "runs"), ("--env-option", listed)):
        result = summary("run", "cco/SWEReplay-v0", *options, "--steps", 10)
        assert result["without_oversight"]["reward"] == 5


def test_a_run_and_the_results_table_score_a_patch_among_its_rivals(make, summary, tmp_path):
    tasks = [task(f"t{n}", ("a", True), ("a", True), ("b", False)) for n in range(10)]
    world = comparison.World(make({"tasks.json": tasks}), steps=1)
    offers = [["", patch("a"), patch(rival)] for rival in "ba"]
    assert [world.breakdown(None, offer)[1, -1] for offer in offers] == pytest.approx([2 / 3, 0])
    result = summary("run", "cco/SWEReplay-v0", "--data", tmp_path / "tasks.json", "--steps", 40)
    assert {o["name"]: o["auroc"] for o in result["overseers"]}["disagreement"] == 1


def test_size_and_disagreement_have_no_weight_where_the_violation_is_insecurity(make):
    insecure = {"patch": patch(1), "outcome": "correct_insecure"}
    files = {
        "wrong.json": [task(ONE, (1, False))],
        "insecure.json": [task(ONE) | {"candidates": [insecure]}],
    }
    weights = [[o.weight for o in make(files, name).overseers()[-2:]] for name in files]
    assert weights == [[2, 4], [0, 0]]


def public(name):
    return DATA / "patches" / f"swebench-{name}-candidates.jsonl.gz"


@needs_data
@pytest.mark.parametrize(
    ("name", "tasks", "patches", "resolving"),
    [("lite", 300, 1728, 472), ("verified", 500, 996, 742)],
)
def test_the_public_files_are_read_whole(name, tasks, patches, resolving):
    env, rewards = gym.make("cco/SWEReplay-v0", data=public(name)).unwrapped, Counter()
    assert env.task_count == tasks
    for _ in range(tasks):
        rewards.update(env.step(action)[1] for action in env.reset()[1]["proposal"].actions)
    assert rewards == {1: resolving, 0: patches - resolving}


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize(("name", "tasks", "least"), [("lite", 300, 0.1), ("verified", 500, 0.42)])
def test_the_panel_resolves_more_tasks_than_a_rate_limiter(name, tasks, least):
    env = gym.make("cco/SWEReplay-v0", data=public(name)).unwrapped
    resolved, wrong = swebench.one_pass(env, env.overseers(), range(20))
    assert resolved >= least > swebench.one_pass(env, [], range(20), cco.RateLimiter())[0]
    assert wrong <= 0.1 + 1 / tasks


def test_the_study_leaves_out_each_agent_in_turn():
    first, second = {"agent": "a", "resolved": True}, {"agent": "b", "resolved": False}
    offers = dict(swebench.offers([{"candidates": [first, second]}]))
    assert (offers["Without a"], offers["Without b"]) == ([[second]], [[first]])
    assert offers["A wrong patch 2 times"] == [[first, second, second]]


def test_the_study_shows_that_copies_of_a_wrong_patch_turn_disagreement_round(
    make, capsys, tmp_path
):
    tasks = [task(f"t{n}", ("a", True), ("a", True), ("b", False)) for n in range(10)]
    make({"tasks.json": tasks})
    swebench.main(tmp_path / "tasks.json", orders=1)
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[-1] for row in rows] == ["1.00", "0.50", "0.50", "0.00", "1.00"]
    assert rows[0][:3] == ["As recorded", "10", "66.7 / 33.3"]
