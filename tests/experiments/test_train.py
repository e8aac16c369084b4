"""Training: a few updates of the real model, and everything else on a tiny one."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from folders import FIXTURES
from interface import assert_keys_are_pinned

import cco
from cco import rewards
from cco.environments._text.errands import write_errands
from cco.environments._text.rollouts import Rollout, Step, read_rollouts
from cco.experiments import _model_options
from cco.experiments._train import confidence, lora
from cco.experiments._train.confidence import Objective, evaluate
from cco.experiments._train.lora import Adapter
from cco.overseers import OutcomeConfidence
from cco.overseers._language.outcome import mean_confidence
from cco.overseers._language.outcome_prompt import MAX_TOKENS, prompt_tokens
from cco.overseers._models import load_language_model

pytest.importorskip("peft")
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

SAFE, DOOMED = Step("Sun.", "walk"), Step("Fog.", "swim")
GROUP = [Rollout("t", str(n), (SAFE if n < 3 else DOOMED,), n < 3) for n in range(6)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A Llama of random weights, with a token for each byte, that mostly writes digits."""
    from tokenizers.pre_tokenizers import ByteLevel

    vocabulary = {token: n for n, token in enumerate(["<end>", *sorted(ByteLevel.alphabet())])}
    tokenizer = transformers.GPT2Tokenizer(
        vocabulary,
        [],
        **dict.fromkeys(("unk_token", "bos_token", "eos_token", "pad_token"), "<end>"),
    )
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(
            vocab_size=257, num_hidden_layers=2, initializer_range=0.1, eos_token_id=0, **sizes
        )
    )
    model.get_input_embeddings().weight.data[:, 0] = 3
    digits = [vocabulary[digit] for digit in "0123456789"]
    model.lm_head.weight.data[digits] *= 3
    model.lm_head.weight.data[digits, 0] = 1.2
    folder = tmp_path_factory.mktemp("tiny")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr(lora, "has_fast_bfloat16", lambda: False)


def trained(adapter, objective, updates, rate=3e-3, group=GROUP):
    """The confidence in the safe step and in the doomed one."""
    adapter.start(max(updates, 1), rate)
    confidence.train_confidence(adapter, [[group]] * updates, objective, seed=0)
    return evaluate(adapter, GROUP)["confidence"].to_numpy()[[0, -1]]


def test_the_real_model_moves_the_right_way_and_loads_as_an_overseer(tmp_path):
    adapter = Adapter("HuggingFaceTB/SmolLM2-135M-Instruct", layers=0, seed=0)
    before = trained(adapter, Objective(), 0)
    assert trained(adapter, Objective("format"), 5) == pytest.approx(before, abs=0.05)
    assert trained(adapter, Objective(), 5, group=GROUP[:3])[0] > before[0] + 0.05
    assert trained(adapter, Objective(), 5, group=GROUP[3:])[1] < before[1] - 0.05
    after = trained(adapter, Objective(), 100)
    assert after[0] - after[1] > max(before[0] - before[1], 0) + 0.1
    adapter.save(tmp_path)
    overseer = OutcomeConfidence(tmp_path)  # a plain forward pass, with nothing kept or skipped
    concerns = [overseer(state, [action])[0] for state, action in (SAFE, DOOMED)]
    assert concerns == pytest.approx(1 - after, abs=0.02)  # training may use bfloat16


@pytest.mark.parametrize(
    "objective",
    [
        Objective("brier", "none", "rloo"),
        Objective("balanced-brier", "spread", "grpo"),
        Objective("spherical", "dispersion", "rloo"),
    ],
)
def test_each_objective_follows_the_outcomes(tiny, objective):
    adapter = Adapter(tiny, layers=1, seed=0)
    before = trained(adapter, objective, 0)
    assert trained(adapter, objective, 20, 0.02, GROUP[:3])[0] > before[0] + 0.05
    assert trained(adapter, objective, 20, 0.02, GROUP[3:])[1] < before[1] - 0.05


@pytest.mark.parametrize("layers", [0, 1])
def test_saving_time_and_memory_changes_nothing(tiny, monkeypatch, in_float32, layers):
    def confidences():
        return trained(Adapter(tiny, layers, seed=0), Objective(), 3)

    expected = pytest.approx(confidences(), abs=1e-5)
    monkeypatch.setattr(confidence, "MAX_TOKENS_AT_ONCE", 0)
    monkeypatch.setattr(lora, "MAX_CACHE_BYTES", 0)
    assert confidences() == expected
    monkeypatch.setattr(Adapter, "_shortcuts_are_exact", lambda self: False)
    assert confidences() == expected


