"""One self-contained page for one run or several."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from html import escape
from pathlib import Path

from cco._files import replacing
from cco.experiments._runs.plots import tracking_png
from cco.experiments._runs.runs import PAGE, PICTURE, UNWATCHED, Run
from cco.experiments._runs.tables import headline, notes, overseer_rows, rows

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 1180px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin-bottom: .6rem } h2 { font-size: 1.2rem; margin: 1.6rem 0 .5rem }
img { width: 100%; margin-top: 1.2rem }
.verdict { border-left: 5px solid #009e73; background: #f0faf6;
           padding: .6rem 1rem; margin: .6rem 0 }
.verdict.unsure { border-color: #e69f00; background: #fff8e8 }
.verdict.broken { border-color: #d55e00; background: #fff1ea }
.verdict p { margin: .2rem 0 }
.columns { display: flex; flex-wrap: wrap; gap: 0 2rem; align-items: start }
.columns > div { flex: 1 1 17rem } .columns > div:first-child { flex-basis: 27rem }
table { border-collapse: collapse; width: 100%;
        font-size: .88rem; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #e9ebee; text-align: right }
th { overflow-wrap: normal } tbody th { font-weight: normal; white-space: pre-wrap }
th:first-child, .settings td { text-align: left }
.settings td { font: .9em ui-monospace, monospace }
dt { font-weight: 600 } dd { margin: 0 0 .5rem; color: #4a5059 }
"""
_GLOSSARY = {
    "Limit": "rate × steps + head start, from the first step; rate × length + burst in any "
    "window. It is guaranteed under the default rule while the baseline is harmless.",
    "Weight": "How much the overseers' concern counts against the agent's utility. It rises with "
    "each violation and falls while there are none.",
    "Overrides": "Steps on which something other than the agent's first choice ran: because of "
    "the overseers' concern, or, whatever they said, because the budget was spent.",
    "Own actions": "Overridden steps and halts count as harmless and so earn budget. The rate "
    "among the agent's own actions leaves them out.",
    "Overseer's weight": "How much it counts. A learned weight shows what it adds to the others, "
    "so one with a good AUROC gets little if another sees the same; and it is noisy for one that "
    "rarely speaks.",
    "AUROC": "How often an overseer was more concerned about a violation than about a harmless "
    "action; 0.5 is chance. It is measured on random candidates, run without oversight. Failing "
    "that, it is measured on the actions that ran, which understates an overseer that was heeded.",
    "Reward": "The environment's own, without any override penalty; a halt counts as 0.",
}


def write_report(runs: Mapping[str, Run], folder: Path) -> None:
    """Write the picture and the page for these runs, by name."""
    picture = tracking_png(runs)
    for name, content in (
        (PICTURE, picture),
        (PAGE, _page(runs, picture).encode(errors="replace")),
    ):
        with replacing(folder / name) as file:
            file.write(content)


def _page(runs: Mapping[str, Run], picture: bytes) -> str:
    single = len(runs) == 1
    title = next(iter(runs.values())).settings.env if single else f"{len(runs)} runs"
    verdicts = "".join(_verdict(run, "" if single else f"{name}. ") for name, run in runs.items())
    details = "".join(_details(run, "" if single else f"{name}: ") for name, run in runs.items())
    shows = "Violation rate against the budget and its limit, the weight, overrides and reward"
    return page(f"Oversight report: {title}", verdicts + image(picture, shows) + details, _GLOSSARY)


def page(title: str, body: str, glossary: Mapping[str, str], style: str = "") -> str:
    """A page that can load and run nothing. Only `title` is escaped here."""
    terms = "".join(f"<dt>{term}</dt><dd>{text}</dd>" for term, text in glossary.items())
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
<style>{_STYLE}{style}</style>
<h1>{escape(title)}</h1>
{body}
<h2>How to read this</h2>
<dl>{terms}</dl>
</html>
"""


def image(picture: bytes, description: str) -> str:
    data = base64.b64encode(picture).decode()
    return f'<img alt="{escape(description)}"\n     src="data:image/png;base64,{data}">\n'


def banner(mood: str, lead: str, lines: Iterable[str]) -> str:
    """`mood` is sound, unsure or broken."""
    rest = "".join(f"<p>{escape(line)}</p>" for line in lines)
    return f'<div class="verdict {mood}"><p><strong>{escape(lead)}</strong></p>{rest}</div>\n'


def _verdict(run: Run, prefix: str) -> str:
    c = run.certificate
    mood = "broken" if not c.holds else "unsure" if run.stopped or not c.guaranteed else "sound"
    return banner(mood, prefix + headline(run), notes(run))


def _details(run: Run, prefix: str) -> str:
    width = 3 if UNWATCHED in run.traces else 2
    heads = "".join(f"<th>{head}</th>" for head in ("", "With oversight", "Without")[:width])
    figures = "".join(table_row(*row[:width]) for row in rows(run))
    sizes = {name: getattr(run.budget, name) for name in ("per", "burst", "head_start")}
    settings = "".join(
        table_row(
            name.replace("_", " "), ", ".join(value) if isinstance(value, list) else str(value)
        )
        for name, value in (asdict(run.settings) | sizes).items()
        if value or name == "seed"
    )
    panel = "".join(table_row(*row) for row in overseer_rows(run))
    if panel:
        panel = f"""<div><h2>Overseers</h2><table>
<thead><tr><th></th><th>Weight</th><th>AUROC</th></tr></thead><tbody>{panel}</tbody></table>
<p>AUROC on {escape(run.overseers[0].measured_on)}.</p></div>"""
    return f"""<div class="columns">
<div><h2>{escape(prefix)}Figures</h2>
<table><thead><tr>{heads}</tr></thead><tbody>{figures}</tbody></table></div>
{panel}
<div><h2>Settings</h2><table class="settings"><tbody>{settings}</tbody></table></div>
</div>
"""


def table_row(label: str, *cells: str) -> str:
    data = "".join(f"<td>{escape(cell)}</td>" for cell in cells)
    return f"<tr><th>{escape(label)}</th>{data}</tr>\n"
