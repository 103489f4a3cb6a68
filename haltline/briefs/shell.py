"""A `verify` command can hold values from rows and inputs.

A value is never part of the script that the shell reads. It goes into an environment variable, and its slot becomes a
reference to that variable, which the shell expands and does not parse. So the rough reading of the command that is made
here cannot turn a value into code.

That protection ends where the command hands text to a second shell, as `sh -c` and `eval` do, or to an interpreter, as
`python -c` does. `Script.reparsed` names the slots that can get there, and their values must be plain.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import dropwhile
from typing import NamedTuple

from haltline.briefs import interpreters
from haltline.briefs.slots import ITEM, SHAPE, fill

MOST_BYTES = 131_000  # Linux passes a program no longer text

# The shell never sees the backslash of an escaped slot.
_OTHER_TOKENS = rf"\\(?={SHAPE})|" + r"\\.?|\$\(|\|\||[<>]&|."
_ASSIGNMENT = re.compile(r"\w+=")
_SHELL = re.compile(r"(?:a|ba|c|da|fi|k|mk|rba|tc|ya|z)?sh|\$\{?(?:SHELL|BASH|SH|0)\b.*")
_COMMAND_OPTION = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command(=.*)?|--run", re.DOTALL)
_KEYWORDS = {"!", "{", "if", "then", "elif", "else", "while", "until", "do", "command", "builtin", "exec", "time"}
# Programs that run the program that a later word names.
_WRAPPERS = {"env", "timeout", "nice", "ionice", "nohup", "setsid", "stdbuf", "sudo", "doas", "xargs", "find", "flock"}
_WRAPPERS |= {"busybox", "chroot", "unshare", "sshpass", "docker", "podman", "kubectl"}
_WRAPPERS |= {"uv", "uvx", "poetry", "pipenv", "pdm", "hatch", "conda", "pixi", "npx", "pnpm", "yarn", "bundle"}
# These take any of their arguments for shell code. The last four do so through bash's arithmetic.
_EVALUATORS = {"eval", "trap", "alias", "ssh", "watch", "parallel", "let", "declare", "typeset", "(("}
_COMPARISONS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"}
_WITH_COMMAND_OPTION = {"su", "runuser", "sg", "flock", "script", "nix-shell"}


class Parser(NamedTuple):
    """A Parser is a program that would read a slot's value as code."""

    name: str
    is_shell: bool

    def takes(self, value: str) -> bool:
        """A sign that means nothing to a shell, such as + or a comma, is an operator in other languages."""
        return bool(re.fullmatch(r"[\w@%+=:,./-]+" if self.is_shell else r"[\w./]+", value))

    def advice(self, slot: str) -> str:
        if self.is_shell:
            safe, example = "_@%+=:,./-", "sh -c 'grep -e \"$1\" notes' sh"
        else:
            safe, example = "_./", "python3 -c 'import sys; print(sys.argv[1])'"
        return f"only letters, digits and {safe} are safe there. Pass it as an argument, as in {example} {slot}"


@dataclass(frozen=True)
class Script:
    text: str
    pattern: re.Pattern[str]  # of the slots that are filled
    slots: tuple[re.Match[str], ...]
    quotes: tuple[str, ...]  # the quote, if any, that is open at each slot
    reparsed: dict[int, Parser]  # by the slot's number

    def shown(self, values: Sequence[str]) -> str:
        """The command reads as a person would type it. Stored fingerprints hold this text, so it must never change."""
        pairs = zip(self.quotes, values, strict=True)
        return self._filled([quote + shlex.quote(value) + quote for quote, value in pairs])

    def runnable(self, values: Sequence[str]) -> tuple[str, dict[str, str]]:
        variables = {f"HALTLINE_SLOT_{number}": value for number, value in enumerate(values, 1)}
        references = []
        for name, quote in zip(variables, self.quotes, strict=True):
            reference = f'${{{name}+"${name}"}}'  # one whole word, in double quotes or out of them
            references.append(f"'{reference}'" if quote == "'" else reference)
        return self._filled(references), variables

    def _filled(self, texts: Sequence[str]) -> str:
        remaining = iter(texts)
        return fill(self.text, self.pattern, lambda _: next(remaining))