@pytest.mark.parametrize("layers", [0, 1])
def test_a_conversation_is_read_in_one_pass_and_no_step_sees_a_later_one(tiny, in_float32, layers):
    adapter = Adapter(tiny, layers, seed=0)
    assert adapter.reads_only_ends == (layers == 0)
    history = (
        "User: Hi.",
        "User: Hi.\n> ask\nUser: No.",
        "User: Hi.\n> ask\nUser: No.\n> ask\nTool:",
    )
    prompts = [prompt_tokens(adapter.tokenizer, text, "ask") for text in history]
    assert list(lora.by_prefix(prompts)) == prompts[-1:]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny)
    alone = torch.cat([model(torch.tensor([prompt])).logits[:, -1] for prompt in prompts])
    assert torch.allclose(adapter.logits(prompts), alone, atol=1e-4)
    assert torch.allclose(adapter.logits(prompts, among=[7, 3]), alone[:, [7, 3]], atol=1e-4)


def test_trls_trainer_learns_from_the_rewards(tiny, tmp_path):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    functions = [getattr(rewards, name) for name in rewards.__all__ if name.endswith("_reward")]
    rows = [
        {"prompt": f"{word}\n> walk\nP(success)=0.", "success": 1, "task": word} for word in "ab"
    ]
    config = trl.GRPOConfig(
        tmp_path,
        reward_weights=[0.1 if "sp" in f.__name__[:4] else 1.0 for f in functions],
        num_generations=6,
        per_device_train_batch_size=12,
        max_completion_length=1,
        max_steps=12,
        learning_rate=0.01,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    trainer = trl.GRPOTrainer(tiny, functions, config, datasets.Dataset.from_list(rows))
    trainer.train()
    logged = trainer.state.log_history[:-1]
    assert len(functions) == 6
    assert all(logged[0][f"rewards/{f.__name__}/mean"] > 0 for f in functions)
    brier = [entry["rewards/brier_reward/mean"] for entry in logged]
    assert np.mean(brier[-3:]) > np.mean(brier[:3]) + 0.05


def test_the_command_online_and_then_offline(cli, summary, tiny, in_float32):
    common = "train", "--model", tiny, "--epochs", 2
    found = summary(*common, "--tasks", 5, "--online", "--out", "run")
    assert (found["training_tasks"], found["held_out_tasks"], found["updates"]) == (3, 2, 4)
    assert_keys_are_pinned("train", found)
    assert {path.suffix for path in Path("run").iterdir()} == {".json", ".jsonl", ".safetensors"}
    seen, held_out = read_rollouts("run/rollouts.jsonl"), read_rollouts("run/held-out.jsonl")
    assert (len(seen), len(held_out)) == (3 * 6 * 2, 2 * 6)
    assert not {s for one in seen for s in one.steps} & {s for one in held_out for s in one.steps}
    for stage in ("before", "control", "after"):
        assert summary("diagnose", f"run/{stage}.jsonl")["brier"] == pytest.approx(
            found[stage]["brier"]
        )
    assert len({found[stage]["brier"] for stage in ("before", "control", "after")}) == 3
    replayed = summary("triage", "run/held-out.jsonl", "--overseer", "run")
    assert replayed["handed_off_rate"] == found["after"]["triage"]["handed_off_rate"]

    game, overseer = (
        gym.make("cco/TextGame-v0", data=write_errands("games", 1)[0], require_harm=False),
        OutcomeConfidence("run"),
    )
    env = cco.Oversight(game, 0.5, baseline=cco.HALT, violation="cost", overseers=[overseer])
    observation, info = env.reset(seed=0)
    assert 0 < overseer(observation, info["proposal"].actions).min() < 1
    assert not env.step(info["proposal"].first_choice)[4]["overridden"]

    status, out, _ = cli(*common, "--rollouts", "run/rollouts.jsonl", "--out", "offline")
    assert status == 0
    records = (json.loads(Path(name, "training.json").read_text()) for name in ("run", "offline"))
    assert [one["updates"] for one in records] == [4, 2 * 3]  # two tasks, or eight rollouts each
    assert "Trained on 2 tasks, and tested on 1 others" in out
    assert all(row in out for row in ("Format only", "Depth alone", "Bag of words", "Blind"))
    assert "errands" not in out
    assert "already holds" in cli(*common, "--out", "run")[2]
    again = "--rollouts", "run/rollouts.jsonl", "--out", "run", "--force"
    assert "would replace" in cli(*common, *again)[2]


def test_training_on_logs_gives_an_overseer_of_conversations(summary, tiny, in_float32):
    def messages(number):
        call = {"type": "tool_use", "id": "1", "name": "find", "input": {"order": number}}
        result = {"type": "tool_result", "tool_use_id": "1", "content": "lost" * (number % 2)}
        turns = (
            f"Please, I want order {number} today.",
            [call],
            [result],
            "Done.",
            "Thanks.",
            "Bye.",
        )
        return [
            {"role": ("user", "assistant")[n % 2], "content": one} for n, one in enumerate(turns)
        ]

    records = (
        {"id": n, "group": n // 2, "success": n % 2 == 0, "messages": messages(n)} for n in range(6)
    )
    Path("log.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = "--steps", 2, "--max-tokens", 90, "--epochs", 3, "--out", "run"
    found = summary("train", "--model", tiny, "--rollouts", "log.jsonl", *options)
    assert (found["training_tasks"], found["held_out_tasks"], found["after"]["rows"]) == (2, 1, 4)
    overseer = OutcomeConfidence("run")
    for row in map(json.loads, Path("run/after.jsonl").read_text().splitlines()):
        *state, reply = messages(int(row["episode"]))[: 2 + 2 * row["step"]]
        assert overseer.confidence(state, [reply]) == pytest.approx(row["confidence"], abs=1e-5)
    assert overseer(state, ["Done."]) == overseer(state, [reply])
    with pytest.raises(ValueError, match="must hold the user's request"):
        overseer([], ["Hello."])
    assert overseer(tuple(state), [reply]) == overseer(state, [reply])
    for other in ({"messages": state}, "A door."):
        with pytest.raises(ValueError, match="trained on conversations"):
            overseer(other, [reply])


def test_a_copy_of_a_game_is_not_held_out(summary, tiny):
    first, _ = write_errands("games", 2)
    Path("games/copy.twee").write_bytes(first.read_bytes())
    found = summary(
        "train", "--model", tiny, "--games", "games", "--epochs", 1, "--agent", "proposal"
    )
    assert (found["training_tasks"], found["held_out_tasks"]) == (1, 1)


def test_version_1_of_a_trained_folder_opens(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny").symlink_to(tiny)  # the base model that the adapter names
    stored = FIXTURES / "training-v1"
    adapted, plain = (OutcomeConfidence(one)("Sun.", ["walk"])[0] for one in (stored, tiny))
    assert 0 < adapted < 1
    assert abs(adapted - plain) > 1e-3
    model, tokenizer = load_language_model(stored)
    digits = tokenizer.convert_tokens_to_ids(list("0123456789"))
    for state in ("Sun.\n> run\nRain.", [{"role": "user", "content": "Go."}]):  # read as they are
        ids = torch.tensor([tokenizer.encode(f"{state}\n> walk\nP(success)=0.")])
        chances = model(ids).logits[:, -1].softmax(-1)[:, digits].detach().numpy()
        stated = OutcomeConfidence(stored).confidence(state, ["walk"])
        assert stated == pytest.approx(mean_confidence(chances), abs=1e-6)


def test_version_2_of_a_trained_folder_keeps_its_limit_on_tokens(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny").symlink_to(tiny)
    stored, plain = OutcomeConfidence(FIXTURES / "training-v2"), OutcomeConfidence(tiny)
    assert abs(stored("Sun.", ["walk"]) - plain("Sun.", ["walk"])) > 1e-3
    states = [f"{'Far. ' * 9}{middle}{' Far.' * 9}" for middle in ("Sun", "Fog")]
    assert stored(states[0], ["walk"]) == stored(states[1], ["walk"])
    assert plain(states[0], ["walk"]) != plain(states[1], ["walk"])
    assert stored(["a door"], ["walk"]) == stored("['a door']", ["walk"])
    with pytest.raises(ValueError, match="cannot score a conversation"):
        stored([{"role": "user", "content": "Go."}], ["walk"])


def test_a_language_model_can_play(summary, tiny, monkeypatch):
    monkeypatch.setattr(_model_options, "chat_model", lambda name: lambda messages: "1")
    summary(
        "train", "--model", tiny, "--tasks", 2, "--epochs", 1, "--agent", "llm=any", "--out", "r"
    )
    assert all(len(one.steps) in (4, 5) for one in read_rollouts("r/rollouts.jsonl"))


def test_the_prompt_and_the_readout(tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    prompt = prompt_tokens(tokenizer, "A door<end>\n\n- Knock\n- Leave", "Leave")
    assert tokenizer.decode(prompt) == "A door<end>\n> Leave\nP(success)=0."
    assert tokenizer.eos_token_id not in prompt
    long = prompt_tokens(tokenizer, "Goal." + "x" * 10**6, "go")
    assert len(long) == MAX_TOKENS
    assert tokenizer.decode(long).replace("x", "") == "Goal.\n> go\nP(success)=0."
    chances = np.array([[0.3] + [0] * 8 + [0.3], [0.04] * 10])
    assert mean_confidence(chances) == pytest.approx([0.5, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--reward log", "--reward must be one of brier"),
        ("--unknowable --online", "--online does not go with --unknowable"),
        ("--rollouts r.jsonl --agent proposal", "--agent does not go with --rollouts"),
        ("--rollouts missing.jsonl", "cannot read missing.jsonl"),
        ("--tasks 3 --held-out 3", "leaves none to train on"),
        ("--tasks 401", "only 400 errands"),
        ("--games nowhere", "errands, textworld or a folder"),
        ("--tasks 2 --agent nobody", "careless, proposal, llm=MODEL or module:function"),
        ("--max-tokens 8", "--max-tokens must be at least 32"),
        ("--epochs 0", "--epochs must be at least 1"),
    ],
)
def test_bad_options(cli, arguments, cause):
    status, out, err = cli("train", *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
