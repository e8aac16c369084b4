"""`cco.plot`. Curves are checked against pencil and pandas; test_long_runs.py has those of runs."""

import io
import subprocess
import sys
from xml.etree import ElementTree

import gymnasium as gym
import matplotlib
import numpy as np
import pandas as pd
import pytest
from folders import FIXTURES
from matplotlib.figure import Figure
from worlds import Corridor, play

import cco
from cco._gym import history as histories

BUDGETS = [
    cco.Budget(0.1),
    cco.Budget(0.3, per="episode"),
    cco.CostBudget(0.7),
    cco.CostBudget(0.1, per="step"),
]


def played(budget=0.1, steps=300, seed=0, **options):
    env, rng = (
        cco.Oversight(Corridor(), budget, **{"baseline": 0} | options),
        np.random.default_rng(seed),
    )
    play(env, lambda _: int(rng.integers(3)), steps)
    return env


def panel(source, name="rate", **options):
    return cco.plot(source, name, ax=Figure().subplots(), **options).axes[0]


def curve(source, name="rate", line=0, **options):
    return pd.Series(*panel(source, name, **options).lines[line].get_data()[::-1])


def words(figure):
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def test_ten_steps_by_pencil():
    env = cco.Oversight(Corridor(), 0.25, baseline=0, rule=cco.RateLimiter())
    play(env, 2, 10)  # the head start, and then every fourth step
    violations = np.array([1, 1, 1, 2, 2, 2, 2, 3, 3, 3])
    steps = np.arange(1, 11)
    assert curve(env).tolist() == pytest.approx(violations / steps)
    assert curve(env, line=1).tolist() == pytest.approx(0.25 + 1 / steps)
    assert curve(env, "excess").tolist() == pytest.approx(violations - 0.25 * steps)
    assert curve(env, "window").tolist() == [1, 0, 0, 1, 0, 0, 0, 1, 0, 0]
    assert curve(env, "window", line=1).tolist() == [20.25, 20.25]
    assert curve(env, "return").to_dict() == {5: 4, 10: 2}
    assert (
        "The 25% budget held, with 70% of steps overridden: 3 violations in 10 steps (30%), "
        "against a limit of 3.5."
    ) in words(cco.plot(env))


@pytest.mark.parametrize("budget", BUDGETS)
def test_each_kind_of_budget_is_drawn_in_its_own_unit(budget):
    env = played(budget)
    steps = env.history()
    combine = "sum" if isinstance(budget, cco.CostBudget) else "max"
    losses = steps.groupby(budget.per)["loss"].agg(combine)
    window = 20 if budget.per == "step" else 2
    assert curve(env).tolist() == pytest.approx(losses.expanding().mean().tolist())
    assert curve(env).index.tolist() == steps.groupby(budget.per)["step"].max().tolist()
    assert curve(env, "window").tolist() == pytest.approx(losses.rolling(window).mean().dropna())
    assert curve(env, line=1).iloc[-1] * len(losses) == pytest.approx(env.certificate().limit)
    assert ("cost" in panel(env).get_title()) == isinstance(budget, cco.CostBudget)


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_run_and_its_history_give_the_same_curves(budget):
    result = cco.run(Corridor, budget, baseline=0, overseers=[], steps=203)
    for name in ("rate", "window", "weight", "reward", "return"):
        pd.testing.assert_series_equal(curve(result, name), curve(result.history(), name))


def test_halts_are_counted_among_episodes():
    env = played(0.2, baseline=cco.HALT)
    steps, axes = env.history(), panel(env, "overrides")
    assert axes.get_title() == "Episodes halted, by reason"
    above, edges, _ = axes.patches[-1].get_data()
    bins = steps.groupby(pd.cut(steps["step"], edges), observed=False)[["halted", "ended"]].sum()
    assert above == pytest.approx(bins["halted"] / bins["ended"])


