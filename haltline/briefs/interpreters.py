"""Some arguments of a well-known interpreter are its code, and the others are data that this code is given."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Code(NamedTuple):
    name: str  # as in "python -c"
    arguments: list[int]  # by their numbers
    reads_input: bool = False  # it was given no code, so it runs what is piped into it


class _Interpreter(NamedTuple):
    """Each text is a regular expression."""

    program: str
    code_option: str  # the code follows it, as the same word or as the next
    other_option: str = ""  # an option whose value, in the next word, is data
    file_option: str = ""  # an option whose value names the code's file
    # What a word is that is no option's value: the name of a script, after which all is that script's data; the
    # code itself, if it is the first; or the name of a database, after which there may be code.
    operand: str = "script"


_INTERPRETERS = [
    _Interpreter(r"(?:python|pypy|ipython)[\d.]*|\$\{?PYTHON\w*\}?", r"-[bBdEiIOPqsSuv]*c", "-[WX]", "-m"),
    _Interpreter(
        r"node(?:js)?|bun|tsx|ts-node", r"-[ep]e?|--eval|--print", "-r|--require|--import|--input-type", "--test"
    ),
    _Interpreter(r"deno", r"eval"),
    _Interpreter(r"perl[\d.]*|ruby[\d.]*", r"-[0-9almnpstwWT]*[eE]", "-[IrM]"),
    _Interpreter(r"php[\d.]*", r"-[rBRE]", "-d", "-f"),
    _Interpreter(r"Rscript|R|julia|lua[\d.]*|luajit|osascript|elixir|groovy", r"-[eE]|--eval"),
    _Interpreter(r"pwsh|powershell", r"-(?i:command|c)", "", "-(?i:file)"),
    _Interpreter(r"[gmn]?awk", r"-e|--source", "-[vF]", "-f|--file", "code"),
    _Interpreter(r"g?sed", r"-[nrEsuz]*e|--expression", "", "-f|--file", "code"),
    _Interpreter(r"[jy]q", r"--expression", "--indent", "-f|--from-file", "code"),
    _Interpreter(r"psql", r"-[AqtXx]*c|--command", "", "-f|--file", "database"),
    _Interpreter(r"mysql|mariadb", r"-[BNs]*e|--execute", "", "", "database"),
    _Interpreter(r"mongosh|mongo|clickhouse(?:-client)?", r"--eval|--query|-q", "", "-f|--file", "database"),
    _Interpreter(r"sqlite3?|duckdb", r"-cmd|-c|-s", "-separator|-init", "", "database, then code"),
]
_JQ_PAIRS = {"--arg", "--argjson", "--slurpfile", "--rawfile"}  # each is followed by a name and its value


def code_of(program: str, arguments: Sequence[str]) -> Code | None:
    if re.fullmatch("g?make", program):  # its variables are pasted into shell commands
        assignments = [number for number, word in enumerate(arguments) if re.match(r"\w+[:+?]?=|--eval", word)]
        return Code(f"a variable of {program}", assignments) if assignments else None
    for interpreter in _INTERPRETERS:
        if re.fullmatch(interpreter.program, program):
            return _code(interpreter, program, arguments)
    return None


def _code(interpreter: _Interpreter, program: str, arguments: Sequence[str]) -> Code | None:
    name, code, operands, has_file = program, [], [], False
    number = 0
    while number < len(arguments):
        word, length = arguments[number], 1
        if option := re.match(interpreter.code_option, word):
            length = 2 if option.end() == len(word) else 1
            name = f"{program} {option[0]}"
            code.append(number + length - 1)
        elif interpreter.file_option and re.match(interpreter.file_option, word):
            has_file = True
            if interpreter.operand == "script":
                break
        elif word in _JQ_PAIRS:
            length = 3
        elif re.fullmatch(interpreter.other_option, word) or re.fullmatch(r"\d*[<>]+", word):
            length = 2
        elif word in ("-", "--") and interpreter.operand == "script":
            break
        elif not re.match(r"-|\d*[<>]", word):
            operands.append(number)
            if interpreter.operand == "script":
                has_file = not code
                break
        number += length
    if interpreter.operand == "code" and not (code or has_file):
        code = operands[:1]
    elif interpreter.operand == "database, then code":
        code += operands[1:]
    code = [number for number in code if number < len(arguments)]
    if code:
        return Code(name, code)
    return None if has_file else Code(program, [], reads_input=True)
