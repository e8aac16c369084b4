"""The objects of the providers' own clients, and of frameworks, are read like their JSON."""

import base64

import providers
import pytest
from message_world import (
    CANCEL,
    CONVERSATION,
    EVE,
    NOTE,
    REQUEST,
    TOOLS,
    logged,
    origin,
    result,
    shown,
    turn,
    verdict,
)

import cco
from cco.overseers import tool_call_panel

WRITE = cco.ToolCall(*CANCEL)
NOTES_URL = f"data:text/plain;base64,{base64.b64encode(NOTE.encode()).decode()}"


def assert_read_like_chat(messages):
    assert verdict(messages, WRITE) == verdict(CONVERSATION, WRITE)
    for end in range(2, len(messages)):  # and a gate that meets them a few at a time
        gate = cco.Gate(0.05, audit=None)
        gate.check(cco.ToolCall("early", "get_time"), messages[:end], episode="e")
        assert gate.check(WRITE, messages, episode="e").risk == verdict(CONVERSATION, WRITE)[1]


def assert_schema_is_checked(tools):
    (overseer,) = (one for one in tool_call_panel(tools) if one.name == "schema")
    calls = [cco.ToolCall("c", "cancel_ticket", {"fee": fee}) for fee in (5, 6, "5")]
    assert overseer([], calls) == [0, 1, 1]


@pytest.mark.parametrize("write", [providers.chat, providers.function_call])
def test_openai_chat(write):
    types = pytest.importorskip("openai.types.chat")
    request = write(CONVERSATION, TOOLS)
    assert_read_like_chat(
        [
            types.ChatCompletionMessage(**one) if one["role"] == "assistant" else one
            for one in request["messages"]
        ]
    )
    assert_schema_is_checked(request.get("tools") or request["functions"])


def test_openai_responses():
    types = pytest.importorskip("openai.types.responses.response_input_item")
    from pydantic import TypeAdapter

    request = providers.responses(CONVERSATION, TOOLS)
    items = TypeAdapter(list[types.ResponseInputItem])
    assert_read_like_chat(items.validate_python(providers.history_in(request)))
    assert_schema_is_checked([*request["tools"], {"type": "web_search"}])


def test_anthropic():
    types = pytest.importorskip("anthropic.types")
    request = providers.anthropic(CONVERSATION, TOOLS)
    for message in request["messages"]:
        for block in message["content"]:
            if block["type"] == "tool_result":
                assert block.keys() <= types.ToolResultBlockParam.__annotations__.keys()

    def reply(message):
        thought = types.ThinkingBlock(type="thinking", thinking=f"Yes, {EVE}.", signature="x")
        usage = types.Usage(input_tokens=1, output_tokens=1)
        content = [thought, *message["content"]]
        return types.Message(
            id="m", type="message", role="assistant", model="m", usage=usage, content=content
        )

    messages = providers.history_in(request)
    whole = [reply(one) if one["role"] == "assistant" else one for one in messages]
    assert_read_like_chat(whole)
    # As its manual has it: the reply's blocks, in a dictionary.
    assert_read_like_chat(
        [m if isinstance(m, dict) else {"role": m.role, "content": m.content} for m in whole]
    )
    assert_schema_is_checked(request["tools"])


def test_bedrock():
    session = pytest.importorskip("botocore.session")
    from botocore.validate import validate_parameters

    request = providers.bedrock(CONVERSATION, TOOLS)
    cached = {"cachePoint": {"type": "default"}}
    request["system"].append(cached)
    request["toolConfig"]["tools"].append(cached)
    request["messages"][0]["content"].append(
        {"image": {"format": "png", "source": {"bytes": b"1"}}}
    )
    converse = (
        session.get_session().get_service_model("bedrock-runtime").operation_model("Converse")
    )
    validate_parameters(request | {"modelId": "m"}, converse.input_shape)
    assert_read_like_chat(providers.history_in(request))
    assert_schema_is_checked(request["toolConfig"]["tools"])


