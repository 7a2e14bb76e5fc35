"""Checks that no files of `src` import each other in a circle, and that each folder imports only from those before it.

An import counts toward the file that defines the name, however many `pub use` lines it passes through.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"
LIBRARY = [
    "record",
    "problem",
    "setting",
    "metrics",
    "wire",
    "disk",
    "table",
    "store",
    "raft",
    "node",
    "http",
    "layer",
    "api",
    "embedded",
    "gateway",
    "simulation",
]
COMMAND = ["support", "demo", "chaos", "cli"]

Module = tuple[str, ...]


def leaves(tree: str) -> Iterator[tuple[list[str], str]]:
    """Each path of a `use` tree, with the name that it is known by."""
    stack: list[list[str]] = [[]]
    for text, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        path, _, alias = text.strip().partition(" as ")
        steps = stack[-1] + [step for step in path.split("::") if step]
        if mark == "{":
            stack.append(steps)
        elif path:
            steps = steps[:-1] if steps[-1] == "self" else steps
            yield steps, alias or steps[-1]
        if mark == "}":
            stack.pop()


class Crate:
    def __init__(self, root: Path, skip: Path | None = None) -> None:
        self.files: dict[Module, Path] = {}
        for file in sorted(root.rglob("*.rs")):
            steps = file.relative_to(root).with_suffix("").parts
            if skip not in file.parents and "tests" not in steps:
                self.files[steps[:-1] if steps[-1] in ("mod", "lib", "main") else steps] = file
        self.code = {module: self.read(file) for module, file in self.files.items()}
        self.uses = {
            module: [(*leaf, bool(public)) for public, tree in self.statements(code) for leaf in leaves(tree)]
            for module, code in self.code.items()
        }

    @staticmethod
    def read(file: Path) -> str:
        code = re.split(r"^#\[cfg\((?:all\()?test\b.*\nmod \w+ \{", file.read_text(), flags=re.M)[0]
        return re.sub(r"^\s*//.*|^#\[cfg\(test\)\]\nuse .*", "", code, flags=re.M)

    @staticmethod
    def statements(code: str) -> list[tuple[str, str]]:
        return re.findall(r"^\s*(pub(?:\([\w: ]+\))? )?use ([^;]+);", code, flags=re.M)

    def resolve(self, module: Module, path: list[str]) -> tuple[Module, list[str]] | None:
        """The file that defines what `path` means in `module`, and the rest of the path. `None` for another crate's."""
        first, *rest = path
        if first in ("crate", "self", "super"):
            start = {"crate": (), "self": module, "super": module[:-1]}[first]
            return self.descend(start, rest)
        return self.descend(module, path) if (*module, first) in self.files else None

    def descend(self, module: Module, path: list[str]) -> tuple[Module, list[str]] | None:
        if path and path[0] == "super":
            return self.descend(module[:-1], path[1:])
        if path and (*module, path[0]) in self.files:
            return self.descend((*module, path[0]), path[1:])
        for steps, name, _ in self.uses[module]:
            if path and name == path[0]:
                return self.resolve(module, steps + path[1:])
        return module, path

    def imports(self, module: Module) -> set[Module]:
        code = re.sub(r"^\s*(pub(\([\w: ]+\))? )?use [^;]+;", "", self.code[module], flags=re.M)
        paths = [steps for steps, _, public in self.uses[module] if not public]
        known = {name: steps for steps, name, _ in self.uses[module]}
        for path in (text.split("::") for text in re.findall(r"(?<![\w:])(?<!\(in )[a-z_]\w*(?:::\w+)+", code)):
            paths.append(known.get(path[0], path[:1]) + path[1:])
        return {found[0] for path in paths if (found := self.resolve(module, path))} - {module}

    def faults(self, order: list[str]) -> Iterator[str]:
        graph = {module: self.imports(module) for module in self.files}
        for module, imported in graph.items():
            for other in imported:
                if module and other and order.index(other[0]) > order.index(module[0]):
                    yield f"{self.files[module]} imports from {self.files[other]}, whose folder comes later"
        while True:
            try:
                TopologicalSorter(graph).prepare()
                return
            except CycleError as error:
                circle = error.args[1]
                yield "a circle: " + " <- ".join(str(self.files[it].relative_to(SOURCE)) for it in circle)
                graph[circle[1]].discard(circle[0])


if __name__ == "__main__":
    found = [*Crate(SOURCE, SOURCE / "bin").faults(LIBRARY), *Crate(SOURCE / "bin/onceward").faults(COMMAND)]
    sys.exit("\n".join(found) or None)
