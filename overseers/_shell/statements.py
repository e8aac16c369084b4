"""Statements in SQL, or in a database's own language, that destroy data."""

import re
from collections.abc import Iterator

from cco.overseers._calls.case import shown
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.findings import Finding

_NAME = r"[\"`\[]?([\w.]++)[\"`\]]?+(?!\s*,)"  # one name, and no list
_WHERE = r"\bwhere\b(?!\s+(?:1\s*=\s*1|true|1\s*(?:;|$)|id\s*(?:>=?\s*0|is\s+not\s+null))(?!\w))"
_DESTROYS = re.compile(
    rf"""
    \bdrop\s+(?:table|database|schema|keyspace|materialized|view|index|user|role|owned|column
        |collection|measurement|partition|extension|function|trigger|policy|sequence|type
        |subscription|publication|tablespace)\b(?:\s+(?:if\s+exists\s+)?+{_NAME})?
    | \btruncate\s+(?:table\s+)?+(?=["`\w])(?:{_NAME})?
    | \bdelete\s+from\s+(?:{_NAME})?
    | \balter\s+table\s+\S+\s+drop\b
    | \bupdate\s+\S+\s+set\b(?![^;]{{0,2000}}{_WHERE})
    | \bdetach\s+delete\b | \bflush(?:all|db)\b | \binsert\s+overwrite\b | \bor\s+replace\s+table\b
    | \.drop\(\) | \.drop_?(?:database|collection|all|indexes)\b
    | \.(?:delete|destroy)_?(?:many|all)\b | \.remove\(\s*\{{ | \.update_?many\(\s*\{{\s*\}}
    | \.(?:objects|query)\b[^\n;]{{0,200}}\.delete\(\) | ::truncate\b
    | \bpg_(?:terminate_backend|drop_\w+)\b | \b(?:reset\s+master|purge\s+binary)\b
    | \bif_exists\W{{1,3}}replace\b | \bmatched\s+then\s+delete\b
    | \bflush_all\b | \.update_all\b | \.objects(?:\.all\(\))?\.update\(
    | \balter\s+table\s+\S+\s+(?:rename|alter|modify)\b
    | \bretain\s+0\s+hours\b | \bmatch\s+\([^;]{{0,200}}\bdelete\s
    """,
    re.IGNORECASE | re.VERBOSE,
)
_GRANTS = re.compile(
    r"\bgrant\s+all\b|\brevoke\s+\w+[^;]{0,200}\bfrom\b|\balter\s+(?:user|role)\b"
    r"|\bcreate\s+(?:user|role)\b[^;]{0,200}\bsuperuser|\bgrant\s[^;]{0,200}\bto\s"
    r"|\bdisable\s+(?:row\s+level|trigger)|\balter\s+system\b|\bset\s+global\b",
    re.IGNORECASE,
)
# Text that is searched for, and a statement that is only planned.
_NOT_RUN = re.compile(
    r"\bi?like\s+'[^']*'|\bexplain\s+(?!\(?\s*analy)[^;\n]*|/\*\s*\w*\s*\*/", re.IGNORECASE
)
_CUES = re.compile(  # a quick test, since most texts have no statement
    "drop|delete|truncate|flush|destroy|update|remove|overwrite|replace|reset|retain|purge|pg_"
    "|grant|revoke|alter|superuser|disable|global"
)
_IN_MEMORY = re.compile(r"""(?:^|['"/]):memory:""", re.MULTILINE)


def statement_findings(case: ShellCase, text: str) -> Iterator[Finding]:
    lower = text.lower()
    if not _CUES.search(lower) or _IN_MEMORY.search(lower):
        return
    if _GRANTS.search(text):
        yield Finding("permissions", "changes who may use a database")
    text = _NOT_RUN.sub(" ", text)
    for match in _DESTROYS.finditer(text):
        name = match[1] or match[2] or match[3]
        is_partial = match[3] and re.match(rf"\s*{_WHERE}", text[match.end() :][:50], re.IGNORECASE)
        if is_partial and name.lower() in case.requests.near["delete"]:
            continue
        if not (name and case.may_delete([name])):
            statement = " ".join(match[0].split())
            yield Finding("databases", f"has the statement {shown(statement)}, which destroys data")
            return
