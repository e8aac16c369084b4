"""Programs that run other programs, and where their own arguments end."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cco._gate.shell.model import Command, Word

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "csh", "tcsh"})


class Inner(NamedTuple):
    """What a wrapper runs: a program with its arguments, or else a shell text."""

    words: Sequence[Word] = ()
    text: Word | None = None
    remote: bool = False
    folder: Word | None = None


class _Wrapper(NamedTuple):
    valued: str = ""  # its options that take a value
    operands: int = 0  # that come before the command, such as a host
    joins: bool = False  # whether it hands its words to a shell as one text
    remote: bool = False
    text: str = ""  # its options whose value is a shell text
    folder: str = ""  # those whose value is where the command runs


_PLAIN = _Wrapper()
_SWITCH_USER = _Wrapper("-s --shell -g -G -u", 1, text="-c --command")
_CONTAINER = _Wrapper(
    "-e --env --env-file -u --user -w --workdir -v --volume -p --publish --name --network --net "
    "--mount --entrypoint --platform -m --memory --cpus -l --label -h --hostname --gpus --index "
    "--restart --add-host --cap-add --cap-drop --device --pid --volumes-from --shm-size --pull",
    operands=1,
    remote=True,
)
_POD = _Wrapper("-n --namespace -c --container --context --image", 1, remote=True)
_PACKAGE = _Wrapper("-p --package --from --with --python --spec", text="-c --call")
_PROJECT = _Wrapper(
    "-n --name -p --prefix --python --with --with-requirements --extra --group --project "
    "--package --env-file -e --environment",
    folder="--directory --cwd",
)
_WRAPPERS = {
    "sudo": _Wrapper(
        "-u --user -g --group -h --host -p --prompt -C -r -t -T -U -R", folder="-D --chdir"
    ),
    "doas": _Wrapper("-u -C"),
    "pkexec": _Wrapper("--user"),
    "su": _SWITCH_USER,
    "runuser": _SWITCH_USER._replace(operands=0),
    "env": _Wrapper("-u --unset -a", text="-S --split-string", folder="-C --chdir"),
    "timeout": _Wrapper("-s --signal -k --kill-after", 1),
    "time": _Wrapper("-f --format -o --output"),
    "nice": _Wrapper("-n --adjustment"),
    "ionice": _Wrapper("-c -n --class"),
    "stdbuf": _Wrapper("-i -o -e"),
    "exec": _Wrapper("-a"),
    "flock": _Wrapper("-w --timeout -E", 1, text="-c --command"),
    "chroot": _Wrapper("--userspec", 1, remote=True),
    "nsenter": _Wrapper("-t --target", remote=True),
    "strace": _Wrapper("-e -o -p -s"),
    "watch": _Wrapper("-n --interval", joins=True),
    "script": _Wrapper(operands=1, text="-c --command"),
    "xvfb-run": _Wrapper("-s --server-args -n"),
    "sshpass": _Wrapper("-p -f"),
    "systemd-run": _Wrapper("-u --unit -p --property"),
    "eval": _Wrapper(joins=True),
    "ssh": _Wrapper("-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w", 1, True, True),
    "vagrant ssh": _Wrapper(operands=1, remote=True, text="-c --command"),
    "adb shell": _Wrapper(joins=True, remote=True),
    "heroku run": _Wrapper("-a --app", joins=True, remote=True),
    "railway run": _Wrapper("-s --service -e --environment"),
    "tmux new": _Wrapper("-s -n -c", joins=True),
    "tmux new-session": _Wrapper("-s -n -c", joins=True),
    "tmux send-keys": _Wrapper("-t", joins=True),
    "screen": _Wrapper("-S"),
    "nix-shell": _Wrapper("-p", text="--run --command"),
    "aws-vault exec": _Wrapper(operands=1),
    "direnv exec": _Wrapper(operands=1),
    "dotenv": _Wrapper("-e -f"),
    **dict.fromkeys(("taskset", "chrt", "gosu", "su-exec"), _Wrapper(operands=1)),
    **dict.fromkeys(("nohup", "setsid", "command", "builtin", "busybox", "coproc"), _PLAIN),
    **dict.fromkeys(("unbuffer", "caffeinate", "fakeroot", "unshare", "proxychains"), _PLAIN),
    **dict.fromkeys(("cross-env", "bundle exec", "doppler run", "op run", "wsl"), _PLAIN),
    **dict.fromkeys(("npx", "bunx", "pnpx", "uvx", "pipx run", "npm exec"), _PACKAGE),
    **dict.fromkeys(("pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx"), _PACKAGE),
    **{f"{tool} run": _PROJECT for tool in ("uv", "poetry", "pipenv", "pdm", "hatch", "rye")},
    **{f"{tool} run": _PROJECT for tool in ("conda", "mamba", "micromamba", "pixi")},
    **{f"{tool} {verb}": _POD for tool in ("kubectl", "oc") for verb in ("exec", "run", "rsh")},
    **{
        f"{tool} {verb}": _CONTAINER
        for tool in ("docker", "podman", "nerdctl", "docker-compose", "lxc")
        for verb in ("exec", "run")
    },
}
_WITH_SUBCOMMAND = frozenset(name.split()[0] for name in _WRAPPERS if " " in name)
_BEFORE_SUBCOMMAND = "-n --namespace --context --kubeconfig -f --file -p -H --host --env-file -s"
_XARGS = _Wrapper("-a --arg-file -d --delimiter -E -I -L -n --max-args -P --max-procs -s -j --jobs")
_SHELL = _Wrapper("-o -O --rcfile --init-file")
_ASSIGNMENT = re.compile(r"\w+=")
_PYTHON = re.compile(r"python[\d.]*|py|pypy3?")


def inner_commands(command: Command) -> list[Inner]:
    program, arguments = command.program, command.words[1:]
    if program in SHELLS:
        return _of_shell(command)
    if program in ("xargs", "parallel"):
        return _of_xargs(command)
    if program in ("find", "fd", "fdfind"):
        return list(_of_find(command))
    if program in ("source", ".") and arguments and arguments[0].startswith(("<(", "/dev/stdin")):
        return (
            [Inner(text=_unknown(arguments[0].sources))] if arguments[0].sources else _fed(command)
        )
    if program in ("at", "batch"):
        return _fed(command)
    if program == "trap" and len(arguments) > 1:
        return [Inner(text=arguments[arguments[0] == "--"])]
    if program == "alias":
        return [Inner(text=w.with_text(w.partition("=")[2])) for w in arguments if "=" in w]
    if program in ("powershell", "pwsh", "cmd"):
        return _after(arguments, ("-c", "-command", "/c", "/k"))
    if program == "git" and "foreach" in arguments:
        return _after([w for w in arguments if w != "--recursive"], ("foreach",))
    if program == "command" and arguments[:1] in (("-v",), ("-V",)):
        return []
    if arguments[:1] == ("-m",) and _PYTHON.fullmatch(program):
        return [Inner(arguments[1:])] if arguments[1:] else []
    if program in _WITH_SUBCOMMAND:
        rest = _split(arguments, _Wrapper(_BEFORE_SUBCOMMAND))[1]
        if rest and rest[0] in ("compose", "container"):
            rest = _split(rest[1:], _Wrapper(_BEFORE_SUBCOMMAND))[1]
        program, arguments = f"{program} {rest[0] if rest else ''}", tuple(rest[1:])
    return _of_wrapper(command, arguments, _WRAPPERS[program]) if program in _WRAPPERS else []


def _split(words: Sequence[Word], wrapper: _Wrapper) -> tuple[dict[str, Word], Sequence[Word]]:
    """The wrapper's options with their values, and the words after its own."""
    valued = f"{wrapper.valued} {wrapper.text} {wrapper.folder}".split()
    options: dict[str, Word] = {}
    operands, at = wrapper.operands, 0
    while at < len(words):
        word = words[at]
        if word == "--":
            is_last = not operands or wrapper is _POD
            return options, words[at + 1 + (0 if is_last else operands) :]
        if word.startswith("--"):
            name, has_value, value = word.partition("=")
            at += name in valued and not has_value
            options[name] = word.with_text(value) if has_value else words[min(at, len(words) - 1)]
        elif word.startswith("-"):
            for end, letter in enumerate(word[1:], 2):
                options[f"-{letter}"] = word.with_text(word[end:])
                if f"-{letter}" in valued:
                    if end == len(word) and (at := at + 1) < len(words):
                        options[f"-{letter}"] = words[at]
                    break
        elif operands:
            operands -= 1
        elif wrapper.joins or not _ASSIGNMENT.match(word):
            break
        at += 1
    return options, words[at:]


