"""Prints the help of the given `callsheet` program, and of all its commands, as a page of Markdown."""

import re
import subprocess
import sys


def describe(program: str, words: list[str]) -> None:
    text = subprocess.run([program, *words, "--help"], stdout=subprocess.PIPE, text=True, check=True).stdout
    print(f"{'#' * (len(words) + 1)} {' '.join(['callsheet', *words])}\n\n```text\n{text}```\n")
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for command in re.findall(r"^  (\S+)", listed, re.MULTILINE):
        if command != "help":
            describe(program, [*words, command])


describe(sys.argv[1], [])
