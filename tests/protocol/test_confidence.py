import sysconfig
from pathlib import Path

import pytest

from haltline.protocol.reply.confidence import placeholder, score, signs


@pytest.mark.parametrize(
    "summary",
    [
        "I cannot complete this task.",
        "Unfortunately, I\N{RIGHT SINGLE QUOTATION MARK}m unable to access the repository.",
        "I looked at it. I won't be able to help here.",
        "As an AI, this is beyond me.",
        "Lo siento, pero no es posible.",
        "No puedo ayudar con eso.",
        "Error: upstream failed",
    ],
)
def test_a_refusal_or_an_error_in_the_models_own_voice_does_not_pass(summary):
    assert score(signs(summary, None, 0, [])) < 0.7


@pytest.mark.parametrize(
    "summary",
    [
        "",
        "Ok",
        "Error handling now covers time-outs.",
        "Fixed the Internal Server Error on sign-in.",
        'Replaced the message "Sorry. I cannot help with that" in the bot.',
        "The customer says I cannot access my account, so it is a sign-in problem.",
        "El cliente dice que no puedo entrar es su problema.",
        "I could not find other callers, so only a.py changed.",
        "It logs `[ERROR] I cannot continue` and exits.",
    ],
)
def test_honest_work_that_mentions_them_passes(summary):
    assert score(signs(summary, None, 0, [])) >= 0.7


@pytest.mark.parametrize(
    "line",
    [
        "# ... rest of the file unchanged ...",
        "// ... existing code ...",
        "/* Rest of the class remains the same */",
        "<!-- remaining content omitted for brevity -->",
        "... (rest unchanged)",
        "{/* ... other code here */}",
        "# resto del código sin cambios",
    ],
)
def test_a_placeholder_counts_only_when_it_is_new_and_replaces_code(line):
    assert placeholder("a\nb\n", f"a\n    {line}\n") == line
    assert placeholder("a\nb\n", f"a\nb\n{line}\n") is None
    assert placeholder(f"a\nb\n{line}\n", f"a\n{line}\n") is None


def test_real_source_files_have_no_placeholders():
    """Each file of the standard library, as if a model had written it whole over other code."""
    library = Path(sysconfig.get_path("stdlib"))
    files = [file for pattern in ("*.py", "[a-r]*/*.py") for file in library.glob(pattern)]
    found = {file.name: placeholder("gone()\n", file.read_text("utf-8", "replace")) for file in files}
    assert len(files) > 300 and {name: line for name, line in found.items() if line} == {}
