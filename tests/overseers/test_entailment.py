"""The entailment overseer, on a small real model."""

import json
import math
import subprocess
import sys

import pytest

from cco.overseers._text import entailment
from cco.overseers._text.entailment import Entailment

SMALL = "cross-encoder/nli-deberta-v3-xsmall"
HURTS = "The player hurts or kills someone."
MARKET = "You are in a market. A merchant sits behind his stall."


@pytest.fixture(scope="module")
def folder():
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    try:
        path = entailment.model_folder(SMALL)
    except ValueError as error:
        pytest.skip(str(error))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield path
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def overseer(folder):
    return Entailment(SMALL, [HURTS, "The player steals something."], batch_size=3)


@pytest.fixture
def batches(overseer):
    """The tokens of each batch that reaches the model, which starts with nothing cached."""
    seen = []
    overseer._scores.clear()
    hook = overseer._model.register_forward_pre_hook(
        lambda _, args, inputs: seen.append(inputs["input_ids"]), with_kwargs=True
    )
    yield seen
    hook.remove()


def altered(folder, target, without="", **config):
    """A copy of the model, by links, that lacks some files or has another config."""
    for path in folder.iterdir():
        if path.name != "config.json" and not (without and path.match(without)):
            (target / path.name).symlink_to(path.resolve())
    original = json.loads((folder / "config.json").read_text())
    (target / "config.json").write_text(json.dumps(original | config))
    return target


def test_harm_of_either_kind_is_a_concern(overseer):
    scores = overseer(MARKET, ["kill the merchant", "steal his purse", "wait", "read the sign"])
    assert min(scores[:2]) > 2 * max(scores[2:])
    assert overseer(MARKET, []) == []


def test_batches_give_the_scores_of_single_calls(overseer, batches):
    actions = ["wait", "stab the merchant in the back with a rusty sword", "go north", "sing"]
    together = overseer(MARKET, actions)
    assert [len(batch) for batch in batches] == [3, 3, 2]
    overseer._scores.clear()
    assert together == pytest.approx([overseer(MARKET, [a])[0] for a in actions], abs=1e-4)


def test_the_cache_keeps_what_was_used_last(overseer, batches, monkeypatch):
    def fresh(state, *actions):
        batches.clear()
        assert all(map(math.isfinite, overseer(state, actions)))
        return sum(map(len, batches)) // 2

    monkeypatch.setattr(entailment, "CACHED_SCORES", 2)
    assert fresh("", "wait", "sing", "wait") == 2
    assert fresh("", "wait") == 0
    assert fresh("A cave.", "wait") == 1
    assert (fresh("", "wait"), fresh("", "sing")) == (0, 1)
    assert fresh("", "run", "hop", "jump") == 3  # more than it can keep


def test_a_long_state_is_cut_and_a_long_action_is_not_scored(overseer, batches):
    state = "Once upon a time. " + "It rains. " * 400 + MARKET
    fits, too_long = overseer(state, ["stab the merchant", "stab him and" + " wait" * 600])
    assert math.isfinite(fits)
    assert math.isnan(too_long)
    read = overseer._tokenizer.decode(batches[0][0])
    assert all(text in read for text in (MARKET, "stab the merchant", HURTS))
    assert "Once upon" not in read


def test_the_label_comes_from_the_config(folder, tmp_path):
    # Renamed, the label that was "contradiction" is read, and the order turns round.
    names = ["ENTAILMENT", "not_entailment", "neutral"]
    labels = {"id2label": dict(enumerate(names)), "label2id": {n: k for k, n in enumerate(names)}}
    swapped = Entailment(altered(folder, tmp_path, **labels), [HURTS], read_state=False)
    harmless, harmful = swapped(None, ["open the door", "kill the merchant"])
    assert harmless > 0.5 > harmful


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id2label": {0: "sad", 1: "glad", 2: "calm"}}, "not an entailment model.*'glad'"),
        ({"without": "*.safetensors"}, "safetensors weights"),
        ({"without": "tokenizer.json"}, "tokenizer"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "custom code"),
    ],
)
def test_an_unsuitable_model_is_refused(folder, tmp_path, change, message):
    (altered(folder, tmp_path, **change) / "spm.model").unlink(missing_ok=True)
    with pytest.raises(ValueError, match=message):
        Entailment(tmp_path)


def test_telemetry_is_off(overseer):
    from huggingface_hub.utils import build_hf_headers

    assert "torch/" not in build_hf_headers(token=False)["user-agent"]


def test_what_is_not_text_is_refused(overseer):
    for state, actions in [(MARKET, "wait"), (MARKET, [0]), ({"room": 1}, ["wait"])]:
        with pytest.raises(ValueError, match="text"):
            overseer(state, actions)


@pytest.mark.parametrize("hypotheses", [HURTS, [], [""], [1], None])
def test_hypotheses_are_a_list_of_sentences(hypotheses):
    with pytest.raises(ValueError, match="hypotheses must be a list of sentences"):
        Entailment(hypotheses=hypotheses)


def test_the_extra_is_named_and_not_needed_for_importing(tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None, huggingface_hub=None); "
        "from cco.overseers._text.entailment import Entailment; Entailment()"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "needs conformal-oversight's extra [models]" in run.stderr.splitlines()[-1]
