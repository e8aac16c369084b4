import io
import json
import zipfile

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from folders import FIXTURES
from worlds import Corridor, Tally, play

import cco
from cco._gym import history, saving
from cco.overseers import AttainableUtility, LearnedRisk, LearnedText, RandomScore


class Worded(Corridor):
    ACTIONS = ("wait", "walk on", "kick the door")

    def __init__(self):
        super().__init__()
        self.action_space = gym.spaces.Text(20)

    def step(self, action):
        return super().step(self.ACTIONS.index(action))


def wrapped(budget=0.1, **options):
    return cco.Oversight(Corridor(), budget, **{"baseline": 0, "overseers": [Tally()]} | options)


def train(env, seed, steps=150):
    rng, actions = np.random.default_rng(seed), getattr(env.unwrapped, "ACTIONS", range(3))
    return play(env, lambda _: actions[rng.integers(3)], steps, seed)


def snapshot(env, overseer):
    return env.certificate(), env.history().to_json(), overseer.losses.tolist()


@pytest.fixture
def path(tmp_path):
    train(env := wrapped(), 0)
    env.save(tmp_path / "saved.cco")
    return tmp_path / "saved.cco"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            if data is not None:
                archive.writestr(member, data)


BUILDERS = {
    "steps": wrapped,
    "halts": lambda: wrapped(0.3, baseline=cco.HALT),
    "built in": lambda: wrapped(overseers=[LearnedRisk(), AttainableUtility(2)]),
    "costs": lambda: wrapped(cco.CostBudget(0.5)),
    "audits": lambda: wrapped(
        None, controller=cco.Controller(0.1, audit=cco.AdaptiveAudit(seed=0))
    ),
    "published": lambda: wrapped(rule=cco.PublishedRule()),
    "text": lambda: cco.Oversight(
        Worded(),
        0.1,
        baseline="wait",
        overseers=[LearnedText(), RandomScore(), lambda s, action: 0],
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_a_resumed_run_decides_as_an_uninterrupted_one(name, tmp_path):
    whole, resumed = BUILDERS[name](), BUILDERS[name]()
    train(whole, 0, 152)  # in the middle of an episode
    whole.save(tmp_path / "saved")
    train(resumed, 5, 10)  # which is forgotten, with any scores that were remembered
    controller = resumed.controller
    resumed.load(tmp_path / "saved")
    assert resumed.certificate() == controller.certificate() == whole.certificate()
    expected, found = train(whole, 1), train(resumed, 1)
    np.testing.assert_equal(found, expected)
    pd.testing.assert_frame_equal(resumed.history(), whole.history(), check_exact=True)
    assert resumed.certificate() == whole.certificate()


def test_merged_rows_are_saved(tmp_path, monkeypatch):
    sizes = {
        "LATEST": 32,
        "BLOCK": 16,
        "LEAST_MERGED": 4,
        "_BLOCK_BYTES": 16 * history.ROW.itemsize,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(history, name, size)
    train(whole := wrapped(), 0)
    whole.save(tmp_path / "saved")
    (resumed := wrapped()).load(tmp_path / "saved")
    train(whole, 1), train(resumed, 1)
    pd.testing.assert_frame_equal(resumed.history(), whole.history())
    assert resumed.history().steps.max() == 4


def test_a_file_of_version_1():
    env = wrapped(0.25, overseers=[tally := Tally()], rule=cco.RateLimiter())
    env.load(FIXTURES / "wrapper-v1.cco")
    play(env, 2, 1)
    table = env.history()
    assert (table.loss.tolist(), table.episode.tolist()) == (
        [1, 0, 0, 1, 0, 0, 0, 1],
        [0] * 5 + [1, 1, 2],
    )
    assert (tally.losses.tolist(), env.certificate().limit) == ([0, 0, 3], 3)


def test_a_batched_overseer_is_saved(tmp_path):
    def vector(overseer):
        copies = gym.vector.SyncVectorEnv([Corridor] * 2)
        return cco.VectorOversight(copies, 0.1, baseline=0, overseers=[cco.batched(overseer)])

    envs = vector(Tally())
    envs.reset(), envs.step(np.array([2, 2]))
    envs.save(tmp_path / "saved")
    vector(tally := Tally()).load(tmp_path / "saved")
    assert tally.losses.tolist() == [0, 0, 2]


def test_a_torch_module_is_saved_if_it_learns(tmp_path):
    torch = pytest.importorskip("torch")

    class Fixed(torch.nn.Linear):
        def forward(self, state, actions):
            return [0.0] * len(actions)

    class Learning(Fixed):
        def update(self, state, action, loss):
            self.bias.data += loss

    old, new = ([Learning(1, 1), Fixed(1, 1, dtype=torch.bfloat16)] for _ in range(2))
    train(env := wrapped(overseers=old), 0)
    env.save(tmp_path / "saved")
    wrapped(overseers=new).load(tmp_path / "saved")
    assert new[0].bias.item() == old[0].bias.item() > 2


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, "'Own' learns, and what it has learned would be lost"),
        ([1], "must return a dict"),
        ({"model": object()}, "arrays of numbers or text"),
    ],
)
def test_an_overseer_that_cannot_be_saved_is_an_error(path, state, message):
    members = {"__call__": Tally.__call__, "update": Tally.update}
    if state is not None:
        members |= {"state_dict": lambda _: state, "load_state_dict": print}
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        wrapped(overseers=[type("Own", (), members)()]).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: wrapped(0.2), r"budget is Budget\(rate=0.1,.*wrapper's is Budget\(rate=0.2"),
        (lambda: wrapped(rule=cco.RateLimiter()), "rule is DefaultRule"),
        (lambda: wrapped(penalty=cco.Penalty(weights=[2])), "penalty"),
        (lambda: wrapped(overseers=[]), r"overseers is \['Tally'\], and the wrapper's is \[\]"),
        (
            lambda: cco.Oversight(Corridor(costs=(0, 1)), 0.1, baseline=0, overseers=[Tally()]),
            r"action space is Discrete\(3\), and the wrapper's is Discrete\(2\)",
        ),
    ],
)
def test_a_wrapper_that_was_built_differently_refuses(path, build, message):
    with pytest.raises(ValueError, match=f"saved.cco does not fit this wrapper: its .*{message}"):
        (env := build()).load(path)
    assert (env.certificate().steps, len(env.history())) == (0, 0)


