"""Listings of the names that programs and scripts depend on."""

import ast
import json
import re

from programs import ROOT, generate, qloom, run

PACKAGE = ROOT / "python" / "qloom"
# Their constructors are not public.
MADE_BY_QLOOM = ("qloom.Quantized", "qloom.Repacked", "qloom.observers.Observer")


def _defined_in(library, *options):
    """Names that start with an underscore are the toolchain's."""
    lines = run("nm", "--defined-only", "--extern-only", *options, library).splitlines()
    names = [line.split()[2] for line in lines if len(line.split()) == 3]
    return sorted(name for name in names if not name.startswith("_"))


def symbols(build):
    """The shared library's exports, and any of the static one's that could clash with a user's."""
    yield from _defined_in(build / "libqloom.so", "--dynamic")
    for name in _defined_in(build / "libqloom.a"):
        if not name.startswith(("qloom_", "ql_")):
            yield f"libqloom.a has no prefix on {name}"


def _describe(node):
    name, inner = node.get("name", ""), node.get("inner", [])
    if node["kind"] == "EnumDecl":
        value = -1
        for constant in inner:
            given = [part["value"] for part in constant.get("inner", []) if "value" in part]
            value = int(given[0]) if given else value + 1
            yield f"{constant['name']} = {value}"
    elif node["kind"] == "RecordDecl" and name.startswith("qloom"):
        for position, member in enumerate(inner):
            yield f"{name} {position} {member['name']}: {member['type']['qualType']}"
    elif name.startswith("qloom") and not node["type"]["qualType"].endswith(name):
        yield f"{name}: {node['type']['qualType']}"


def headers(_build):
    """Prototypes, enumerators, and the members of structs in order, which fixes their layout."""
    includes = [f"--include={path}" for path in sorted((ROOT / "include").glob("*.h"))]
    tree = run("clang", "-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc", "/dev/null", *includes)
    for node in json.loads(tree)["inner"]:
        yield from _describe(node)


def bundle(build):
    _, header = generate(build, "ggml.q4_0")
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    prototypes = re.findall(r"^\w[\w *]*\bmy_\w+\(.*?\)(?=;)", header, re.MULTILINE | re.DOTALL)
    return [" ".join(prototype.split()) for prototype in prototypes]


def flags(build):
    for command in re.findall(r"^  (\w+) ", qloom(build, "--help"), re.MULTILINE):
        options = qloom(build, command, "--help").partition("\noptions:\n")[2]
        for option in re.findall(r"^ +((?:-\w, )?--[\w-]+(?: \S+)?)", options, re.MULTILINE):
            yield f"{command} {option}"
    for call in ast.walk(_parse("eval")):
        if isinstance(call, ast.Call) and ast.unparse(call.func) in ("add", "add_count"):
            names = [word.value for word in call.args if isinstance(word, ast.Constant)]
            if names := [name for name in names if str(name).startswith("-")]:
                yield f"qloom.eval {', '.join(names)}"


# Python is read, not imported, so that this needs neither the built package nor torch.


def _parse(module):
    return ast.parse((PACKAGE / f"{module}.py").read_text(encoding="utf-8"))


def _definition(module, name):
    """A class in a private module has the members of its bases there, which are not listed."""
    body = _parse(module).body
    for node in body:
        if getattr(node, "name", None) == name:
            bases = [ast.unparse(base) for base in getattr(node, "bases", [])]
            for base in body:
                if module.startswith("_") and getattr(base, "name", None) in bases:
                    node.body += base.body
            return node
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return _definition(node.module, name) if node.module else None
    raise LookupError(f"{module} lacks {name}")


def _signatures(prefix, node):
    if isinstance(node, ast.FunctionDef):
        for argument in ast.walk(node.args):
            argument.annotation = None
        is_property = any(ast.unparse(mark) == "property" for mark in node.decorator_list)
        yield prefix if is_property else f"{prefix}({ast.unparse(node.args)})"
        return
    yield prefix
    for member in node.body if isinstance(node, ast.ClassDef) else []:
        name = (
            member.target.id if isinstance(member, ast.AnnAssign) else getattr(member, "name", "_")
        )
        if not name.startswith("_") or (name == "__init__" and prefix not in MADE_BY_QLOOM):
            yield from _signatures(f"{prefix}.{name}", member)


def python(_build):
    for module in sorted(path.stem for path in PACKAGE.glob("*.py")):
        if module.startswith("_") and module != "__init__":
            continue
        prefix = f"qloom.{module}".removesuffix(".__init__")
        (names,) = (
            ast.literal_eval(node.value)
            for node in _parse(module).body
            if ast.unparse(node).startswith("__all__")
        )
        for name in names:
            yield from _signatures(f"{prefix}.{name}", _definition(module, name))
