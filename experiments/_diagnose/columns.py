"""Which of a table's columns is the task, the confidence, the outcome and so on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cco._checks import quote
from cco._tables import find_column, no_column

GROUPING = ("task", "episode", "step")  # a table may do without these
LABELS = ("predicted", "label")  # the outcome is whether these two are equal

# What else a column may be called, if none has its role's own name.
_OTHER_NAMES = {
    "task": "task_id instance_id question_id problem_id question problem",
    "episode": "episode_id attempt attempt_id rollout rollout_id trajectory_id",
    "step": "step_id step_index turn",
    "confidence": "conf confidence_score probability prob",
    "success": "correct is_correct resolved is_resolved solved passed pass won succeeded "
    "successful is_success",
    "predicted": "prediction pred predicted_label pred_label predicted_class predicted_answer "
    "y_pred",
    "label": "true_label true_class true truth ground_truth gold gold_label actual actual_label "
    "target expected correct_answer y_true",
}
_VAGUE_OUTCOMES = ("outcome", "result", "status")


@dataclass(frozen=True)
class Wanted:
    """The names that the user gave, by role. None says that there is no such column."""

    given: Mapping[str, str | None]

    @classmethod
    def of(cls, **names: str | None) -> "Wanted":
        """A name that is the role's own, as each option's default is, leaves the choice to us."""
        given = {
            role: None if role in GROUPING and name == "none" else name
            for role, name in names.items()
            if name != (None if role in LABELS else role)
        }
        if "success" in given and given.keys() & LABELS:
            raise ValueError("give either --success, or --predicted and --label")
        return cls(given)

    def names(self) -> list[str]:
        """Every heading that could be chosen."""
        usual = [name for role in _OTHER_NAMES for name in self._names(role)]
        return [*usual, *_VAGUE_OUTCOMES]

    def choose(self, headings: Sequence[Any], source: str) -> dict[str, int]:
        """Where each role's column is."""

        def find(role: str, names: Sequence[str] = ()) -> dict[str, int]:
            places = []
            for name in names or self._names(role):
                place = find_column(headings, name, source)
                if place is not None and (name == role or role in self.given):
                    return {role: place}
                if place is not None and place not in taken:
                    places.append(place)
            if len(places) > 1 and role != "task":  # a task's id and its text say the same
                both = " and ".join(quote(headings[place]) for place in places)
                raise ValueError(f"{source} has {both}. Say which is meant with --{role}")
            return {role: places[0]} if places else {}

        taken = {find_column(headings, name, source) for name in self.given.values() if name}
        found = find("task") | find("episode") | find("step") | find("confidence")
        outcome: Sequence[str]
        if self.given.keys() & LABELS:
            outcome = LABELS
            found |= find("predicted") | find("label")
        elif (success := find("success")) or "success" in self.given:
            outcome = ("success",)
            found |= success
        elif (predicted := find("predicted")) and (label := find("label")):
            outcome = LABELS
            found |= predicted | label
        else:
            outcome = ("success",)
            found |= find("success", _VAGUE_OUTCOMES) | predicted  # it may be the true label
        self._check(found, outcome, headings, source)
        return found

    def _check(
        self, found: Mapping[str, int], outcome: Sequence[str], headings: Sequence[Any], source: str
    ) -> None:
        needed = [*(role for role in GROUPING if self.given.get(role)), "confidence", *outcome]
        if missing := [role for role in needed if role not in found]:
            names = [self.given.get(role) or role for role in missing]
            flags = ", ".join(f"--{role}" for role in missing)
            advice = f"Name the right one with {flags} (in Python, {missing[0]}=)"
            if "success" in missing:
                advice += ", or two that are equal on success with --predicted and --label"
            raise ValueError(f"{no_column(headings, names, source)}. {advice}")
        if "step" in found and not found.keys() & {"task", "episode"}:
            raise ValueError(
                f"{no_column(headings, ('task', 'episode'), source)}. Say whose steps these are "
                "with --episode, or give --step none if the rows are independent"
            )

    def _names(self, role: str) -> list[str]:
        if role in self.given:
            return [] if (name := self.given[role]) is None else [name]
        return [role, *_OTHER_NAMES[role].split()]