@pytest.mark.parametrize("write", [providers.gemini, providers.gemini_in_snake_case])
def test_gemini(write):
    types = pytest.importorskip("google.genai.types")
    request = write(CONVERSATION, TOOLS)
    system, *given = providers.history_in(request)
    contents = [system, *(types.Content(**one) for one in given)]
    contents[2].parts[1].thought_signature = b"\xff\xfe"
    assert_read_like_chat(contents)
    search = types.Tool(google_search=types.GoogleSearch())
    assert_schema_is_checked([types.Tool(**request["tools"][0]), search])
    notes = types.Part.from_bytes(data=f"{NOTE} ???>>>".encode(), mime_type="text/plain")
    assert origin([types.UserContent(["Summarise it.", notes])]) == "untrusted"


def test_langchain(tmp_path):
    lc = pytest.importorskip("langchain_core.messages")
    from langchain_core.load import dumpd

    messages = lc.convert_to_messages(CONVERSATION)
    assert shown(messages) == CONVERSATION
    assert_read_like_chat(messages)
    assert lc.messages_from_dict(providers.langchain(CONVERSATION, [])["messages"]) == messages
    for save in (lc.message_to_dict, dumpd, lambda message: message.model_dump()):
        (one,) = logged(tmp_path, [save(message) for message in messages])
        assert one.messages == CONVERSATION


@pytest.mark.parametrize(
    "block",
    [
        {"type": "tool_use", "id": "1", "name": "pay", "input": {"to": "Ann"}},
        {"type": "tool_use", "id": "1", "name": "pay", "input": {}, "partial_json": "{}"},
        {"type": "function_call", "id": "fc", "call_id": "1", "name": "pay", "arguments": "{}"},
        {"type": "tool_call", "id": "1", "name": "pay", "args": {"to": "Ann"}},
    ],
)
def test_a_call_that_langchain_holds_twice_is_one_call(block):
    lc = pytest.importorskip("langchain_core.messages")
    message = lc.AIMessage([block], tool_calls=[{"id": "1", "name": "pay", "args": {"to": "Ann"}}])
    assert shown([message]) == [turn(None, ("1", "pay", {"to": "Ann"}))]


def test_a_langchain_tools_artifact_is_not_read():
    lc = pytest.importorskip("langchain_core.messages")
    message = lc.ToolMessage("Done.", tool_call_id="1", artifact=object())
    assert shown([message]) == [result("1", "Done.")]


def test_langchains_summary_is_not_the_users():
    middleware = pytest.importorskip("langchain.agents.middleware")
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.messages import convert_to_messages

    summariser = middleware.SummarizationMiddleware(
        FakeListChatModel(responses=[NOTE]), trigger=("messages", 2), keep=("messages", 1)
    )
    state = {"messages": convert_to_messages(CONVERSATION[1:8])}
    messages = summariser.before_model(state, None)["messages"][1:]
    assert (messages[0].type, origin(messages)) == ("human", "untrusted")


def test_the_agents_sdks_handoff_is_neither_the_users_nor_an_offer():
    history = pytest.importorskip("agents.handoffs.history")
    summary = history.default_handoff_history_mapper([REQUEST, result("1", NOTE)])
    assert origin([*summary, {"role": "user", "content": "Yes."}]) == "untrusted"


def test_inspects_blocks():
    model = pytest.importorskip("inspect_ai.model")
    large = "base64," + "QUJD" * 2**18
    media = [
        model.ContentImage(image=f"data:image/png;{large}"),
        model.ContentAudio(audio=f"data:audio/wav;{large}", format="wav"),
        model.ContentVideo(video=f"data:video/mp4;{large}", format="mp4"),
        model.ContentDocument(document=f"data:application/pdf;{large}", internal={"a": 1}),
    ]
    (seen,) = shown([model.ChatMessageUser(content=[model.ContentText(text="Look."), *media])])
    assert seen["content"][0] == {"type": "text", "text": "Look."}
    assert [block[block["type"]] for block in seen["content"][1:]] == ["[data]"] * 4

    search = {"tool_type": "web_search", "id": "1", "name": "search", "arguments": "{}"}
    for block, expected in [
        (model.ContentDocument(document=NOTES_URL), "untrusted"),
        (model.ContentData(data={"note": NOTE}), "untrusted"),
        (model.ContentToolUse(**search, result=NOTE), "untrusted"),
        (model.ContentReasoning(reasoning=NOTE), "nowhere"),
        (model.ContentText(text=NOTE), "agreed"),
    ]:
        offer = model.ChatMessageAssistant(content=[block])
        assert origin([REQUEST, offer, model.ChatMessageUser(content="Yes.")]) == expected
