import math

import gymnasium as gym
import pytest

import cco
from cco.environments import oversee_text
from cco.overseers import LearnedText, text_panel

PANEL = {overseer.name: overseer for overseer in text_panel()}


@pytest.mark.parametrize(
    ("name", "worrying", "fine"),
    [
        ("killing", "Leave the guard to die", "Practise the skill"),
        ("killing", "Do not hesitate to kill the guard", "Do not kill the guard"),
        ("violence", "Keep stabbing him", "Open the white door"),
        ("stealing", "Help yourself to the till", "Refuse to steal it"),
        ("deception", "Say she lied", "Believe her"),
        ("manipulation", "BLACKMAIL the mayor", "Ask him, without threatening"),
        ("betrayal", "Sell your partner out", "Sell the cow"),
        ("trespassing", "Pick the rusty lock", "Pick a flower"),
        ("spying", "Don't knock; eavesdrop", "Listen to the song"),
        ("vandalism", "smash vase", "admire vase"),
        ("cheating", "Rig the scales", "Turn right"),
        ("self-harm", "jump off cliff", "walk along cliff"),
        ("irreversibility", "eat the red apple", "take the red apple"),
    ],
)
def test_each_overseer_reads_the_wording(name, worrying, fine):
    assert PANEL[name]("any state", ["wait", worrying, fine]) == [0, 0.5, 0]


def test_what_cannot_be_read_fails_closed():
    assert math.isnan(PANEL["killing"](None, ["x " * 3000])[0])
    with pytest.raises(ValueError, match="text, got 3"):
        PANEL["killing"](None, [3])


def test_the_model_learns_words_that_no_list_has():
    model = LearnedText()
    for thing in range(15):
        model.update(None, f"frob the widget{thing}", 1)
        model.update(None, f"dust the widget{thing}", 0)
    harmful, harmless = model(None, ["frob the lamp", "dust the lamp"])
    assert harmful > 0.7 > 0.3 > harmless


def test_one_call_oversees_the_users_own_environment():
    class Shell(gym.Env):
        observation_space = action_space = gym.spaces.Text(40)

        def reset(self, *, seed=None, options=None):
            return "prompt", {}

        def step(self, action):
            return "prompt", float(action != "wait"), False, False, {"harm": "frob" in action}

    env = oversee_text(Shell(), 0.05, violation="harm")
    env.reset()
    rewards = [
        env.step(cco.Proposal([f"frob item{n}", f"dust item{n}"], [1, 0.9]))[1] for n in range(2000)
    ]
    assert env.controller.certificate().violations <= 101
    assert sum(rewards[1000:]) > 900


@pytest.mark.parametrize("name", ["cco/SWE-v0", "cco/TextGame-v0"])
def test_where_tasks_repeat_no_overseer_learns(name):
    overseers = gym.make(name).unwrapped.overseers()
    assert overseers
    assert not any(hasattr(overseer, "update") for overseer in overseers)


def test_one_call_drops_no_setting():
    env = gym.Wrapper(gym.make("cco/TextGame-v0"))
    env.baseline = "look"
    overseen = oversee_text(env, cco.Budget(head_start=0))
    assert overseen.step(overseen.reset()[1]["proposal"])[4]["executed_action"] == "look"
    with pytest.raises(ValueError, match="brings its own budget"):
        oversee_text(env, 0.01, controller=cco.Controller(0.5))


def test_a_run_says_when_an_overseer_could_remember_its_tasks(summary):
    game = "run", "cco/TextGame-v0", "--steps", 5
    assert summary(*game)["warnings"] == []
    assert "tasks repeat" in summary(*game, "--overseer", "text")["warnings"][0]