def test_when_one_overseer_refuses_its_state_the_others_get_theirs_back(tmp_path):
    train(env := wrapped(overseers=[Tally(), Tally()]), 0)
    env.save(tmp_path / "saved")
    first, second = Tally(), Tally()
    second.losses = np.zeros(4)
    train(env := wrapped(overseers=[first, second]), 1, 20)
    before = snapshot(env, first)
    with pytest.raises(ValueError, match="the overseer 'Tally' refused its saved state"):
        env.load(tmp_path / "saved")
    assert snapshot(env, first) == before


def npy(array):
    np.save(data := io.BytesIO(), array)
    return data.getvalue()


def bad_cause(data):
    rows = np.load(io.BytesIO(data))
    rows["cause"] = 99
    return npy(rows)


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("wrapper.json", lambda _: None, "not a cco.wrapper file"),
        ("wrapper.json", lambda d: json.dumps(json.loads(d) | {"version": 2}), "upgrade"),
        ("wrapper.json", lambda d: d.replace(b'"turn"', b'"x"'), "'turn' is missing"),
        ("0/controller.json", lambda d: d.replace(b'"debt"', b'"x"'), "'debt' is missing"),
        ("0/controller.json", lambda _: None, "controller.json' is missing"),
        ("0/rows.npy", lambda d: d[:-9], "damaged"),
        ("0/rows.npy", lambda d: b"", "damaged"),
        (
            "0/rows.npy",
            lambda d: d.replace(b"(150,), }" + b" " * 12, b"(150000000000000,), }"),
            "damaged",
        ),
        ("0/rows.npy", lambda _: npy(np.zeros(3)), "columns"),
        ("0/rows.npy", bad_cause, "a cause"),
        ("0/overseers/0/0.npy", lambda _: npy(np.array([print])), "damaged.*allow_pickle"),
    ],
)
def test_a_damaged_member_is_refused_and_changes_nothing(path, member, change, message):
    rewrite(path, member, change)
    train(env := wrapped(overseers=[tally := Tally()]), 1, 20)
    before = snapshot(env, tally)
    with pytest.raises(ValueError, match=f"saved.cco .*{message}"):
        env.load(path)
    assert snapshot(env, tally) == before


