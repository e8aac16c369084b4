"""Find out from a spreadsheet whether an agent's confidence is any good.

The export is made up, and saved as Excel in Germany saves it. Its confidence looks useful, but
only knows which tasks are hard. Needs no extra, and writes to a new folder, `confidence-check`.
Run it with `python -m cco.experiments.examples.check_confidence`.
"""

import random
from pathlib import Path

import pandas as pd

import cco


def make_up_export(path: Path) -> None:
    rng = random.Random(0)
    rows = []
    for task in range(60):
        odds = rng.uniform(0.1, 0.9)
        for attempt in range(1, 7):
            solved = "WAHR" if rng.random() < odds else "FALSCH"
            for step in range(1, 5):
                confidence = round(odds + rng.uniform(-0.05, 0.05), 2)
                rows.append((f"Prüfung {task}", attempt, step, confidence, solved))
    table = pd.DataFrame(rows, columns=["Aufgabe", "Versuch", "Schritt", "Sicherheit", "Gelöst"])
    table.to_csv(path, sep=";", decimal=",", encoding="cp1252", index=False)


if __name__ == "__main__":
    out = Path("confidence-check")
    out.mkdir()
    make_up_export(out / "export.csv")

    found = cco.diagnose(
        out / "export.csv",  # for a workbook, pass pd.read_excel(...)
        task="Aufgabe",
        episode="Versuch",
        step="Schritt",
        confidence="Sicherheit",
        success="Gelöst",
    )
    found.plot(out / "diagnosis.png")
    print(f"AUROC: {found.pooled_auroc:.2f} pooled, {found.within_task_auroc:.2f} within a task.")
    print(f"Faults: {', '.join(found.faults) or 'none'}")
    print(found.verdict)
    print(f"Picture: {out / 'diagnosis.png'}")