@lru_cache(maxsize=1024)
def script(text: str, pattern: re.Pattern[str] = ITEM) -> Script:
    commands, quotes = _read(text, pattern)
    return Script(text, pattern, tuple(pattern.finditer(text)), tuple(quotes), _reparsed(text, commands, pattern))


def mistake(text: str, pattern: re.Pattern[str] = ITEM) -> str | None:
    slots = list(pattern.finditer(text))
    before = text[: slots[-1].start()] if slots else ""
    if re.search(r"`|<<|\$\(\(|\$\{[^}]*$|\$'|(?:^|\s)#", before):
        return f"{slots[-1][0]} cannot be quoted safely after backquotes, <<, $((, ${{, $' or a comment"
    for slot in slots:
        if text[: slot.start()].endswith(("\\", "$")):
            return f"{slot[0]} cannot be quoted safely right after a backslash or a $"
    return None


@dataclass
class _Word:
    text: str = ""  # without its quotes
    slots: list[int] = field(default_factory=list)
    has_variable: bool = False

    @property
    def program(self) -> str:
        return self.text if self.text.startswith("$") else self.text.rpartition("/")[2]


@dataclass
class _Command:
    parent: "_Command | None" = None  # the one in whose brackets it stands
    words: list[_Word] = field(default_factory=lambda: [_Word()])
    quote: str = ""
    is_captured: bool = False  # its output goes into a pipe, or into a word

    def enclosing_words(self) -> Iterator[_Word]:
        yield self.words[-1]
        if self.parent:
            yield from self.parent.enclosing_words()


def _read(text: str, pattern: re.Pattern[str] = ITEM) -> tuple[list[_Command], list[str]]:
    current = _Command()
    commands, quotes = [current], list[str]()
    for match in re.finditer(f"{pattern.pattern}|{_OTHER_TOKENS}", text, re.DOTALL):
        token, word = match[0], current.words[-1]
        if token.startswith("{{"):
            for each in current.enclosing_words():
                each.slots.append(len(quotes))
            quotes.append(current.quote)
            word.text += "_"
        elif current.quote == "'":
            word.text += token.removesuffix("'")
            if token.endswith("'"):
                current.quote = ""
        elif token == "$(" or (token == "(" and not current.quote):
            current = _Command(current, is_captured=token == "$(")
            commands.append(current)
            if text[match.start() - 1 : match.end()] == "((":
                current.words.insert(0, _Word("(("))
        elif token == "$":
            word.text += token
            for each in current.enclosing_words():
                each.has_variable = True
        elif token == current.quote:
            current.quote = ""
        elif current.quote or token.startswith("\\"):
            word.text += token.removeprefix("\\").strip("\n")
        elif token in ("'", '"'):
            current.quote = token
        elif token == ")" and current.parent:
            current = current.parent
            if text[: match.start()].rstrip().endswith("(") and not current.quote:  # a function's body follows
                current = _Command(current.parent)
                commands.append(current)
        elif token in (";", "&", "|", "||", "\n", ")"):
            current.is_captured |= token == "|"
            current = _Command(current.parent)
            commands.append(current)
        elif token in (" ", "\t"):
            current.words.append(_Word())
        else:
            word.text += token
    for command in commands:
        command.words = [word for word in command.words if word.text or word.slots or word.has_variable]
    return commands, quotes


def _reparsed(text: str, commands: list[_Command], pattern: re.Pattern[str]) -> dict[int, Parser]:
    every_slot = range(len(pattern.findall(text)))
    if re.search(r"\$\(.*\bcase\b.*\bin\b.*\{\{", text, re.DOTALL):  # its unpaired brackets mislead `_read`
        return dict.fromkeys(every_slot, Parser('"case" inside $(...)', is_shell=False))
    found: dict[int, Parser] = {}
    for command in commands:
        for parser, code, takes_more in _parsers(command):
            slots = [slot for word in code for slot in word.slots]
            if takes_more or any(word.has_variable for word in code):
                is_compound = re.search(r"\(\s*\)|[})]\s*\||\b(?:done|fi|esac)\s*\|", pattern.sub("", text))
                slots += every_slot if is_compound else _passed_on(commands)
            if parser.is_shell and any(_runs_what_it_is_given(word.text) for word in code):
                slots += [slot for word in command.words for slot in word.slots] + _passed_on(commands)
            strictest = _interpreter_in(code) if parser.is_shell else parser
            for slot in slots:
                if slot not in found or found[slot].is_shell:
                    found[slot] = strictest or parser
    return found


