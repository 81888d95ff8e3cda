"""Keeping text as text. Bash, #SBATCH lines and Slurm's file names each have rules of their own."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path


def shell(words: Iterable[object]) -> str:
    """The words as one line of bash."""
    return " ".join(map(_shell_word, map(str, words)))


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # sbatch refuses a script with CR LF in it, and a newline could begin what it takes for a directive.
    escaped = os.fsencode(word).decode("latin-1").encode("unicode_escape").decode()
    return "$'" + escaped.replace("'", r"\'") + "'"


def directive(option: str) -> str:
    """One option as an #SBATCH line, or as a comment where no such line can hold it."""
    # sbatch takes either word, anywhere in a line, for the start of another job.
    if not option.isprintable() or re.search("hetjob|packjob", option, re.IGNORECASE):
        return f"# Given on sbatch's command line only: {shell([option])}"
    if shlex.quote(option) == option:
        return f"#SBATCH {option}"
    name, equals, value = option.partition("=") if option.startswith("--") else ("", "", option)
    return f'#SBATCH {name}{equals}"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def file_pattern(path: Path) -> str:
    """Slurm expands % in a log's name, unless the name has a backslash, which it then takes as an escape."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")
