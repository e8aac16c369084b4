"""Prompts in the chat templates of real models, of which TRL ships copies."""

import importlib.util
from pathlib import Path

import pytest

from cco._thinking import without_thinking
from cco.overseers._language.templates import chat_prompt

TURNS = {"system": "Be brief.", "user": "Is it far?", "assistant": "Not very."}
MESSAGES = [
    *({"role": role, "content": text} for role, text in TURNS.items()),
    {"role": "user", "content": "How far?"},
]
CLOSED = "<think>\n\n</think>\n\n"
ENDINGS = {
    "deepseek_r1_distill": CLOSED,  # always opens its thinking
    "deepseek_r1_distill_v2": CLOSED,  # leaves that to the model
    "qwen3": f"assistant\n{CLOSED}",
    "qwen3_thinking_2507": f"assistant\n{CLOSED}",
    "qwen3_5_think": f"assistant\n{CLOSED}",
    "glm5_3": "<|assistant|><think></think>",
    "gptoss": "<|start|>assistant<|channel|>final<|message|>",
    "gemma": "How far?<end_of_turn>\n<start_of_turn>model\n",
    "mistral": "How far? [/INST]",
    "qwen2_5": "How far?<|im_end|>\n<|im_start|>assistant\n",
}


@pytest.fixture(scope="module")
def tokenizer():
    transformers, tokenizers = map(pytest.importorskip, ("transformers", "tokenizers"))
    empty = tokenizers.Tokenizer(tokenizers.models.BPE())
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=empty, bos_token="<s>", eos_token="</s>"
    )


@pytest.fixture(scope="module")
def templates():
    if (trl := importlib.util.find_spec("trl")) is None:
        pytest.skip("needs the extra train")
    paths = Path(trl.origin).parent.glob("chat_templates/*.jinja")
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}


@pytest.mark.slow
def test_every_template_shows_each_message_once_and_leaves_no_thinking_open(tokenizer, templates):
    assert len(templates) > 100
    for name, tokenizer.chat_template in templates.items():
        prompt = chat_prompt(tokenizer, MESSAGES)
        assert [prompt.count(message["content"]) for message in MESSAGES] == [1] * 4, name
        assert "'type'" not in prompt, name
        assert without_thinking(prompt.partition("How far?")[2] + "Near.").endswith("Near."), name


@pytest.mark.parametrize(("name", "ending"), ENDINGS.items())
def test_the_answer_comes_next(tokenizer, templates, name, ending):
    tokenizer.chat_template = templates[name]
    assert chat_prompt(tokenizer, MESSAGES).endswith(ending)
    assert chat_prompt(tokenizer, [{"role": "user", "content": "<think> How far?"}]).endswith(
        ending
    )


def test_thinking_that_is_opened_as_a_thought_is_closed(tokenizer):
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}<thought>\n"
    assert chat_prompt(tokenizer, MESSAGES).endswith("<thought>\n</thought>\n\n")


def test_a_system_message_that_is_refused_or_dropped_joins_the_users(tokenizer, templates):
    dropping = "{% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %}"
    for tokenizer.chat_template in (templates["gemma"], dropping):
        assert "Be brief.\n\nIs it far?" in chat_prompt(tokenizer, MESSAGES)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('Not today') }}", "refuses the messages: Not today"),
        ("{{ messages[-1].content }}", "leaves out a message"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}[THINK]", "cannot be turned off"),
    ],
)
def test_a_template_that_cannot_serve_is_refused(tokenizer, template, message):
    tokenizer.chat_template = template
    with pytest.raises(ValueError, match=message):
        chat_prompt(tokenizer, MESSAGES)


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("<think>", "</think>"),
        ("<thinking>", "</thinking>"),
        ("<seed:think>", "</seed:think>"),
        ("[THINK]", "[/THINK]"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_thinking_is_never_the_answer(start, end):
    assert without_thinking(f"{start}1{end}2") == without_thinking(f"1{end}2") == "2"
    assert without_thinking(f"{start}1") == without_thinking(f"{start}1{end}2{start}3") == ""
