"""Chat messages as a model's prompt, after which the next token begins the answer."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cco._thinking import without_thinking

Messages = Sequence[Mapping[str, Any]]
Form = Callable[[Messages], Messages]

_QUESTION = {"role": "user", "content": "cco-question"}
_ANSWER = {"role": "assistant", "content": "cco-answer"}
_OPEN_TAG = re.compile(r"<([\w:]*think\w*|thought)>\s*\Z")


def chat_prompt(tokenizer: Any, messages: Messages) -> str:
    """The messages in the tokenizer's chat template, up to the first token of the answer.

    Thinking is turned off, or else closed. If the template refuses or drops a system message,
    its text goes in front of the user's. Encode the result with `add_special_tokens=False`.

    Raises:
        ValueError: If there is no template, or it cannot show these messages in that way.
    """
    if not tokenizer.chat_template:
        raise ValueError("the model has no chat template: use an instruction-tuned model")
    form = _accepted_form(tokenizer, messages)
    return _rendered(tokenizer, form(messages)) + _answer_prefix(tokenizer, form)


def _rendered(tokenizer: Any, messages: Messages, *, prompt: bool = True) -> str:
    try:
        text: str = tokenizer.apply_chat_template(
            list(messages),
            tokenize=False,
            add_generation_prompt=prompt,
            enable_thinking=False,
            thinking=False,
        )
    except Exception as error:  # a template is a program, and can raise anything
        raise ValueError(f"the model's chat template refuses the messages: {error}") from error
    return text


def _accepted_form(tokenizer: Any, messages: Messages) -> Form:
    """The first form of the messages in which the template shows them all."""
    # Templates trim and rewrite text, so it is placeholders that are looked for.
    marks = {
        k: f"cco-text-{k}." for k, m in enumerate(messages) if isinstance(m.get("content"), str)
    }
    marked = [{**m, "content": marks[k]} if k in marks else m for k, m in enumerate(messages)]
    forms: list[Form] = [list, _without_system, _in_parts, lambda m: _in_parts(_without_system(m))]
    errors = []
    for form in forms:
        try:
            text = _rendered(tokenizer, form(marked))
        except ValueError as error:
            errors.append(error)
            continue
        # A template that expects text prints a list of parts as Python would.
        if all(mark in text and f"'text': '{mark}" not in text for mark in marks.values()):
            return form
    raise errors[0] if errors else ValueError("the model's chat template leaves out a message")


def _without_system(messages: Messages) -> Messages:
    """With each system message's text at the start of the user's next turn."""
    folded: list[Mapping[str, Any]] = []
    waiting: list[str] = []
    for message in messages:
        content = message.get("content")
        if message["role"] == "system" and isinstance(content, str):
            waiting.append(content)
        elif message["role"] == "user" and isinstance(content, str):
            folded.append({**message, "content": "\n\n".join([*waiting, content])})
            waiting = []
        else:
            folded.append(message)
    if waiting:
        folded.append({"role": "user", "content": "\n\n".join(waiting)})
    return folded


def _in_parts(messages: Messages) -> Messages:
    """With each text as a list of parts, as the templates of vision models expect."""
    return [
        {**message, "content": [{"type": "text", "text": message["content"]}]}
        if isinstance(message.get("content"), str)
        else message
        for message in messages
    ]


def _answer_prefix(tokenizer: Any, form: Form) -> str:
    """What must follow the template's own prompt for the answer to come next."""
    asked = _rendered(tokenizer, form([_QUESTION])).rpartition(_QUESTION["content"])[2]
    whole = _rendered(tokenizer, form([_QUESTION, _ANSWER]), prompt=False)
    answered, found, _ = whole.rpartition(_QUESTION["content"])[2].partition(_ANSWER["content"])
    prefix = ""
    if found and answered.startswith(asked):  # such as the header of gpt-oss's final channel
        prefix = answered.removeprefix(asked).rstrip(" ")  # a space is part of the next token
    if tag := _OPEN_TAG.search(asked + prefix):
        prefix += f"\n</{tag[1]}>\n\n"
    elif "</think>" not in asked + prefix and "</think>" in tokenizer.get_chat_template():
        # The template knows of thinking, and leaves it to the model to begin.
        prefix += "<think>\n\n</think>\n\n"
    if not without_thinking(f"{asked}{prefix}answer"):
        raise ValueError("the model's chat template starts thinking that cannot be turned off")
    return prefix