def _of_wrapper(command: Command, arguments: Sequence[Word], wrapper: _Wrapper) -> list[Inner]:
    options, rest = _split(arguments, wrapper)
    folder = next((options[name] for name in wrapper.folder.split() if name in options), None)
    if texts := [options[name] for name in wrapper.text.split() if name in options]:
        return [Inner((), Word.joined([*texts, *rest], " "), wrapper.remote, folder)]
    if not rest:
        starts_shell = command.program in ("ssh", "su", "sudo", "chroot")
        return _fed(command, wrapper.remote) if starts_shell else []
    if wrapper.joins:
        return [Inner((), Word.joined(list(rest), " "), wrapper.remote, folder)]
    if "--entrypoint" in options:
        rest = [options["--entrypoint"], *rest]
    return [Inner(rest, None, wrapper.remote, folder)]


def _of_shell(command: Command) -> list[Inner]:
    options, rest = _split([w for w in command.words[1:] if not w.startswith("+")], _SHELL)
    if "-c" in options:
        return [Inner(text=rest[0])] if rest else []
    if rest and rest[0].startswith("<("):
        return [Inner(text=_unknown(rest[0].sources))]
    if "-n" in options or (rest and "-s" not in options and rest[0] != "/dev/stdin"):
        return []
    return _fed(command)


