"""Adds the references to the site, and the source files that its pages link to."""

import logging
import posixpath
import re
import runpy
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
RUST = "rust/callsheet/index.html"
LINK = re.compile(r"(?<=\]\()[^():#\s]+(?=\))")
REMOTE_RESOURCE = re.compile(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="((?:https?:)?//[^"]*)')
BORROWED = {"CancelledError": "concurrent.futures.CancelledError", "TimeoutError": "TimeoutError"}

log = logging.getLogger("mkdocs.hooks")
# This file imports nothing until a name is used, so the native module need not be built.
package = runpy.run_path(str(ROOT / "python/callsheet/__init__.py"))
# The package itself has all the names of `errors`.
LIBRARIES = [f"callsheet.{name}" for name in package["_PUBLIC_MODULES"] if name != "errors"]


def on_config(config):
    references = [{"Python": [{module: f"reference/{module}.md"} for module in ("callsheet", *LIBRARIES)]}]
    if Path(config.docs_dir, RUST).exists():
        references = [{"Commands": "commands.md"}, *references, {"Rust": RUST}]
    next(section["Reference"] for section in config.nav if "Reference" in section)[:0] = references


def on_files(files, config):
    for page in files.documentation_pages():
        for link in LINK.findall(page.content_string):
            path = _resolved(link, page)
            if not files.get_file_from_path(path) and not files.get_file_from_path(_as_text(path)):
                source = ROOT / path
                if source.is_file():
                    files.append(File.generated(config, _as_text(path), abs_src_path=str(source)))

    names = "\n\n".join(_entry(name) for name in package["__all__"] if not name.startswith("_"))
    pages = {"callsheet": f"# callsheet\n\n{package['__doc__']}\n\n{names}\n"}
    options = "    options: {heading_level: 1, show_root_full_path: true}"
    pages |= {module: f"::: {module}\n{options}\n" for module in LIBRARIES}
    for module, text in pages.items():
        files.append(File.generated(config, f"reference/{module}.md", content=text))


def on_page_markdown(markdown, page, config, files):
    def relink(match):
        is_source = files.get_file_from_path(_as_text(_resolved(match[0], page.file)))
        return _as_text(match[0]) if is_source else match[0]

    return LINK.sub(relink, markdown)


def on_post_page(output, page, config):
    for address in REMOTE_RESOURCE.findall(output):
        log.warning("%s loads %s from another host", page.file.src_uri, address)
    # Docstrings announce an example with two colons.
    return output.replace("::</p>", ":</p>")


def _entry(name):
    return f"## {name}\n\nPython's own `{BORROWED[name]}`." if name in BORROWED else f"::: callsheet.{name}"


def _resolved(link, page):
    return posixpath.normpath(posixpath.join(posixpath.dirname(page.src_uri), link))


def _as_text(path):
    """A browser shows a file with this ending, and would download most others."""
    return f"{path}.txt"
