"""Measures the redactor's precision on Debian's source code, and its recall on planted credentials.

Usage: accuracy.py LABGUARD DIRECTORY PART [--list]

DIRECTORY was filled by fetch-sources, and PART is `tuning` or `held-out`. `--list` prints each masked line
and each missed credential on stderr.
"""

import hashlib
import random
import re
import string
import subprocess
import sys
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from credential_forms import SOURCE_FORMS, TEXT_FORMS

LANGUAGES = {
    ".php": "PHP",
    ".py": "Python",
    ".js": "JavaScript",
    ".java": "Java",
    ".rb": "Ruby",
    ".pl": "Perl",
    ".pm": "Perl",
    ".lua": "Lua",
    ".nse": "Lua",
    ".sh": "shell",
    ".sql": "SQL",
}
SHELL_SHEBANG = re.compile(rb"#! ?/(usr/)?bin/(env )?(ba)?sh\b")
MENTIONS_SECRET = re.compile(rb"passw|token", re.IGNORECASE)
MASK = b"[REDACTED"
VALUES_PER_FORM = 40


@dataclass
class SourceFile:
    name: str
    language: str
    text: bytes


def read_files(directory: Path) -> Iterator[tuple[str, bytes]]:
    for path in sorted(directory.rglob("*")):
        if path.is_symlink() or not path.is_file():
            continue
        if path.name == "src.zip":
            with zipfile.ZipFile(path) as archive:
                yield from ((f"{path}/{name}", archive.read(name)) for name in sorted(archive.namelist()))
        else:
            yield str(path), path.read_bytes()


def list_sources(directory: Path) -> list[SourceFile]:
    """Each distinct file once. A file with NUL bytes or CR line ends is not source text."""
    sources = {}
    for name, text in read_files(directory):
        language = "shell" if SHELL_SHEBANG.match(text) else LANGUAGES.get(Path(name).suffix)
        if language and b"\n" in text and b"\0" not in text:
            sources[hashlib.sha256(text).digest()] = SourceFile(name, language, text)
    return list(sources.values())


def redact(labguard: str, text: bytes) -> bytes:
    return subprocess.run([labguard, "redact"], input=text, capture_output=True, check=True).stdout


def measure_precision(labguard: str, sources: list[SourceFile], lists_lines: bool) -> None:
    """Each file is redacted alone, so that no other file supplies its context."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for source in sources:
        pairs = list(zip(source.text.split(b"\n"), redact(labguard, source.text).split(b"\n"), strict=True))
        masked = [after for before, after in pairs if after.count(MASK) > before.count(MASK)]
        file_counts = Counter(lines=len(pairs) - 1, masked=len(masked), changed=sum(a != b for a, b in pairs))
        if MENTIONS_SECRET.search(source.text):
            file_counts.update(topical_lines=len(pairs) - 1, topical_masked=len(masked))
        for language in (source.language, "All"):
            counts[language] += file_counts
        for line in masked if lists_lines else []:
            start = max(0, line.index(MASK) - 100)
            print(source.language, Path(source.name).name, line[start : start + 160], sep="\t", file=sys.stderr)
    print("| Language | Lines | Masked in 10,000 | In files that mention passwords or tokens | Any change |")
    print("|---|---|---|---|---|")
    for language in [*dict.fromkeys(LANGUAGES.values()), "All"]:
        count = counts[language]
        ratios = [("masked", "lines"), ("topical_masked", "topical_lines"), ("changed", "lines")]
        rates = " | ".join(f"{10_000 * count[part] / max(1, count[whole]):.1f}" for part, whole in ratios)
        print(f"| {language} | {count['lines']:,} | {rates} |")


def generate_values(directory: Path, generator: random.Random) -> dict[str, list[str]]:
    listed = (directory / "passwords/john-data/usr/share/john/password.lst").read_text().splitlines()
    words = [word for word in listed if len(word) >= 4 and not word.startswith("#!comment") and " " not in word]

    def generate_random(alphabet: str) -> list[str]:
        return ["".join(generator.choices(alphabet, k=generator.randint(10, 24))) for _ in range(5000)]

    alphanumeric = string.ascii_letters + string.digits
    return {
        "John the Ripper's common passwords": words,
        "Such a word, capitalised, with digits and a sign": [
            f"{word.capitalize()}{generator.randint(1, 2030)}{generator.choice('!#$%*')}" for word in words
        ],
        "Random letters and digits": generate_random(alphanumeric),
        "Random, with `!#$%*+-.?^_~`": generate_random(alphanumeric + "!#$%*+-.?^_~"),
    }


def measure_recall(labguard: str, directory: Path, sources: list[SourceFile], lists_lines: bool) -> None:
    """A credential counts as hidden only if a mask replaces all of it."""
    generator = random.Random(directory.name + str(len(sources)))
    hosts = {language: [s.text for s in sources if s.language == language] for language in SOURCE_FORMS}

    def is_hidden(form: str, value: str, preceding: bytes = b"") -> bool:
        output = redact(labguard, preceding + form.replace("VALUE", value).encode() + b"\n")
        planted = b"\n".join(output.split(b"\n")[preceding.count(b"\n") :]).decode()
        pieces = [value[:4], value[-4:]]
        is_masked = MASK.decode() in planted and all(planted.count(it) <= form.count(it) for it in pieces)
        if lists_lines and not is_masked:
            print("missed", repr(form.replace("VALUE", value)), repr(planted), sep="\t", file=sys.stderr)
        return is_masked

    def choose_preceding_lines(language: str) -> bytes:
        lines = generator.choice(hosts[language]).split(b"\n")
        return b"\n".join(lines[: generator.randint(1, min(len(lines), 400))]) + b"\n"

    print("| Values | In configuration, commands and tool output | As a literal inside real source code |")
    print("|---|---|---|")
    for family, values in generate_values(directory, generator).items():
        in_text = [is_hidden(form, value) for form in TEXT_FORMS for value in generator.sample(values, VALUES_PER_FORM)]
        in_source = [
            is_hidden(form, value, choose_preceding_lines(language))
            for language, forms in SOURCE_FORMS.items()
            for form in forms
            for value in generator.sample(values, VALUES_PER_FORM)
        ]
        cells = [f"{100 * sum(results) / len(results):.1f}% of {len(results):,}" for results in (in_text, in_source)]
        print(f"| {family} | {' | '.join(cells)} |")


def main() -> None:
    if len(sys.argv) < 4 or sys.argv[4:] not in ([], ["--list"]):
        raise SystemExit(__doc__)
    labguard, directory, lists_lines = sys.argv[1], Path(sys.argv[2]), len(sys.argv) > 4
    sources = list_sources(directory / sys.argv[3])
    if not sources:
        raise SystemExit(f"no source files in {directory / sys.argv[3]}; run scripts/bench/fetch-sources first")
    measure_precision(labguard, sources, lists_lines)
    print()
    measure_recall(labguard, directory, sources, lists_lines)


if __name__ == "__main__":
    main()