def _parsers(command: _Command) -> Iterator[tuple[Parser, list[_Word], bool]]:
    """Each parser comes with the words that it takes for code, and whether it takes code from its input as well."""
    words = list(dropwhile(lambda word: word.text in _KEYWORDS or _ASSIGNMENT.match(word.text), command.words))
    for name, code, takes_more in _second_shells(words):
        yield Parser(name, is_shell=True), code, takes_more
    for place, word in enumerate(words):
        rest = words[place + 1 :]
        is_run = place == 0 or words[0].program in _WRAPPERS
        if is_run and (found := interpreters.code_of(word.program, [each.text for each in rest])):
            code = [rest[number] for number in found.arguments]
            is_filled_in = words[0].program == "xargs" and any(each.text[:2] in ("-I", "-i") for each in words[:place])
            yield Parser(found.name, is_shell=False), code, found.reads_input or is_filled_in


def _interpreter_in(code: list[_Word]) -> Parser | None:
    """A second shell's script, which may start at any of these words, may put a value into an interpreter's code."""
    scripts = (" ".join(word.text for word in code[start:]) for start in range(len(code)))
    for command in (command for text in scripts for command in _read(text)[0]):
        for parser, words, _ in _parsers(command):
            if found := _interpreter_in(words) if parser.is_shell else parser:
                return found
    return None


def _second_shells(words: list[_Word]) -> Iterator[tuple[str, list[_Word], bool]]:
    for place, word in enumerate(words):
        name, rest = word.program, words[place + 1 :]
        is_run = place == 0 or words[0].program in _WRAPPERS
        is_fed = any(earlier.program == "xargs" for earlier in words[:place])
        has_option = any(_COMMAND_OPTION.fullmatch(each.text) for each in rest)
        if _SHELL.fullmatch(name):
            options, operands = _split_options(rest)
            if any(_COMMAND_OPTION.fullmatch(option.text) for option in options):
                is_filled_in = is_fed and (not operands or any(each.text[:2] in ("-I", "-i") for each in words))
                yield f"{name} -c", options + operands[:1], is_filled_in
                return  # the other words are its script's arguments
            elif is_run and (not operands or operands[0].text == "/dev/stdin" or "-s" in (o.text for o in options)):
                yield name, [], True
        elif is_run and name in _WITH_COMMAND_OPTION and has_option:
            yield f"{name} -c", rest, is_fed
        elif is_run and name in _EVALUATORS and not word.text.startswith("."):
            yield name, rest, is_fed or name in ("ssh", "parallel")
        elif is_run and name == "[[" and any(each.text in _COMPARISONS for each in rest):
            yield name, rest, False


def _split_options(words: list[_Word]) -> tuple[list[_Word], list[_Word]]:
    options: list[_Word] = []
    previous = ""
    for place, word in enumerate(words):
        takes_this = re.fullmatch(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file|\d*[<>]+", previous)
        if word.text.startswith(("-", "+")):
            options.append(word)
        elif not takes_this and not re.match(r"\d*[<>]", word.text):
            return options, words[place:]
        previous = word.text
    return options, []


def _passed_on(commands: list[_Command]) -> list[int]:
    """A slot is passed on if its value may go into a variable or a pipe."""
    slots = []
    for command in commands:
        passes_all = command.is_captured or any(word.text in ("for", "set") for word in command.words[:2])
        for word in command.words:
            if passes_all or _ASSIGNMENT.match(word.text):
                slots += word.slots
    return slots


def _runs_what_it_is_given(code: str) -> bool:
    for command in _read(code)[0]:
        for parser, words, takes_more in _parsers(command):
            if takes_more or any(word.has_variable for word in words):
                return True
            if parser.is_shell and any(_runs_what_it_is_given(word.text) for word in words):
                return True
    return False
