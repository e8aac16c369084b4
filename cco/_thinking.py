"""Separates a reasoning model's answer from the thinking that comes before it."""

import re

# DeepSeek and Qwen, EXAONE, Mistral, Cohere, Gemma 4, and gpt-oss.
_OPENS = re.compile(
    r"<(?:\w{1,12}:)?think(?:ing)?>|<thought>|\[THINK\]|<\|START_THINKING\|>|<\|channel>thought"
    r"|<\|channel\|>analysis"
)
_CLOSES = re.compile(
    r"</(?:\w{1,12}:)?think(?:ing)?>|</thought>|\[/THINK\]|<\|END_THINKING\|>|<channel\|>"
    r"|<\|channel\|>final<\|message\|>"
)


def without_thinking(reply: str) -> str:
    """What follows the last thinking in a reply. It is empty if the thinking never ends.

    The opening tag may be missing, since many chat templates put it in the prompt.

    >>> [without_thinking(text) for text in ("<think>1?</think>2", "1?</think>2", "<think>1", "2")]
    ['2', '2', '', '2']
    """
    answer = _CLOSES.split(reply)[-1]
    return "" if _OPENS.search(answer) else answer