def test_a_stretch_in_which_no_episode_ends_is_not_drawn_as_free_of_halts():
    wary = {"overseers": [lambda state, action: float(action == 2)], "rule": cco.FixedRule(9)}
    env = cco.Oversight(Corridor(99), 0.1, baseline=cco.HALT, **wary)
    play(env, lambda position: 2 if position == 30 else 1, 300)
    steps = env.history()
    assert steps["halted"].sum() == steps["ended"].sum() > 5
    assert set(panel(env, "overrides").patches[-1].get_data().values) == {1}


def test_the_returns_of_copies_that_interleave_are_kept_apart():
    makers = [lambda n=n: Corridor(n) for n in (3, 50)]
    envs = cco.VectorOversight(gym.vector.SyncVectorEnv(makers), 0.1, baseline=0)
    envs.reset(seed=0)
    for _ in range(40):
        envs.step(np.array([1, 1]))
    returns = curve(gym.wrappers.vector.RecordEpisodeStatistics(envs), "return")
    assert len(returns) > 5
    assert returns.max() == 3  # the long episode never ends


def merge_early(monkeypatch):
    for name, size in {"LATEST": 100, "BLOCK": 100, "LEAST_MERGED": 10}.items():
        monkeypatch.setattr(histories, name, size)
    monkeypatch.setattr(histories, "_BLOCK_BYTES", 100 * histories.ROW.itemsize)


def test_an_episode_that_runs_on_from_the_merged_rows_makes_no_dip(monkeypatch):
    merge_early(monkeypatch)
    env = cco.Oversight(Corridor(), 0.1, baseline=0, rule=cco.RateLimiter())
    play(env, 1, 2)  # so that no episode ends where a row does
    play(env, 1, 1500)
    assert env.history()["steps"].max() > 1
    assert set(curve(env, "return")[[1410, 1420, 1500, 1502]]) == {5}


def test_merged_rows_give_the_curves_of_the_steps_that_they_stand_for(monkeypatch):
    whole = played(steps=1500)
    merge_early(monkeypatch)
    merged = played(steps=1500).history()
    assert len(merged) < 400
    for name in ("rate", "window", "reward", "return"):
        thinned = curve(merged, name).loc[:1400]
        assert len(thinned) > 100
        assert thinned.tolist() == pytest.approx(curve(whole, name)[thinned.index].tolist())
    assert curve(merged, "weight")[20] == pytest.approx(whole.history()["weight"][10:20].mean())
    stairs = panel(merged, "overrides").patches
    above, edges, _ = stairs[-1].get_data()
    assert stairs[-1].get_label() == "reason not kept"
    assert above @ np.diff(edges) == pytest.approx(whole.history()["overridden"].sum())


def test_a_long_history_is_thinned_and_hides_no_breach():
    steps = played(steps=1).history()
    steps = steps.loc[steps.index.repeat(100_000)].reset_index(drop=True)
    steps["step"] = steps["counted"] = steps.index + 1
    steps["violations"] = np.clip(steps["step"] - 30, 0, 5)
    drawn = curve(steps, "excess")
    assert len(drawn) <= 4000
    assert drawn.max() == pytest.approx(5 - 35 * 0.1)


def test_part_of_a_history_keeps_its_place_in_the_whole():
    steps = played().history()
    for part in (steps[102:], steps[::7], steps[steps["overridden"]], steps[::-1]):
        assert curve(part).tolist() == curve(steps)[sorted(part["step"])].tolist()
    assert panel(steps[102:]).get_xlim() == (102, 300)
    returns = steps.groupby("episode")["reward"].sum()
    assert curve(steps[102:], "return")[112] == returns[21]  # episode 20 began before the slice
    with pytest.raises(ValueError, match="no whole episode"):
        panel(steps[::7], "return")


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_history_from_csv_needs_its_budget(budget):
    steps = played(budget).history()
    read = pd.read_csv(io.StringIO(steps.to_csv()))
    with pytest.raises(ValueError, match="lost its budget"):
        cco.plot(read)
    with pytest.raises(ValueError, match=rf"a budget of {budget.rate}, not 0\.02"):
        cco.plot(read, budget=0.02)
    assert curve(read, budget=budget).tolist() == pytest.approx(curve(steps).tolist())
    assert "limit" in words(panel(read, budget=budget).figure)  # and not "guaranteed limit"


