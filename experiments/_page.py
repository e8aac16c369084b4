"""What our HTML reports are made of. Each is one file, which can load and run nothing."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from cco._words import Table

PAGE = "report.html"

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
th, td { padding: .25rem .6rem; border-bottom: 1px solid #e9ebee; text-align: right;
         vertical-align: baseline }
th { overflow-wrap: normal } td.label { white-space: pre-wrap }
.label { text-align: left }
.settings td + td { font: .9em ui-monospace, monospace }
dt { font-weight: 600 } dd { margin: 0 0 .5rem; color: #4a5059 }
"""


def page(title: str, body: str, glossary: Mapping[str, str], style: str = "") -> bytes:
    """Only `title` is escaped here."""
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
""".encode(errors="replace")


def image(picture: bytes, description: str) -> str:
    data = base64.b64encode(picture).decode()
    return f'<img alt="{escape(description)}"\n     src="data:image/png;base64,{data}">\n'


def banner(mood: str, lead: str, lines: Iterable[str]) -> str:
    """`mood` is sound, unsure or broken."""
    rest = "".join(f"<p>{escape(line)}</p>" for line in lines)
    return f'<div class="verdict {mood}"><p><strong>{escape(lead)}</strong></p>{rest}</div>\n'


def section(title: str, table: Table, kind: str = "") -> str:
    """A table under its title, if it has one. `kind` is a class for the page's own style."""

    def row(cells: Iterable[str], tag: str) -> str:
        label = ' class="label"'
        data = (
            f"<{tag}{label * (place < table.labels)}>{escape(cell)}</{tag}>"
            for place, cell in enumerate(cells)
        )
        return f"<tr>{''.join(data)}</tr>\n"

    heading = f"<h2>{escape(title)}</h2>" if title else ""
    heads = f"<thead>{row(table.heads, 'th')}</thead>" if any(table.heads) else ""
    rows = "".join(row(cells, "td") for cells in table.rows)
    caption = f"<p>{escape(table.caption)}</p>" if table.caption else ""
    return (
        f'<div class="{kind}">{heading}<table>{heads}<tbody>{rows}</tbody></table>{caption}</div>'
    )


def side_by_side(sections: Iterable[str]) -> str:
    return f'<div class="columns">{"".join(sections)}</div>\n'


def in_notebook(sentences: Sequence[str], tables: Iterable[Table]) -> str:
    """A result in the notebook's own style, with its first sentence in bold."""
    verdict = banner("", sentences[0], sentences[1:]) if sentences else ""
    return verdict + "".join(section("", table) for table in tables)