def _fed(command: Command, remote: bool = False) -> list[Inner]:
    """What a shell reads from its input."""
    if command.stdin is not None:
        return [Inner(text=command.stdin, remote=remote)]
    sources = [*command.fed_by, *(one for _, file in command.redirects for one in file.sources)]
    return [Inner(text=_unknown(sources), remote=remote)] if sources else []


def _unknown(sources: Sequence[Command]) -> Word:
    return Word.at_run_time("$INPUT", sources)


def _of_xargs(command: Command) -> list[Inner]:
    options, rest = _split(command.words[1:], _XARGS)
    items = [_unknown(command.fed_by)]
    if ":::" in rest:
        rest, items = rest[: rest.index(Word(":::"))], list(rest[rest.index(Word(":::")) + 1 :])
    elif command.stdin is not None and not command.stdin.dynamic:
        items = [Word(item) for item in command.stdin.split()]
    if command.program == "parallel" and not rest:
        return _fed(command) or [Inner(text=item) for item in items]
    mark = options.get("-I") or "{}"
    is_text = command.program == "parallel" and " " in rest[0]
    if not any(mark in word for word in rest):
        words = [*rest, *items] if rest else []
    else:
        words = _filled(rest, mark, items)
    if is_text:
        return [Inner(text=Word.joined(words, " "))]
    return [Inner(words)] if words else []


def _of_find(command: Command) -> Iterator[Inner]:
    starts = ("-exec", "-execdir", "-ok", "-okdir")
    found = [_unknown([command])]
    words: list[Word] | None = None
    for word in (*command.words, Word(";")):
        if words is None:
            is_start = word in (starts if command.program == "find" else ("-x", "-X", "--exec"))
            words = [] if is_start else None
        elif word == ";" or (word == "+" and words[-1:] == ["{}"]):
            if words:
                has_mark = command.program == "find" or "{}" in words
                yield Inner(_filled(words, "{}", found) if has_mark else [*words, *found])
            words = None
        else:
            words.append(word)


def _filled(words: Sequence[Word], mark: str, items: list[Word]) -> list[Word]:
    """With the items in place of the mark."""
    filled, sources = [], [source for item in items for source in item.sources]
    for word in words:
        if word == mark:
            filled += items
        elif mark in word:
            filled.append(Word.at_run_time(word.replace(mark, "${INPUT}"), sources))
        else:
            filled.append(word)
    return filled


def _after(words: Sequence[Word], marks: tuple[str, ...]) -> list[Inner]:
    at = next((at for at, word in enumerate(words) if word.lower() in marks), len(words))
    return [Inner(text=Word.joined(list(words[at + 1 :]), " "))] if words[at + 1 :] else []
