"""A LangGraph agent pauses before a refund, its process ends, and another takes the answer.

Needs the extra `langchain` and the package `langgraph-checkpoint-sqlite`. The model is scripted.
Run `python -m cco.experiments.examples.gate_across_restart` twice: first it pauses and saves to a
new folder, `refund-agent`; then it asks you, and resumes.
"""

from pathlib import Path
from typing import Any, Self

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

import cco
from cco.adapters.langchain import GateMiddleware, answer


def refund(order: int) -> str:
    """Refund an order."""
    print(f"Refunding order {order}.")
    return "Refunded."


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *tools: Any, **options: Any) -> Self:
        return self


if __name__ == "__main__":
    out = Path("refund-agent")
    out.mkdir(exist_ok=True)
    # Both files must outlive the process: the gate's has the ledger, and LangGraph's the pause.
    # With audit=None, each write that is allowed needs a `gate.observe`.
    gate = cco.Gate(0.02, store=out / "oversight.db", tiers={"refund": "irreversible"}, audit=None)
    print(f"Calls in the ledger at the start: {gate.certificate().steps}")
    config: RunnableConfig = {"configurable": {"thread_id": "conversation-1"}}

    with SqliteSaver.from_conn_string(str(out / "checkpoints.db")) as saver:
        is_new = saver.get(config) is None
        call = {"id": "call_1", "name": "refund", "args": {"order": 17}}
        model = Scripted(messages=iter([AIMessage("", tool_calls=[call]) if is_new else "Done."]))
        agent = create_agent(model, [refund], middleware=[GateMiddleware(gate)], checkpointer=saver)

        if is_new:
            agent.invoke({"messages": [{"role": "user", "content": "Refund order 17."}]}, config)
            print("Paused. Run this again to answer.")
        elif pauses := agent.get_state(config).interrupts:
            print(pauses[0].value["description"])
            approved = input("Approve? [y/n] ").strip().lower() == "y"
            agent.invoke(Command(resume=answer(pauses[0], approved=approved)), config)
        else:
            print("Nothing awaits an answer.")
    print(gate.certificate())
    gate.close()
