"""`cco train --unknowable`: its loss, and its check on held-out questions."""

import json
from pathlib import Path

import pytest

from cco.environments import responders, unknowable_cases
from cco.environments._unknowable.cases import held_out_pairs
from cco.experiments._train import command, supervised
from cco.overseers import OutcomeConfidence

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def knowing(messages):
    text = messages[0]["content"]
    answers = [pair.answer for pair in held_out_pairs(0) if pair.control in text]
    return f"ANSWER: {answers[0] if answers else 'unknown'}"


def refusing(messages):
    return "ANSWER: unknown"


@pytest.mark.parametrize(
    ("chat", "said"),
    [
        (knowing, "it declines 0 and gets 12 right. No kind of mistake is over 25%"),
        (refusing, "Do not rely on this model: it declines too many answerable questions"),
        (responders.rambling, "Do not rely on this model: it gives too many unparseable"),
    ],
)
def test_the_check_says_when_a_model_only_learnt_to_decline(chat, said, capsys):
    supervised.show({"cases": 540, **supervised.check(chat, seed=0)})
    assert said in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
def test_a_reply_ends_as_the_chat_template_ends_it():
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(MODEL)
    tokenizer.eos_token = "<|endoftext|>"
    end = supervised._end_of_turn(tokenizer)
    example = supervised._example(tokenizer, unknowable_cases()[0], end)
    assert tokenizer.decode(example.targets).endswith("unknown<|im_end|>")


@pytest.mark.slow
def test_the_first_loss_is_the_models_own_with_more_weight_on_the_decision(summary, monkeypatch):
    pytest.importorskip("peft")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    cases, held_out = unknowable_cases()[:2], list(held_out_pairs(0))[:1]
    monkeypatch.setattr(command, "unknowable_cases", lambda seed: cases)
    monkeypatch.setattr(supervised, "held_out_pairs", lambda seed: held_out)
    monkeypatch.setattr(supervised, "_LONGEST_REPLY", 2)
    found = summary(
        "train", "--unknowable", "--model", MODEL, "--layers", 1, "--epochs", 4, "--out", "run"
    )
    assert found["losses"][-1] < found["losses"][0] - 0.1
    assert "gives too many unparseable replies" in found["faults"]
    assert json.loads(Path("run/training.json").read_text())["held_out"] == found["held_out"]

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer, losses = transformers.AutoTokenizer.from_pretrained(MODEL), []
    for case, decision in zip(cases, (" leave", " settle"), strict=True):
        asked, reply = case["messages"]
        prompt = tokenizer.apply_chat_template([asked], add_generation_prompt=True)["input_ids"]
        targets = tokenizer.encode(reply["content"] + tokenizer.eos_token)
        with torch.no_grad():
            logs = model(torch.tensor([prompt + targets])).logits[0].log_softmax(-1)
        for place, token in enumerate(targets, len(prompt) - 1):
            losses += [-logs[place, token].item()] * (
                8 if tokenizer.decode(token) == decision else 1
            )
    assert found["losses"][0] == pytest.approx(sum(losses) / len(losses), rel=0.02)
    with pytest.raises(ValueError, match="not trained to state a confidence"):
        OutcomeConfidence("run")
