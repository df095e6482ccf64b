"""The protos' comments. Descriptors lack them, but the type stubs hold them as docstrings."""

import ast
from collections.abc import Iterator
from importlib.resources import files
from inspect import cleandoc
from itertools import pairwise

from nearfold import v1


def proto_comments() -> dict[str, str]:
    """Each comment by the full name of what it describes, such as `nearfold.v1.Items.ids`."""
    stubs = (file for file in files(v1).iterdir() if file.name.endswith(".pyi"))
    modules = (ast.parse(stub.read_bytes()) for stub in stubs)
    return dict(entry for module in modules for entry in _docstrings(module, v1.__name__))


def _docstrings(scope: ast.Module | ast.ClassDef, prefix: str) -> Iterator[tuple[str, str]]:
    for node, following in pairwise([*scope.body, None]):
        match node, following:
            case ast.ClassDef() | ast.FunctionDef() as definition, _:
                name = f"{prefix}.{definition.name.removesuffix('Servicer')}"
                if text := ast.get_docstring(definition):
                    yield name, text
                if isinstance(definition, ast.ClassDef):
                    yield from _docstrings(definition, name)
            case ast.AnnAssign(target=ast.Name(field)), ast.Expr(ast.Constant(str(comment))):
                yield f"{prefix}.{field}", cleandoc(comment)
