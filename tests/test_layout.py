"""What lint-imports cannot check of the source."""

import ast
from collections import Counter

from support import ROOT

# A step's class is looked up by its name, in the file of its API.
FILES = [file for file in (ROOT / "transforms_bench").rglob("*.py") if file.parent.name != "tasks"]


def test_no_two_classes_share_a_name():
    nodes = [node for file in FILES for node in ast.parse(file.read_bytes()).body]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert len(names) > 100 and not [name for name, count in names.items() if count > 1]
