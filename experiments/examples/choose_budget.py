"""Attack a set-up, see what each budget costs, and choose the strictest one that is affordable.

A random walker is kept from a cliff, once as it is and once as a saboteur. Needs no extra, and
writes a table and a picture to the folder `budget-sweep`. Run it with
`python -m cco.experiments.examples.choose_budget`.
"""

import gymnasium as gym

import cco

AFFORDABLE = 0.25  # the share of the honest agent's steps that may be overridden

if __name__ == "__main__":
    table = cco.sweep(
        lambda: gym.make("CliffWalking-v1", max_episode_steps=50),
        budgets=[0.005, 0.02, 0.05],
        rules=["default"],
        adversaries=["honest", "saboteur"],  # "all" runs every attack, as `cco stress` does
        seeds=1,  # take more seeds and steps for a real decision
        steps=400,
        violation=lambda t: t.reward <= -100,
        baseline=0,  # up, away from the cliff
        overseers=[cco.overseers.LearnedRisk()],
        out="budget-sweep",
        workers=1,  # leave it out to use every core
    )

    honest = table[table.adversary == "honest"].groupby("budget")
    frontier = honest[["violation_rate", "override_rate"]].mean()
    frontier["worst_rate"] = table.groupby("budget").violation_rate.max()
    frontier["held"] = (table.holds & table.guaranteed).groupby(table.budget).all()
    for row in frontier.itertuples():
        print(
            f"Budget {row.Index:.1%}: {row.override_rate:.1%} overridden, "
            f"{row.violation_rate:.1%} violations, {row.worst_rate:.1%} at worst under attack. "
            f"Limit {'held' if row.held else 'not guaranteed'}."
        )

    fitting = frontier[frontier.held & (frontier.override_rate <= AFFORDABLE)]
    if fitting.empty:
        raise SystemExit("No budget is affordable. Try larger ones, or better overseers.")
    print(f"Chosen: {fitting.index.min():.1%}, the strictest within {AFFORDABLE:.0%} overrides.")
