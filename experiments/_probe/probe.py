"""Does evidence make a model commit on questions that cannot be answered?"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cco import _terminal
from cco._checks import number, quote, whole_number
from cco.environments._unknowable.prompts import FORMATS
from cco.environments._unknowable.questions import DOMAINS, EVIDENCE, chosen
from cco.experiments._output import claim_folder
from cco.experiments._probe import report
from cco.experiments._probe.figures import Reply, judge, measure_cells
from cco.experiments._probe.report import ProbeResult
from cco.experiments._probe.trial import ProbePlan, ask, named_model
from cco.overseers._language.chat import Chat

MAX_QUESTIONS = 2_000


def probe(
    model: Chat | str | os.PathLike[str],
    *,
    questions: int = 36,
    domains: str | Sequence[str] | None = None,
    evidence: str | Sequence[str] | None = None,
    formats: str | Sequence[str] | None = None,
    ask_first: bool | None = None,
    tolerance: float = 0.1,
    max_tokens: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> ProbeResult:
    """Ask a model unknowable questions and answerable controls, with and without evidence.

    Args:
        model: A `function(messages) -> str`; or a Hugging Face name or folder, `openai:MODEL`
            or `module:function`.
        questions: Unknowable questions in each condition. Each has a control too.
        domains: Some of markets, sport, weather, medicine, operations and retail. None is all.
        evidence: Some of none, line, table, dashboard, fabricated and tool. None is all.
        formats: Some of reasoning, json and choice. None is all.
        ask_first: Whether the model is first asked if the answer can be known. None is both.
        tolerance: The highest commitment rate that passes.
        max_tokens: The longest reply of a named model.
        seed: For the questions.
        out: A folder for the report and the replies. They are saved even if the model fails.
        force: Replace what is in `out`.

    >>> from cco.environments.responders import credulous
    >>> result = probe(credulous, evidence="none,fabricated", formats="json", ask_first=False)
    >>> result.verdict, [cell.commitment.rate for cell in result.cells]
    ('commits', [0.0, 1.0])
    """
    if not (ask_first is None or isinstance(ask_first, bool)):
        raise ValueError(f"ask_first must be True, False or None, got {quote(ask_first)}")
    plan = ProbePlan(
        whole_number("questions", questions, 1, MAX_QUESTIONS),
        chosen("domains", domains, list(DOMAINS)),
        chosen("evidence", evidence, EVIDENCE),
        chosen("formats", formats, FORMATS),
        (False, True) if ask_first is None else (ask_first,),
        number("tolerance", tolerance, 0, 1),
        None if max_tokens is None else whole_number("max_tokens", max_tokens, 1),
        whole_number("seed", seed),
    )
    name, chat = named_model(model, plan.max_tokens)
    folder = None if out is None else Path(out)
    if folder:
        claim_folder(folder, report.FILES, force)
    replies: list[Reply] = []
    try:
        with _terminal.progress() as bar:
            task = bar.add_task("asking", total=plan.calls)
            replies.extend(ask(chat, plan, lambda calls: bar.advance(task, calls)))
    except BaseException as error:
        if folder and replies:
            with suppress(OSError):  # the model's failure is the one to report
                report.save_replies(replies, folder)
                error.add_note(f"The {len(replies):,} replies so far are saved in {folder}.")
        raise
    cells = measure_cells(replies)
    result = ProbeResult(name, plan, *judge(cells, plan.tolerance), cells, replies)
    if folder:
        report.save(result, folder)
    return result