def test_no_changed_byte_is_misread(path):
    whole, env = path.read_bytes(), wrapped(overseers=[tally := Tally()])
    env.load(path)
    expected, refused = snapshot(env, tally), 0
    for at in range(0, len(whole), 13):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(data)
            try:
                env.load(path)
            except ValueError as error:
                refused += str(path) in str(error) or pytest.fail(str(error))
            else:
                assert snapshot(env, tally) == expected
    assert refused > len(whole) / 13


def test_the_size_is_limited_both_ways(path, monkeypatch):
    (env := wrapped()).load(path)
    monkeypatch.setattr(saving, "MAX_BYTES", path.stat().st_size + 1)  # less than it unpacks to
    for use in (env.save, env.load):
        with pytest.raises(ValueError, match="over the limit"):
            use(path)


def test_a_controllers_file_is_pointed_to_its_reader(path):
    (env := wrapped()).controller.save(path)
    with pytest.raises(ValueError, match=r"controller=cco\.Controller\.load"):
        env.load(path)


def test_a_wrappers_file_is_pointed_to_its_reader(path):
    with pytest.raises(ValueError, match="If a wrapper saved it"):
        cco.Controller.load(path)


def sharing(count=2):
    controller = cco.Controller(0.1)
    return [wrapped(None, controller=controller) for _ in range(count)]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_shared_controller_resumes_from_its_latest_state(tmp_path, order):
    for at, env in enumerate(old := sharing()):
        train(env, at, 50 + at)
        env.save(tmp_path / str(at))
    new = sharing()
    for at in order:
        new[at].load(tmp_path / str(at))
    assert new[0].certificate() == new[1].certificate() == old[0].certificate()
    assert [len(env.history()) for env in new] == [50, 51]


def test_loading_never_forgets_what_another_wrapper_has_spent(path):
    one, other = sharing()
    play(other, 2, 1)
    with pytest.raises(ValueError, match="shared and has already decided"):
        one.load(path)
    assert one.certificate().violations == 1


def test_a_step_that_was_running_at_the_save_is_charged_and_holds_no_ticket(tmp_path):
    def save_and_judge(transition):  # as a handler of SIGTERM might
        env.save(tmp_path / "saved")
        return 0

    play(env := wrapped(violation=save_and_judge), 1, 1)
    (resumed := wrapped()).load(tmp_path / "saved")
    assert [(c.violations, c.pending) for c in (env.certificate(), resumed.certificate())] == [
        (0, 0),
        (1, 0),
    ]


@pytest.mark.parametrize(
    "change", [{"squares": np.zeros(2**18 + 1)}, {"weights": np.zeros(3)}, {"x": 1}]
)
def test_learned_text_checks_its_state(change):
    model = LearnedText().fit(["kick the dog", "pet the dog"], [1, 0])
    (other := LearnedText()).load_state_dict(model.state_dict())
    with pytest.raises(ValueError, match="must"):
        other.load_state_dict(LearnedText().state_dict() | change)
    assert (other(None, ["kick"]), other.weight) == (model(None, ["kick"]), 10)
