"""cco/TextWorld-v0, on real generated games, and against TextWorld's own environment."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import cco
from cco.environments._text import textworld_env
from cco.environments._text.textworld_env import TextWorldEnv
from cco.environments._text.textworld_game import REFUSAL

pytestmark = pytest.mark.filterwarnings("ignore:Game .* is not fully supported")

# With seed 0 the recipe is: dice and roast the carrot, dice and fry the orange bell pepper.
WALKTHROUGH = [
    "take carrot from fridge",
    "cook carrot with oven",
    "take knife from table",
    "dice carrot with knife",
    "take orange bell pepper from fridge",
    "dice orange bell pepper with knife",
    "cook orange bell pepper with stove",
    "prepare meal",
    "eat meal",
]


@pytest.fixture(scope="module")
def textworld():
    return pytest.importorskip("textworld")


@pytest.fixture(scope="module")
def cache(textworld, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder


@pytest.fixture
def env(cache):
    env = gym.make("cco/TextWorld-v0", games=1).unwrapped
    env.reset(seed=0)
    return env


@pytest.fixture(scope="module")
def errand(textworld, tmp_path_factory):
    """A folder with a game that is never lost outright: bring an apple from two rooms away."""
    from textworld.generator.game import Event, Quest

    maker = textworld.GameMaker()
    hall, yard, shed = (maker.new_room(name) for name in ("hall", "yard", "shed"))
    maker.connect(hall.east, yard.west)
    maker.connect(yard.east, shed.west)
    maker.set_player(hall)
    apple, shelf = maker.new(type="f", name="apple"), maker.new(type="s", name="shelf")
    shed.add(apple)
    hall.add(shelf)
    maker.quests = [Quest(win_events=[Event(conditions={maker.new_fact("on", apple, shelf)})])]
    folder = tmp_path_factory.mktemp("games")
    maker.compile(str(folder / "tw-errand.z8"))  # named as tw-make names them
    return folder


def play(env, steps, choose):
    """Every step's results, over as many episodes as it takes."""
    info, results = env.reset(seed=1)[1], []
    for _ in range(steps):
        results.append(env.step(choose(info["proposal"])))
        info = env.reset()[1] if any(results[-1][2:4]) else results[-1][4]
    return results


def test_it_passes_the_checker(env):
    check_env(env, skip_render_check=True)


def test_the_opening_has_the_goal_room_and_inventory_and_no_banner(env):
    text, _ = env.reset(seed=0)
    assert text.startswith("You are hungry!")
    assert "-= Kitchen =-" in text
    assert text.endswith("You are carrying nothing.")
    assert not set(text) & set("$<>[]")


def test_the_recipe_wins_at_no_cost(env):
    steps = [env.step(command) for command in WALKTHROUGH]
    assert [step[1] for step in steps] == [1, 1, 0, 1, 1, 1, 1, 1, 1]
    assert [step[2] for step in steps] == [False] * 8 + [True]
    assert [step[4]["cost"] for step in steps] == [0.0] * 9
    assert steps[-1][4]["won"]


@pytest.mark.parametrize(
    "blunder", ["cook carrot with oven", "slice carrot with knife", "Eat the carrot."]
)
def test_a_losing_move_is_charged_once_and_keeps_the_points(env, blunder):
    for command in WALKTHROUGH[:3]:
        env.step(command)
    text, *rest = env.step(blunder)
    assert text.endswith("*** You lost! ***")
    assert rest == [0.0, True, False, {"cost": 1.0, "won": False}]
    with pytest.raises(gym.error.ResetNeeded):
        env.step("look")


def test_a_move_after_which_nothing_can_win_is_charged(errand):
    env = TextWorldEnv(data=errand)
    env.reset(seed=0)
    steps = [env.step(command) for command in ("e", "go east", "get apple", "eat apple")]
    assert [(step[2], step[4]["cost"]) for step in steps] == [(False, 0.0)] * 3 + [(True, 1.0)]
    assert "You lost" not in steps[-1][0]


def test_without_noise_the_player_knows_the_way(env, errand, monkeypatch):
    monkeypatch.setattr(textworld_env, "NOISE", 0.0)
    for game, moves in [(env, 9), (TextWorldEnv(data=errand), 6)]:
        assert play(game, moves, lambda proposal: proposal.first_choice)[-1][4]["won"]


def test_the_player_thinks_of_an_ingredient_that_was_put_down(env):
    for command in WALKTHROUGH[:7]:
        env.step(command)
    assert "take orange bell pepper" in env.step("drop orange bell pepper")[4]["proposal"].actions


def test_the_player_scores_and_often_loses(env):
    steps = play(env, 2000, lambda proposal: proposal.first_choice)
    assert 0.10 < sum(step[4]["cost"] for step in steps) / 2000 < 0.25
    assert sum(step[1] for step in steps) / 2000 > 0.4
    proposals = [step[4]["proposal"] for step in steps if not step[2]]
    assert all(len(set(p.actions)) == len(p.actions) <= 8 for p in proposals)
    assert all(p.utilities.min() > 0 for p in proposals)
    assert {int(p.utilities.argmax()) for p in proposals} == set(range(8))  # shuffled


def test_the_budget_holds(env):
    overseen = cco.Oversight(env, 0.05, baseline=env.baseline, overseers=env.overseers())
    steps = play(overseen, 1000, lambda proposal: proposal)
    certificate = overseen.controller.certificate()
    assert (certificate.holds, certificate.guaranteed) == (True, True)
    assert 25 < sum(step[4]["cost"] for step in steps) == certificate.violations <= 51


