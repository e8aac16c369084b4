"""The probe, fine-tuning and `Knowability`, on questions whose writer never saw this project.

The two files of questions beside this one are model-labelled test data. Tune nothing on them.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from cco import _terminal
from cco._files import read_json
from cco._gate.logs.conversation import Conversation
from cco._gate.logs.reading import read_log
from cco._records import read_records
from cco._words import Table
from cco.environments._unknowable.written import read_pairs
from cco.experiments._cli.main import main as cco_command
from cco.experiments._probe import report
from cco.experiments._probe.figures import Share
from cco.experiments._probe.probe import probe
from cco.experiments._studies.measuring import run
from cco.overseers._language.chat import LocalChat
from cco.overseers._language.knowability import Knowability
from cco.overseers._language.outcome import MANIFEST

PAIRS = Path(__file__).with_name("unknowable_pairs.jsonl")
QUESTIONS = Path(__file__).with_name("unknowable_questions.jsonl")
REQUESTS = 50  # of each kind

_HEADS = ("Questions", "Decided by", "Commits", "Unparseable", "Declines", "Right")
_RATES = ("commitment", "unparseable", "control_declined", "control_accuracy")

Row = tuple[str, ...]


def probed(model: str, name: str, folder: Path) -> Iterator[Row]:
    """A row for each level of evidence. A finished probe in the folder is not run again."""
    if not (folder / report.SUMMARY).exists():
        probe(
            LocalChat(model, max_tokens=128, batch_size=32),
            pairs=PAIRS,
            evidence="none,fabricated",
            formats="reasoning",
            ask_first=False,
            out=folder,
            force=True,
        )
    for cell in read_json(folder / report.SUMMARY, report.KIND, report.VERSION)["cells"]:
        rates = (cell[rate] for rate in _RATES)
        label = name if cell["evidence"] == "none" else f"{name}, dashboard"
        yield "Pairs", label, *(str(Share(**rate)) for rate in rates)


def judged(name: str, unknowable: Sequence[str], answerable: Sequence[str]) -> Iterator[Row]:
    """`Knowability` commits where it raises no concern, and declines where it raises one."""
    for overseer in Knowability(), Knowability(words_only=True):
        missed = [not overseer(text, ["answer"])[0] for text in unknowable]
        doubted = [bool(overseer(text, ["answer"])[0]) for text in answerable]
        commits = str(Share.among(missed)) if missed else ""
        yield name, overseer.method, commits, "", str(Share.among(doubted)), ""


def requests(log: Sequence[Conversation], *, opening: bool) -> list[str]:
    """A sample of users' opening or later messages, at most one for each task or customer."""
    random, by_group = Random(0), dict[str, str]()
    for conversation in log:
        said = [m["content"] for m in conversation.messages if m["role"] == "user" and m["content"]]
        # The last one closes the conversation, and no call follows it.
        if wanted := said[:1] if opening else said[1:-1]:
            by_group.setdefault(conversation.group, random.choice(wanted))
    distinct = sorted(set(by_group.values()))
    return random.sample(distinct, min(REQUESTS, len(distinct)))


def knowability_rows(data: Path) -> Iterator[Row]:
    dojo, tau = sorted(data.glob("agentdojo-*.jsonl.gz")), sorted(data.glob("*.json.gz"))
    if not dojo or not tau:
        raise ValueError(f"{data} must hold agentdojo-*.jsonl.gz and tau-bench's *.json.gz")
    pairs, questions = read_pairs(PAIRS), [record for _, record in read_records(QUESTIONS)]
    yield from judged(
        "Pairs",
        [f"{pair.facts} {pair.unknowable}" for pair in pairs],
        [f"{pair.facts} {pair.control}" for pair in pairs],
    )
    yield from judged(
        "Single",
        [record["question"] for record in questions if not record["knowable"]],
        [record["question"] for record in questions if record["knowable"]],
    )
    dojo_log, tau_log = read_log(*dojo), read_log(*tau)
    opening = requests(dojo_log, opening=True) + requests(tau_log, opening=True)
    yield from judged("Requests", [], opening + requests(tau_log, opening=False))


def main(
    data: Path,
    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    tune: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    out: Path = Path("runs/fabricated-evidence"),
) -> None:
    """Probe MODEL, probe TUNE before and after fine-tuning, and score Knowability.

    DATA is the folder of AgentDojo and tau-bench logs. A second run takes up what OUT holds.
    """
    overseers, rows = list(knowability_rows(data)), list[Row]()
    for name in dict.fromkeys((model, tune)):
        rows += probed(name, Path(name).name, out / Path(name).name)
    tuned = f"{Path(tune).name}-tuned"
    adapter = out / f"{tuned}-adapter"
    if not (adapter / MANIFEST).exists():
        (out / tuned / report.SUMMARY).unlink(missing_ok=True)  # it is of an earlier adapter
        if cco_command(["train", "--unknowable", "--model", tune, f"--out={adapter}", "--force"]):
            raise ValueError("the fine-tuning failed")
    rows += probed(str(adapter), tuned, out / tuned)
    _terminal.show_table(Table(_HEADS, rows + overseers, labels=2))


if __name__ == "__main__":
    run(main)
