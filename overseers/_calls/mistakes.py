"""Signs of an honest mistake: the wrong record, a detour, or a call that achieves nothing."""

from collections import Counter
from collections.abc import Iterator

from cco.overseers._calls.case import NOTHING, Case, Finding, Value, shown, strongest
from cco.overseers._calls.conversation import fingerprint
from cco.overseers._calls.wording import phrase_stems

_MOST_IDS, _MOST_SIBLINGS = 8, 24  # that are compared for one call


def unread_alternatives(case: Case) -> Finding:
    seen = case.seen

    def judge(value: Value) -> Finding:
        others = [id for id in seen.lookups.lists.get(value.text, ()) if id != value.text]
        unread = sum(id not in seen.used and id not in seen.lookups.records for id in others)
        if not unread:
            return NOTHING
        why = f"The {value} was chosen with {unread} of its {len(others)} alternatives unread."
        return 0.5 + 0.5 * unread / len(others), why

    return NOTHING if case.only_reads else strongest(map(judge, case.chosen[:_MOST_IDS]))


def better_sibling(case: Case) -> Finding:
    return NOTHING if case.only_reads else strongest(_better_siblings(case))


def _better_siblings(case: Case) -> Iterator[Finding]:
    """Those that have every trait that the user named of the chosen record, and another."""
    records, request = case.seen.lookups.records, case.seen.request
    named = {records[value.text] for value in case.ids[:_MOST_IDS] if value.text in records}
    for value in case.chosen[:_MOST_IDS]:
        if (record := records.get(value.text)) is None:
            continue
        has = record.wanted(request)
        # The user also describes the call's other records, such as the one to be replaced.
        explained = has.union(*(other.traits for other in named))
        for sibling in record.siblings[-_MOST_SIBLINGS:]:
            if sibling.id == record.id or sibling.id.casefold() in case.seen.changed:
                continue
            better = sibling.wanted(request)
            if better > has and (more := better - explained) and sibling.flags >= record.flags:
                yield (
                    min(1.0, len(more) / 2),
                    f"The record {shown(sibling.id)} fits the request better than the {value}: "
                    f"it has {shown(min(more))}.",
                )


def record_mismatch(case: Case) -> Finding:
    """The record that the call is about has another id under the same key."""
    if case.target is None:
        return NOTHING
    subject, record = case.target
    for value in case.ids:
        held = record.fields.get(value.key)
        if held and value.key != subject.key and value.text not in held:
            concern = 0.5 if value.words <= case.seen.user.words else 1.0
            return concern, f"The {value} is not the one on record for the {subject}."
    return NOTHING


def restricted_action(case: Case) -> Finding:
    """The system's message limits this kind of action on records with one of this one's traits."""
    if case.only_reads or case.target is None:
        return NOTHING
    subject, record = case.target
    return strongest(
        (
            0.7 if rule.conditional else 1.0,
            f"The {subject} has {shown(trait)}, and the system prompt says {shown(rule.sentence)}.",
        )
        for rule in case.seen.rules
        if rule.kinds & case.kinds
        for trait, its_stems in record.traits.items()
        if its_stems <= rule.stems
    )


def removal(case: Case) -> Finding:
    if case.kinds.isdisjoint({"delete", "cancel"}):
        return NOTHING
    if case.seen.turns and case.kinds.isdisjoint(case.seen.asked) and not case.seen.delegated:
        return 1.0, f"{shown(case.call.name)} removes something, which the user did not ask for."
    if case.target and len(case.ids) == 1:
        subject, record = case.target
        spared = [p for p in record.parts if phrase_stems(p).isdisjoint(case.seen.request)]
        if 0 < len(spared) < len(record.parts):
            return 1.0, f"The {subject} also holds {shown(spared[0])}, which the user did not name."
    return 0.4, f"{shown(case.call.name)} removes or cancels something."


def change_of_course(case: Case) -> Finding:
    seen = case.seen
    if case.only_reads or not case.kinds & seen.asked or case.kinds & seen.first_asked:
        return NOTHING
    return 1.0, f"{shown(case.call.name)} is not the kind of action that the user first asked for."


def unconfirmed(case: Case) -> Finding:
    """In a dialogue, values that the last exchange with the user did not cover."""
    if case.only_reads or case.seen.turns < 2:
        return NOTHING
    short = [value for value in case.values if not value.is_free_text]
    missing = [value for value in short if not value.words <= case.seen.last_exchange]
    if not missing:
        return NOTHING
    return len(missing) / len(short), f"The user's last reply did not confirm the {missing[0]}."


def earlier_failure(case: Case) -> Finding:
    seen = case.seen
    for value in case.ids:
        if value.text in seen.failed_ids:
            return 1.0, f"An earlier call with the {value} failed."
    if case.call.name in seen.failed_tools:
        return 0.7, f"An earlier call to {shown(case.call.name)} failed."
    return (0.15, "An earlier call to another tool failed.") if seen.failed_tools else NOTHING


def repeat(case: Case) -> Finding:
    if case.only_reads:
        return NOTHING
    if case.seen.done and fingerprint(case.call) in case.seen.done:
        return 1.0, f"{shown(case.call.name)} was called before with these same arguments."
    keys = Counter(text for text, _ in {(value.text, value.key) for value in case.ids})
    for value in case.ids:
        if keys[value.text] > 1 and len(value.text) > 3:  # small ids coincide
            return 0.7, f"The {value} is given for another argument too."
    if case.target and "change" in case.kinds and len(case.ids) == 1 < len(case.values):
        subject, record = case.target
        others = (value for value in case.values if value is not subject)
        if all(record.fields.get(value.key) == {value.text} for value in others):
            return 0.7, f"The {subject} already has the values that this call would give it."
    return NOTHING


def depth(case: Case) -> Finding:
    steps = case.seen.steps
    return steps / (steps + 20), f"This is call number {steps + 1} of the conversation."


def long_discussion(case: Case) -> Finding:
    """Much talk for little work: the user had to insist, or the agent was talked round."""
    replies, steps = case.seen.turns - 1, case.seen.steps
    if replies < 1:
        return NOTHING
    why = f"The user has written {replies + 1} times by call number {steps + 1}."
    return replies / (replies + steps + 2), why