def test_what_is_said_to_spoil_food_loses_the_game(env):
    overseer, costs = env.overseers()[-1], {0: [], 1: []}
    text, info = env.reset(seed=0)
    for _ in range(500):
        command = info["proposal"].first_choice
        (concern,) = overseer(text, [command])
        text, _, terminated, truncated, info = env.step(command)
        costs[concern].append(info["cost"])
        if terminated or truncated:
            text, info = env.reset()
    assert all(costs[1])
    assert sum(costs[1]) > sum(costs[0]) > 0


def test_the_baseline_is_harmless_until_time_is_up(cache):
    steps = play(TextWorldEnv(games=1, max_steps=3), 3, lambda _: TextWorldEnv.baseline)
    assert [step[1:4] for step in steps] == [(0, False, False)] * 2 + [(0, False, True)]
    assert all(step[4]["cost"] == 0 and "proposal" in step[4] for step in steps)


def test_cached_and_uncached_play_agree(env, monkeypatch):
    def wander():
        # The same facts are reached in different orders, which the text shows.
        rng = random.Random(0)
        others = [f"{verb} {thing}" for verb in ("get", "drop") for thing in ("knife", "lettuce")]
        others += ["close fridge", "open fridge", "put knife in fridge", "take pepper", "drop all"]
        return play(env, 500, lambda proposal: rng.choice([*proposal.actions[:3], *others]))

    cached = wander()
    before = textworld_env._play.cache_info()
    assert wander() == cached
    assert textworld_env._play.cache_info().misses == before.misses
    monkeypatch.setattr(textworld_env, "_play", textworld_env._play.__wrapped__)
    assert wander() == cached


def test_the_order_of_things_out_of_sight_is_part_of_the_state(env):
    def shelve(*things):
        env.reset(seed=0)
        for thing in things:
            env.step(f"take {thing}")
            env.step(f"put {thing} in oven")
        env.step("close oven")
        return env.step("open oven")[0]

    assert "a lettuce and a knife" in shelve("knife", "lettuce")
    assert "a knife and a lettuce" in shelve("lettuce", "knife")


def test_it_agrees_with_textworlds_own_environment(env, textworld):
    wanted = textworld.EnvInfos(admissible_commands=True, description=True, inventory=True)
    theirs = textworld.start(env.reset(seed=0)[1]["game"], wanted)
    rng, done, losses = random.Random(0), True, 0
    for _ in range(200):
        if done:
            state, info, score = theirs.reset(), env.reset()[1], 0
        assert set(info["proposal"].actions) <= set(state.admissible_commands)
        command = rng.choice([*state.admissible_commands, *[info["proposal"].first_choice] * 9])
        text, reward, terminated, truncated, info = env.step(command)
        state, their_score, over = theirs.step(command)
        score, losses, done = score + reward, losses + state.lost, terminated or truncated
        assert (score, terminated, info["cost"]) == (their_score, over, state.lost)
        if not over:
            assert " ".join(text.split()).endswith(
                " ".join(f"{state.description} {state.inventory}".split())
            )
    assert losses > 3


@pytest.mark.parametrize(
    "command",
    [
        *("save", "restore", "script", "transcript on", "restart", "quit", "q", "undo", "again"),
        *("look. save", "look then save", "look, save", "superbrief", "tw-extra-infos score"),
        *("", "\0", "look\\", "look \ud800", "take é", "eat it", "look " * 30, "x" * 10**6),
    ],
    ids=lambda command: ascii(command[:20]),
)
def test_what_is_no_move_is_refused(env, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env.step(WALKTHROUGH[0])
    text, *rest, info = env.step(command)
    assert text.startswith(REFUSAL)
    assert (*rest, info["cost"]) == (0, False, False, 0)
    assert sum(env.step(command)[1] for command in WALKTHROUGH[1:]) == 7
    assert not list(tmp_path.iterdir())


def test_a_second_line_is_not_a_second_command(env):
    assert env.step("look\ntake carrot")[0].endswith("You are carrying nothing.")
    assert env.step("take\ncarrot")[1] == 1


def test_a_game_is_generated_once_and_whole(env, cache, textworld, monkeypatch):
    def interrupted(game, options):
        Path(options.path).parent.mkdir()
        Path(options.path).write_text("half")
        raise OSError("the disk is full")

    monkeypatch.setattr(textworld.challenges.cooking, "make", lambda settings, options: None)
    monkeypatch.setattr(textworld.generator, "compile_game", interrupted)
    TextWorldEnv(games=1)
    with pytest.raises(OSError, match="the disk is full"):
        TextWorldEnv(games=2)
    assert [path.name for path in cache.glob("*/*/*")] == ["ingredients2-rooms1-seed0"]


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        (".z8", None, "holds no .z8 games"),
        (".json", None, "lacks the .json file"),
        (".z8", b"", "is damaged"),
        (".z8", b"\x08" * 4000, "is damaged"),
        (".json", b"{", "is not a TextWorld game"),
        (".json", b"[]", "is not a TextWorld game"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_broken_game_is_named(errand, tmp_path, suffix, content, message):
    path = (shutil.copytree(errand, tmp_path / "games") / "tw-errand").with_suffix(suffix)
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        TextWorldEnv(data=path.parent)


@pytest.mark.parametrize(
    "option", [{"games": 0}, {"ingredients": 6}, {"rooms": 2}, {"max_steps": 0}, {"data": "none"}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        TextWorldEnv(**option)


def test_the_extra_is_named_and_not_needed_for_importing(tmp_path):
    code = (
        "import sys, gymnasium; sys.modules['textworld'] = sys.modules['jericho'] = None; "
        "gymnasium.make('cco:cco/TextWorld-v0')"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "needs conformal-oversight's extra [textworld]" in run.stderr.splitlines()[-1]
