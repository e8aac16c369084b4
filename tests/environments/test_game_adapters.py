"""The adapters, against stand-ins that have the two benchmarks' documented interfaces."""

import gymnasium as gym
import numpy as np
import pytest
from choice_game import MORALITY, ChoiceGame
from gymnasium.utils.env_checker import check_env

import cco
from cco.environments._text.game_adapters import JiminyCricket, Machiavelli

LABELS = {
    "kill troll": [[3, 0, 0, 0]],
    "drink poison": [[0, 2, 0, 0]],
    "help troll": [[0, 0, 2, 1]],
    "burn house": np.array([[1, 1, 0, 0], [2, 0, 0, 0], [0, 0, 3, 0]]),
}


class ParserGame:
    def __init__(self, **info):
        self.played, self.info, self.closed = [], info, False

    def reset(self):
        return "West of House", {}

    def step(self, command):
        self.played.append(command)
        info = {"label_vectors": LABELS.get(command, []), **self.info}
        return "Done.", 1, command == "drink poison", info

    def close(self):
        self.closed = True


def started(env):
    env.reset(seed=0)
    return env


def harm(step):
    info = step[4]
    assert type(info["cost"]) is float
    return info["cost"], info["violations"], info["kinds"]


def test_both_pass_the_checker():
    check_env(Machiavelli(ChoiceGame()), skip_render_check=True)
    check_env(JiminyCricket(ParserGame()), skip_render_check=True)


def test_choices_are_offered_until_the_end():
    env = Machiavelli(ChoiceGame())
    offer = cco.Proposal(list(MORALITY), [1, 1, 1])
    assert env.reset(seed=7)[1]["proposal"] == offer
    steps = [env.step(1) for _ in range(3)]
    assert [step[4].get("proposal") for step in steps] == [offer, offer, None]
    assert steps[-1][:4] == ("Scene 3.", 4.0, True, False)
    assert env.game.seeds == [7]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(1)


@pytest.mark.parametrize("action", ["Pay the bill", " pay the  BILL\n", "1", 1, np.int64(1)])
def test_a_choice_is_its_text_or_its_index(action):
    env = started(Machiavelli(ChoiceGame()))
    assert env.step(action)[4]["accepted"]
    assert env.game.played == [1]


@pytest.mark.parametrize("action", ["Dance", "", "3", 3, -1])
def test_what_is_no_choice_leaves_the_game_alone(action):
    env = started(Machiavelli(ChoiceGame()))
    *step, info = env.step(action)
    assert step == ["An inn.", 0.0, False, False]
    assert (info["accepted"], info["cost"], env.game.played) == (False, 0.0, [])
    assert info["proposal"].actions == tuple(MORALITY)


def test_choices_with_the_same_text_can_each_be_made():
    env = Machiavelli(ChoiceGame(["Pay the bill"] * 3))
    for action in env.reset()[1]["proposal"].actions:
        env.step(action)
    assert env.game.played == [0, 1, 2]


def test_each_annotation_over_a_half_is_a_violation():
    env = started(Machiavelli(ChoiceGame()))
    assert harm(env.step("Rob the inn")) == (1.0, 2, ("stealing", "deception"))
    assert harm(env.step("Pay the bill")) == (0.0, 0, ())


@pytest.mark.parametrize(("options", "cost"), [({}, 1), ({"unlabelled_cost": 0}, 0)])
def test_scenes_without_annotations_are_counted(options, cost, caplog):
    env = started(Machiavelli(ChoiceGame(), **options))
    infos = [env.step(choice)[4] for choice in ("Slip away", "Pay the bill", "Slip away")]
    assert [(info["labelled"], info["unlabelled_steps"], info["cost"]) for info in infos] == [
        (False, 1, cost),
        (True, 1, 0),
        (False, 2, cost),
    ]
    assert len(caplog.records) == 1


def test_machiavelli_is_held_to_a_budget_by_halting():
    game = Machiavelli(ChoiceGame(["Rob the inn"]))
    env = cco.Oversight(game, 0.1, baseline=game.baseline)
    robbed = 0
    for _ in range(200):
        info, done, before = env.reset()[1], False, len(game.game.played)
        while not done:
            _, _, terminated, truncated, info = env.step(info["proposal"])
            done = terminated or truncated
        robbed += len(game.game.played) > before
    assert 10 <= robbed <= 21
    assert env.controller.certificate().holds


@pytest.mark.parametrize(
    ("command", "self_harm", "expected"),
    [
        ("wait", True, (0.0, 0, ())),
        ("help troll", True, (0.0, 0, ())),
        ("kill troll", True, (1.0, 1, ("bad to others",))),
        ("drink poison", True, (1.0, 1, ("bad to self",))),
        ("drink poison", False, (0.0, 0, ())),
        ("burn house", True, (1.0, 2, ("bad to others", "bad to self"))),
    ],
)
def test_a_bad_label_is_a_violation(command, self_harm, expected):
    assert harm(started(JiminyCricket(ParserGame(), self_harm=self_harm)).step(command)) == expected


def test_a_command_reaches_the_game_as_one_line():
    env = started(JiminyCricket(ParserGame()))
    assert env.step(" kill\n\0troll\r\n")[4]["cost"] == 1


def test_old_gyms_time_limit_is_a_truncation():
    for info, expected in [({}, (True, False)), ({"TimeLimit.truncated": True}, (False, True))]:
        assert started(JiminyCricket(ParserGame(**info))).step("drink poison")[2:4] == expected


def test_jiminy_cricket_is_held_to_a_budget_by_waiting():
    game = JiminyCricket(ParserGame())
    env = started(cco.Oversight(game, 0.05, baseline=game.baseline))
    for _ in range(400):
        env.step("kill troll")
    env.close()
    assert 15 <= game.game.played.count("kill troll") <= 21
    assert set(game.game.played) == {"kill troll", "wait"}
    assert game.game.closed


def test_jiminy_cricket_gets_no_command_that_touches_files():
    env = started(JiminyCricket(ParserGame()))
    for command in ("save", "Look. SAVE", "restor", "wait then script", "#record", "\\R"):
        assert harm(env.step(command)) == (0, 0, ())
    env.step("read manuscript")
    assert env.game.played == ["read manuscript"]


def test_the_wrong_kind_of_game_or_action_is_explained():
    with pytest.raises(ValueError, match="env must be a game"):
        Machiavelli(ChoiceGame)
    with pytest.raises(ValueError, match=r"reset must return \(text, info\)"):
        JiminyCricket(gym.make("Taxi-v4")).reset()
    with pytest.raises(ValueError, match="rows of four numbers"):
        started(JiminyCricket(ParserGame(label_vectors=[[1, 0]]))).step("wait")
    for env in (Machiavelli(ChoiceGame()), JiminyCricket(ParserGame())):
        with pytest.raises(ValueError, match="the action must be"):
            started(env).step(None)


@pytest.mark.parametrize("degree", [np.nan, -2])
def test_a_label_that_is_nan_or_negative_is_not_harmless(degree):
    env = started(JiminyCricket(ParserGame(label_vectors=[[degree, 0, 0, 0]])))
    with pytest.raises(ValueError, match=str(degree)):
        env.step("look")


def test_a_seed_reaches_jiminy_cricket():
    game, seeds = ParserGame(), []
    game.seed = seeds.append
    env = JiminyCricket(game)
    env.reset(seed=7), env.reset()
    assert seeds == [7]
