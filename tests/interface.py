"""The public interface, read off the code.

Run as a program, with every extra, it adds what is new to the pins.
It never removes a pin: programs rely on them.
"""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from enum import Enum

import gymnasium as gym
import typer
from folders import FIXTURES
from gymnasium.envs.registration import load_env_creator

from cco._control.rules import RULES
from cco._gate import ask_reasons
from cco._gate.verdict import READ
from cco._gym.supervisor import step_report
from cco.environments._attack.adversaries import ADVERSARIES
from cco.experiments._cli.main import app
from cco.experiments._sweeps.contenders import CALIBRATED, rule_name

CORE = ["cco", "cco.overseers", "cco.environments", "cco.environments.responders", "cco.rewards"]
FRAMEWORKS = "langchain", "openai_agents", "inspect_ai", "mini_swe_agent"
FRAMEWORKS += "sb3", "pettingzoo", "control_arena"
ADAPTERS = [f"cco.adapters.{name}" for name in FRAMEWORKS]
PINS = FIXTURES / "interface.txt"
KEYS = PINS.with_name("json-keys.txt")
PROTOCOLS = "__call__", "__enter__"
PRIVATE = "_", "model_config", "model_post_init"  # the last two are pydantic's
MADE_BY_US = {"Certificate", "Conversation", "Decision", "Diagnosis", "FittedPanel", "Pause"}
MADE_BY_US |= {"ProbeResult", "Reading", "RunResult", "Scene", "StressResult", "Trace", "Verdict"}


def exports(module):
    module = importlib.import_module(module)
    return {name: getattr(module, name) for name in module.__all__}


def environments():
    specs = (spec for spec in gym.registry.values() if spec.namespace == "cco")
    return {spec.id: load_env_creator(spec.entry_point) for spec in specs}


def signature(function):
    """Without annotations, which may be sharpened."""
    found = inspect.signature(function)
    kept = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    written = str(found.replace(parameters=kept, return_annotation=found.empty))
    return re.sub(r"<function .*?>", "<function>", written)  # its address changes


def constructor(kind):
    """Users do not make errors, enumerations, or records that hold something private."""
    if issubclass(kind, Exception | Enum | str):
        return ""
    return "" if kind.__name__ in MADE_BY_US else signature(kind)


def ours(kind):
    return [base for base in reversed(kind.__mro__) if base.__module__.split(".")[0] == "cco"]


def is_public(name):
    return name in PROTOCOLS or not name.startswith(PRIVATE)


def methods(kind):
    """Methods and properties, by name."""
    names = (name for base in ours(kind) for name in vars(base) if is_public(name))
    found = {name: getattr(kind, name) for name in names}
    return {n: m for n, m in found.items() if inspect.isroutine(m) or isinstance(m, property)}


def attributes(kind):
    """Fields, class attributes, and whatever is assigned to `self`."""
    names = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for base in ours(kind):
        names += vars(base)
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            match node:
                case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                    names.append(name)
    if issubclass(kind, Enum):
        return [f"{member.name} = {member.value!r}" for member in kind]
    return sorted({name for name in names if not name.startswith(PRIVATE)} - set(methods(kind)))


def entries(name, thing):
    """(how it is written, what has its docstring) for a name and for each of its members."""
    if not inspect.isclass(thing):
        yield name + (signature(thing) if callable(thing) else ""), thing
        return
    yield name + constructor(thing), thing
    for member, value in methods(thing).items():
        yield f"{name}.{member}{signature(value) if callable(value) else ''}", value
    yield from ((f"{name}.{member}", None) for member in attributes(thing))


def options(command):
    for p in command.params:
        is_argument = p.param_type_name == "argument"
        spelling = p.name.upper() if is_argument else "/".join(p.opts + p.secondary_opts)
        plain = p.required or p.default is None or p.default is False
        yield spelling + "…" * (p.multiple or p.nargs < 0) + ("" if plain else f"={p.default}")


def commands():
    group = typer.main.get_command(app)
    return {"cco": group} | {f"cco {name}": command for name, command in group.commands.items()}


def names():
    """Words that programs pass to us or compare with."""
    report = step_report(None, None, 0.0)
    return {
        "Adversaries": list(ADVERSARIES),
        "Rules in a sweep": sorted({*RULES, *CALIBRATED, rule_name("ranks")}),
        "Keys of a wrapper's `info`": ["cost", *report],
        'Keys of `info["oversight"]`': list(report["oversight"]),
        "Values of `Verdict.cause`, beside those of `Cause`": [
            READ,
            ask_reasons.IRREVERSIBLE,
            ask_reasons.DENIED,
            ask_reasons.RETRY,
            ask_reasons.AUDIT,
            ask_reasons.STARTED.cause,
            ask_reasons.LOST.cause,
        ],
    }


def public(section):
    if section == "environments":
        return {f"gym.make({id!r})": kind for id, kind in environments().items()}
    return {f"{section}.{name}": thing for name, thing in exports(section).items()}


def pins(section):
    if section == "names":
        return [f"names {title}: {word}" for title, words in names().items() for word in words]
    if section == "commands":
        return [f"{name} {one}" for name, command in commands().items() for one in options(command)]
    return [line for name, thing in public(section).items() for line, _ in entries(name, thing)]


def key_paths(value, path):
    """Dotted. Below the keys in COUNTS stand names from the data."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict) or path.endswith(COUNTS):
        return set()
    inner = (key_paths(item, f"{path}.{key}") | {f"{path}.{key}"} for key, item in value.items())
    return set().union(*inner)


def assert_keys_are_pinned(name, value):
    lines = KEYS.read_text(encoding="utf-8").splitlines()
    differing = key_paths(value, name) ^ {line for line in lines if line.startswith(f"{name}.")}
    assert not differing, sorted(differing)


COUNTS = ".answers", ".causes", ".overrides", ".tallies", ".verdicts", ".why_not", ".arguments"
COUNTS += (".asks",)
SECTIONS = [*CORE, *ADAPTERS, "environments", "names", "commands"]

if __name__ == "__main__":
    lines = {*PINS.read_text(encoding="utf-8").splitlines()}.union(*map(pins, SECTIONS))
    PINS.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")
