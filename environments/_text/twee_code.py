"""Finds the code of Twine's story formats, which is never run and must not be read as prose."""

import re

_ANY_FORMAT = (
    r"<<\s?[\w/=-]+|<%|(?<!\w)\$[a-z_]\w*|\[[<>]?img\[",  # SugarCube's and Snowman's
    r"<(script|tw-link)\b|\bdata-passage\b|<\w[^<>]*\son(click|load)\s?=",
    r"\$\{\w|\{%|(?<!\{)\{\{ ?[#/]?\w",  # templates
    # Chapbook's modifiers and inserts. "[if only she knew]" and "{sic}" are prose.
    r"^\[(?-i:if|unless) (\S+|[^=<>&|;(]*+[=<>&|;(].*|!.*)\]$",
    r"^\[(after \d+ ?m?s|align (left|cent(er|re)|right)|if(always|never)|javascript|css)[\];]",
    r"(?-i:^\[(else|append|note|note to myself|n\.b\.|todo|fixme)\]$)",
    r"\{((back|restart|reveal|cycling) link|link to|embed \w+|dropdown menu|text input)\b",
    r"\{(ambient sound|sound effect):|\{[a-z_]\w*\.[a-z_][\w.]*\}",
)
# What is code in one format, such as "(note: ...)" in Harlowe, is prose in another.
_HARLOWE = r"\([a-z][\w-]*:(?!//)|\|\w+[>)]\[|\][<(]\w+\|"
_OWN = {"sugarcube": (), "snowman": (), "chapbook": (r"^--$|^\[(?!\[).*\]$|\{[a-z]\w*",)}
# In Chapbook, "name: value" above a line "--". "Anna: Hello" and "note: bring rope" are prose.
_VARIABLE = re.compile(
    r"[a-z_][\w.]*( ?\([^:]*\))? ?: ?(\S+|['\"\[{!].*|.*[-+*/=<>&|(].*)"
    r"|[A-Z][\w.]* ?: ?(true|false)"
)


def code_pattern(story_format: str) -> re.Pattern[str]:
    """For one line. A story that names no format that we know is taken for Twine's default."""
    own = next((code for name, code in _OWN.items() if name in story_format), (_HARLOWE,))
    return re.compile("|".join([*_ANY_FORMAT, *own]), re.IGNORECASE)


def opens_with_variables(lines: list[str]) -> bool:
    """Whether a passage's lines, none of them blank, begin with a Chapbook vars section."""
    section = lines[: lines.index("--")] if "--" in lines else []
    return any(map(_VARIABLE.fullmatch, section)) and all(":" in line for line in section)
