"""The code in the pages of the docs."""


def script_of(page):
    """The page's code, on the lines that it has in the page."""
    lines, inside = [], False
    for line in page.read_text().splitlines():
        lines.append(line if inside and line != "```" else "")
        inside = line == "```python" or (inside and line != "```")
    return "\n".join(lines)