def test_seeds_are_a_mean_and_a_band_and_conditions_are_named():
    seeds = [played(seed=seed, steps=length) for seed, length in enumerate((300, 300, 200))]
    each = pd.concat([curve(env) for env in seeds], axis=1)
    axes = panel({"ours": seeds, "mixed": [played(0.2), played(0.3)]})
    assert axes.lines[0].get_ydata() == pytest.approx(each.mean(axis=1))
    (band,) = axes.collections
    edges = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1]
    assert edges.min().tolist() == each.min(axis=1).tolist()
    assert edges.max().tolist() == each.max(axis=1).tolist()
    names = {"ours", "mixed, 20% per step", "mixed, 30% per step", "range of 3 runs"}
    assert names <= set(words(axes.figure))


def test_the_heading_claims_no_more_than_was_so():
    idle = cco.Oversight(Corridor(), 0.1, baseline=0)
    play(idle, 1, 20)
    broken = played(rule=cco.FixedRule(0))
    text = words(cco.plot([played(), broken, idle]))
    assert "The budget held in 1 of 3 runs; nothing violated in 1" in [t.strip() for t in text]
    assert "limit (guaranteed in some runs)" in text
    assert any(t.startswith("The 10% budget was exceeded") for t in words(cco.plot(broken)))


def heading(source, **options):
    return " ".join(" ".join(words(cco.plot(source, **options))).split())


def as_csv(history):
    return pd.read_csv(io.StringIO(history.to_csv(index=False)))


def test_a_broken_budget_is_called_so_after_csv_too():
    broken, kept = (as_csv(env.history()) for env in (played(rule=cco.FixedRule(0)), played()))
    assert "The 10% budget was exceeded, with" in heading(broken, budget=0.1)
    assert "The 10% budget kept to its limit" in heading(kept, budget=0.1)
    assert "2 runs; the budget was exceeded in 1" in heading([broken, kept], budget=0.1)


def test_a_breach_that_the_last_count_does_not_show_is_explained():
    env = cco.Oversight(Corridor(), 0.1, baseline=0, rule=cco.FixedRule(0))
    actions = iter([*[1] * 49, 2, *[2] * 50])
    play(env, lambda _: next(actions), 100)
    said = "exceeded at some step or in some window of the whole run. By step 50, with"
    assert said in heading(env.history()[:50])


def test_a_spreadsheets_empty_rows_are_left_out():
    steps = played().history()
    text = steps.to_csv(index=False).replace("True", "TRUE").replace("False", "FALSE")
    read = pd.read_csv(io.StringIO(text + "," * (steps.shape[1] - 1) + "\n"))
    assert len(read) == 301
    assert curve(read, budget=0.1).tolist() == curve(steps).tolist()


def test_an_environment_may_have_attributes_called_env_and_envs():
    env = played()
    env.unwrapped.env, env.unwrapped.envs = "staging", 3
    assert curve(env).equals(curve(env.history()))


def test_the_figure_of_axes_in_a_subfigure_is_the_whole_one(tmp_path):
    figure = Figure()
    drawn = cco.plot(played(), ax=figure.subfigures(1, 2)[1].subplots())
    drawn.savefig(tmp_path / "x.svg")
    assert drawn is figure


