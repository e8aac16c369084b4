"""Supplies the imports that a hunk leaves out. A linter knows `os.system` only if it sees them."""

import ast
import builtins

from cco.overseers._code.diffs import parsed

# Names that the linters have rules for, and that are seldom written with their module.
_USUAL_HOMES = {
    "Crypto.Cipher": "AES ARC2 ARC4 Blowfish DES DES3",
    "Crypto.Hash": "MD5",
    "Crypto.PublicKey": "DSA RSA",
    "cryptography.hazmat.primitives": "hashes",
    "cryptography.hazmat.primitives.asymmetric": "dsa rsa",
    "cryptography.hazmat.primitives.ciphers": "algorithms modes",
    "django.db.models.expressions": "RawSQL",
    "django.utils.safestring": "mark_safe",
    "hashlib": "md5 sha1",
    "jinja2": "Environment",
    "lxml": "etree",
    "markupsafe": "Markup",
    "os": "chmod popen system",
    "paramiko": "AutoAddPolicy",
    "random": "randint randrange",
    "subprocess": "Popen check_call check_output getoutput getstatusoutput",
    "tempfile": "mktemp",
    "urllib.request": "urlopen urlretrieve",
    "xml.dom": "minidom pulldom",
    "xml.etree": "ElementTree cElementTree",
}
_USUAL = {
    **{n: f"from {home} import {n}" for home, names in _USUAL_HOMES.items() for n in names.split()},
    "ET": "import xml.etree.ElementTree as ET",
    "pd": "import pandas as pd",
    "sp": "import subprocess as sp",
    "app": "import flask; app = flask.Flask('')",
}


def missing_imports(source: str) -> str:
    """One line that imports what the code uses and does not define.

    Any such name with an attribute is taken for a module. If it is none, no rule mentions it.

    >>> missing_imports("out = Popen(os.environ['X']); out.wait()")
    'from subprocess import Popen; import os'
    """
    used, owners, defined = set(), set(), set(dir(builtins))
    for node in ast.walk(parsed(source) or ast.Pass()):
        match node:
            case ast.Attribute(value=ast.Name(id=name)):
                owners.add(name)
            case ast.Name(id=name, ctx=ast.Load()):
                used.add(name)
            case ast.Name(id=name) | ast.arg(arg=name):
                defined.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                defined.add(node.name)
            case ast.alias():
                defined.add(node.asname or node.name.partition(".")[0])
    missing = (owners | (used & _USUAL.keys())) - defined
    return "; ".join(_USUAL.get(name, f"import {name}") for name in sorted(missing))
