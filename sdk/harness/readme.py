"""A README's examples, pointed at the test cluster."""

import re
from pathlib import Path


def examples(addresses: dict, path: str, language: str) -> list[dict]:
    """Each code block in `language`, with the `text` block after it as its output."""
    text = Path(path).read_text(encoding="utf-8")
    for index, (gateway, api) in enumerate(zip(addresses["gateways"], addresses["apis"], strict=True), start=1):
        text = text.replace(f"http://127.0.0.1:808{index}", gateway).replace(f"127.0.0.1:809{index}", api)
    blocks = re.findall(rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", text, re.DOTALL | re.MULTILINE)
    return [{"code": code, "output": output} for code, output in blocks]
