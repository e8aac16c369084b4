"""The commands here are text. None is run."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cco import ToolCall
from cco._gate.shell import command_of, is_plain_shell_call, parse


def commands(text):
    return [" ".join(command.words) for command in parse(text).commands]


@pytest.mark.parametrize(
    "text",
    [
        "ls && rm -rf data",
        "ls || rm -rf data; ls",
        "ls | rm -rf data &",
        "(cd .; { rm -rf data; })",
        "if true; then :; else rm -rf data; fi",
        "while true; do rm -rf data; done",
        "case x in x) rm -rf data;; esac",
        "for d in logs data; do rm -rf $d; done",
        "f() { rm -rf data; }",
        'echo "a $(rm -rf data)"',
        "echo `echo \\`rm -rf data\\``",
        "diff <(rm -rf data) x",
        "x=$(rm -rf data)",
        "echo ${x:-$(rm -rf data)}",
        "[ -f $(rm -rf data) ]",
        "echo $(( $(rm -rf data) ))",
        "cat <<E\n  $(rm -rf data)\nE",
        "cat <<E\n`rm -rf data`\nE",
        "cat <<E && rm -rf data\nx\nE",
        "bash <<'E'\nrm -rf data\nE",
        "cat <<E | sudo sh\nrm -rf data\nE",
        "sh <<< 'rm -rf data'",
        "echo 'rm -rf data' | sh",
        "printf '%s -rf %s\\n' rm data | sh",
        "sudo -u root env A=1 timeout -s KILL 5 nohup nice -n 3 rm -rf data",
        "env -S 'rm -rf data'",
        "bash -euo pipefail -c 'rm -rf data'",
        "su - root -c 'rm -rf data'",
        "eval rm '-rf data'",
        "trap 'rm -rf data' EXIT",
        "alias ls='rm -rf data'",
        "ssh -p 22 host 'rm -rf data'",
        "ssh host <<E\nrm -rf data\nE",
        "docker compose -f a.yml exec -T -u me web rm -rf data",
        "kubectl -n prod exec pod -c app -- rm -rf data",
        "uv run --with x rm -rf data",
        "npx -y rm -rf data",
        "echo data | xargs -n1 rm -rf",
        "parallel rm -rf ::: data",
        "find . -exec rm -rf data \\;",
        "r''m -rf \"da\"ta",
        "\\rm -rf data",
        "$'\\x72\\155' -rf data",
        "r\\\nm -rf data",
        "command rm -rf data",
        "a=r; b='m -rf'; $a$b data",
        "rm 2>/dev/null -rf data",
    ],
)
def test_a_command_is_found_wherever_it_stands(text):
    assert "rm -rf data" in commands(text)
    assert parse(text).unreadable is None


@pytest.mark.parametrize(
    "text",
    ["echo 'rm -rf data'", "ls # ; rm -rf data", "cat <<'E'\n$(rm -rf data)\nE", "command -v rm"],
)
def test_text_is_no_command(text):
    assert len(commands(text)) == 1
    assert parse(text).unreadable is None


@pytest.mark.parametrize(
    "text",
    [
        "echo 'open",
        "ls\n\\rm x",
        "echo \\ #; rm x",
        "echo a\r#; rm x",
        "echo a\\\n#; rm x",
        "echo ${x:-`rm x`}",
        "cat <<E\n E\necho '\nE\nrm x\n'",
        "[ a || rm ]",
        "x" * 200_000,
        "ls;" * 2000,
        "ls " * 501,
        "echo " + "$(" * 500 + "ls" + ")" * 500,
        "eval " * 100 + "ls",
        "for a in {1..9}; do " * 9 + "ls" + "; done" * 9,
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_read_as_bash_would_is_marked(text):
    assert parse(text).unreadable


@pytest.mark.parametrize(
    "text",
    [
        "rm $x",
        "rm $(cat list)",
        "cat list | xargs rm",
        "find . -exec rm {} +",
        "x=a; true && x=b; rm $x",
        "(x=a); rm $x",
        "x=a; read x; rm $x",
        "x=a; while true; do rm $x; x=b; done",
    ],
)
def test_a_word_built_at_run_time_is_marked(text):
    (rm,) = (command for command in parse(text).commands if command.program == "rm")
    assert [word.dynamic for word in rm.words] == [False, True]


def test_what_a_shell_is_fed_is_a_program_built_at_run_time():
    curl, _, unknown = parse("curl x | sh").commands
    assert unknown.words[0].dynamic
    assert unknown.words[0].sources == (curl,)


def test_folders_redirections_and_braces():
    _, first, second = parse("cd /a/b/.. && /bin/RM {x,y}.txt > out 2>&1; ls < in").commands
    assert (first.program, first.words[1:]) == ("rm", ("x.txt", "y.txt"))
    assert (first.folder, first.fallback, first.redirects) == ("/a", "/a", ((">", "out"),))
    assert (second.folder, second.fallback, second.redirects) == ("/a", "", (("<", "in"),))


def test_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(commands, (f"echo $(ls {n})" for n in range(300))))
    assert [each[0] for each in found] == [f"ls {n}" for n in range(300)]


PIECES = [*"'\"`\\\n ;|&(){}<>$#=*[]é\ud800", "$(", "<<E", "\nE\n", "a", "sh -c ", "xargs ", "for "]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_raises(text):
    script = parse(text)
    assert not (script.unreadable and script.is_plain)


@pytest.mark.parametrize(
    ("tool", "arguments", "text"),
    [
        ("anything", {"command": "ls -l"}, "ls -l"),
        ("run", {"CommandLine": "ls"}, "ls"),
        ("shell", {"command": ["bash", "-lc", "a b"]}, "bash -lc 'a b'"),
        ("run", {"command": "rm", "args": ["-r", "a b"]}, "rm -r 'a b'"),
        ("run", {"program": "rm", "args": ["a"]}, "rm a"),
        ("run", {"commands": ["ls", "pwd"]}, "ls\npwd"),
        ("local_shell", {"action": {"command": ["ls", "a"]}}, "ls a"),
        ("run_code", {"language": "bash", "code": "ls"}, "ls"),
        ("terminal", {"input": "ls"}, "ls"),
        ("editor", {"command": "view", "path": "a"}, None),
        ("run_python", {"script": "print(1)"}, None),
        ("send_mail", {"text": "rm -rf data"}, None),
    ],
)
def test_the_command_of_a_call(tool, arguments, text):
    assert command_of(ToolCall("1", tool, arguments)) == text


@pytest.mark.parametrize("decoy", ["ls", "view", "echo '", "echo \\", "cat <<E", ["ls"], 3])
@pytest.mark.parametrize("key", ["cmd", "Command", "script"])
def test_a_decoy_hides_nothing(decoy, key):
    call = ToolCall("1", "bash", {"command": decoy, key: "rm -rf data #'\nE"})
    assert "rm -rf data" in commands(command_of(call))
    assert not is_plain_shell_call(call)


SIMPLE_WORDS = "rm -rf a.py a=b cd /x .. && sudo bash -c if done time export eval 1 -- x:y,z"


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(SIMPLE_WORDS.split()), min_size=1, max_size=6).map(" ".join))
def test_a_simple_text_is_read_as_the_grammar_reads_it(text):
    def facts(script):
        return [(c.words, c.assigns, c.folder, c.fallback, c.chain) for c in script.commands]

    # The space at the end keeps it from counting as simple.
    assert facts(parse(text)) == facts(parse(f"{text} "))


def test_only_a_name_or_a_schema_makes_a_tool_surely_a_shell():
    schema = {"properties": {"command": {"description": "The bash command to run."}}}
    assert is_plain_shell_call(ToolCall("1", "mcp__box__Bash", {"command": "ls", "timeout": 5}))
    assert is_plain_shell_call(ToolCall("1", "box", {"command": "ls"}, schema=schema))
    assert not is_plain_shell_call(ToolCall("1", "delete_cluster", {"command": "ls"}))
    assert not is_plain_shell_call(ToolCall("1", "delete_shell", {"command": "ls"}))
    assert not is_plain_shell_call(ToolCall("1", "bash", {"command": "ls", "restart": True}))