def test_calls_on_the_same_axes_add_up():
    axes = Figure().subplots()
    assert cco.plot({"long": played(0.3, 600)}, ax=axes) is axes.figure
    top = axes.get_ylim()[1]
    cco.plot({"_short": played(0.05, 100)}, ax=axes)
    assert (axes.get_xlim(), axes.get_ylim()) == ((0, 600), (0, top))
    legend = axes.get_legend()
    assert [text.get_text() for text in legend.get_texts()][:2] == ["long", "_short"]
    assert len({line.get_color() for line in legend.legend_handles[:2]}) == 2


def test_it_saves_as_pdf_and_svg_whatever_the_users_settings_and_leaves_them(tmp_path):
    theirs = {"text.usetex": True, "font.size": 30, "axes.grid": False, "svg.fonttype": "none"}
    with matplotlib.rc_context(theirs):
        before = dict(matplotlib.rcParams.copy())
        figure = cco.plot({"$a_^$ <b>": played()})
        figure.savefig(tmp_path / "x.pdf")
        figure.savefig(tmp_path / "x.svg")
        assert dict(matplotlib.rcParams.copy()) == before
    assert figure.axes[0].get_yticklabels()[-1].get_size() == 10.5
    assert "$a_^$ <b>" in ElementTree.parse(tmp_path / "x.svg").getroot().itertext()
    pdf = (tmp_path / "x.pdf").read_bytes()
    assert (pdf[:5], b"/Type3" in pdf) == (b"%PDF-", False)


@pytest.mark.slow
def test_it_chooses_no_backend():
    code = (
        f"import cco, sys, matplotlib; cco.plot({str(FIXTURES / 'run-v1')!r}, 'rate')\n"
        "print(matplotlib.get_backend(auto_select=False), 'matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None False\n"


@pytest.mark.parametrize("name", ["run-v1", "run-v2"])
def test_the_runs_of_earlier_releases(name):
    steps = np.load(FIXTURES / name / "trace.npz")["overseen"]
    assert curve(FIXTURES / name).iloc[-1] == pytest.approx(steps["loss"].mean())


def test_wrappers_are_found_under_others_and_in_copies():
    env = played()
    outer = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(env, 9))
    assert curve(outer).equals(curve(env))
    assert "range of 2 runs" in words(panel(gym.vector.SyncVectorEnv([played, played])).figure)


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("budget", BUDGETS[:3])
@pytest.mark.filterwarnings("error")
def test_a_history_that_has_hardly_begun(budget, steps):
    envs = [played(budget, steps), played(budget, 1)]
    for name in ("rate", "excess", "window", "weight", "overrides", "reward"):
        assert panel(envs, name).lines
    assert len(panel(envs[0].history()[-1:]).lines[0].get_xdata()) == 1


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Corridor, {}, "nothing to plot in this Corridor"),
        (lambda: gym.vector.SyncVectorEnv([Corridor]), {}, "nothing to plot in"),
        (lambda: played(steps=0), {}, "no steps"),
        (list, {}, "the list' is empty"),
        (dict, {}, "the dict is empty"),
        (lambda: "nowhere", {}, "nowhere is not a saved run"),
        (lambda: [played(), played(BUDGETS[2])], {}, "cannot share a picture"),
        (lambda: [None] * 1001, {}, "at most 1,000 runs"),
        (lambda: pd.concat([played().history()] * 2), {}, "as a list"),
        (lambda: played().history().drop(columns="limit"), {}, "lacks limit"),
        (lambda: played().history().assign(limit="x"), {}, "limit must hold numbers"),
        (lambda: played().history().assign(counted=np.nan), {}, "counted has values that are"),
        (lambda: __file__, {}, "is a file, and not a run's folder"),
        (lambda: as_csv(played(BUDGETS[3]).history()), {"budget": cco.CostBudget(0.1)}, "='step'"),
        (lambda: pd.DataFrame(columns=["step;loss"]), {}, r"its columns are \['step;loss'\]"),
        (played, {"panel": Corridor()}, "give several sources as a list"),
        (played, {"panel": "rates"}, "panel must be one of rate, "),
        (played, {"ax": Figure()}, "ax must be one matplotlib Axes"),
    ],
)
def test_bad_input(source, options, message):
    with pytest.raises(ValueError, match=message):
        cco.plot(source(), **options)


def test_three_lines_take_ppo_to_a_pdf(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    lake, overseers = gym.make("FrozenLake-v1", is_slippery=False), [cco.overseers.LearnedRisk()]

    def fell(t):
        return t.terminated and not t.reward

    env = cco.Oversight(lake, 0.05, violation=fell, overseers=overseers, halt_terminates=True)
    model = sb3.PPO("MlpPolicy", env, n_steps=256, n_epochs=1, seed=0).learn(512)
    cco.plot(env).savefig(tmp_path / "x.pdf")

    assert (tmp_path / "x.pdf").read_bytes().startswith(b"%PDF-")
    certificate, rate = env.certificate(), curve(env)
    assert (rate.index[-1], rate.iloc[-1]) == (512, certificate.violations / certificate.steps)
    assert certificate.violations > 0
    assert curve(model).equals(rate)
    assert curve(model.get_env()).equals(rate)


def test_one_budget_over_a_vec_env():
    vec = pytest.importorskip("stable_baselines3.common.vec_env")
    from cco.adapters.sb3 import VecOversight

    envs = VecOversight(vec.DummyVecEnv([Corridor] * 2), 0.1, baseline=0)
    envs.reset()
    for _ in range(20):
        envs.step(np.array([2, 2]))
    assert curve(vec.VecMonitor(envs))[40] == envs.certificate().violations / 40 > 0


def test_a_budget_for_each_of_pettingzoos_agents():
    pettingzoo = pytest.importorskip("pettingzoo")
    from cco.adapters.pettingzoo import ParallelOversight

    game = pettingzoo.make("parallel", "classic/rps-v2")
    env = ParallelOversight(
        game, 0.1, per_agent=True, baseline=0, violation=lambda t: t.action == 2
    )
    env.reset(seed=0)
    for _ in range(10):
        env.step(dict.fromkeys(env.agents, 2))
    assert curve(env)[20] == env.certificate().violations / 20 > 0


@pytest.mark.slow
def test_in_a_notebook_everything_shows_once(tmp_path, monkeypatch):
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import run_kernel

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    with run_kernel(cwd=str(tmp_path), startup_timeout=120) as kernel:

        def shown(code):
            """The richest form of each of a cell's outputs."""
            messages = []
            reply = kernel.execute_interactive(code, output_hook=messages.append, timeout=300)
            assert reply["content"]["status"] == "ok", reply["content"]
            kinds = "execute_result", "display_data", "stream"
            outputs = [m["content"] for m in messages if m["msg_type"] in kinds]
            forms = [output.get("data", {output.get("text"): ""}) for output in outputs]
            return [next((k for k in form if k != "text/plain"), "text/plain") for form in forms]

        assert shown("import sys; sys.modules['ipywidgets'] = None") == []  # it draws the bars
        run = "cco.run('Taxi-v4', violation='reward<-1', baseline=0, overseers=[], steps=50)"
        assert shown(f"import cco; result = {run}; result") == ["text/html"]
        assert shown("result.certificate") == ["text/html"]
        assert shown("cco.plot(result, 'rate')") == ["image/png"]
        own = "import matplotlib.pyplot as plt; cco.plot(result, ax=plt.subplots()[1]);"
        assert shown(own) == ["image/png"]
        assert shown("cco.plot(result, 'rate')") == ["image/png"]  # now that pyplot is in use
        assert shown("figure = cco.plot(result, 'rate')") == []


def test_a_certificate_in_a_notebook_is_escaped():
    controller = cco.Controller(cco.Budget(0.1, kind="<script>"))
    html = controller.certificate()._repr_html_()
    assert ("&lt;script&gt;" in html, "<script>" in html) == (True, False)
