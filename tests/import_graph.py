"""Which of gaplab's modules import which, inside functions and for type checking too.

grimp and import-linter stop at a name that a package exports lazily. Here it leads to the module
that defines it, and `import_module(f".package.{name}")` leads to all of that package.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = "gaplab"


def _module_name(root, file):
    parts = file.relative_to(root).with_suffix("").parts
    return ".".join([PACKAGE, *parts]).removesuffix(".__init__")


def _imported_names(file, package):
    """Dotted names, each of a module, of something in one, or with `*` of all in a package."""
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, level=level, names=names):
                start = resolve_name("." * level + (module or ""), package)
                yield from (f"{start}.{alias.name}" for alias in names)
            case ast.Attribute(value=ast.Name(id="gaplab"), attr=name):
                yield f"{PACKAGE}.{name}"
            case ast.Call(
                func=ast.Name(id="import_module"),
                args=[ast.JoinedStr(values=[ast.Constant(value=start), _]), *_],
            ) if start.strip("."):
                yield resolve_name(f"{start}*", package)


def _with_parents(name):
    parts = name.split(".")
    return {".".join(parts[:count]) for count in range(1, len(parts) + 1)}


def _lazy_exports(root, folders):
    """A package's stub lists what it imports on first use. This gives each such name's home."""
    exports = {}
    for folder in [root, *(root / name for name in folders)]:
        if (folder / "__init__.pyi").exists():
            package = _module_name(root, folder / "__init__.pyi")
            for name in _imported_names(folder / "__init__.pyi", package):
                exports[f"{package}.{name.rpartition('.')[2]}"] = name
    return exports


def import_graph(root: Path, folders):
    """For each module in `folders`, the others that importing or calling it can load."""
    files = {
        _module_name(root, file): file
        for name in folders
        for file in (root / name).rglob("*.py")
        # The notebooks are in no package: they are programs that use gaplab.
        if file.with_name("__init__.py").exists()
    }
    exports, graph = _lazy_exports(root, folders), {}
    for module, file in files.items():
        package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        graph[module] = set()
        for name in _imported_names(file, package):
            if name.endswith(".*"):
                graph[module] |= {other for other in files if other.startswith(name[:-1])}
            elif loaded := _with_parents(exports.get(name, name)) & files.keys():
                # A module's own packages are loaded before it, so they count only if it uses them.
                graph[module] |= {max(loaded, key=len)} | (loaded - _with_parents(module))
        graph[module].discard(module)
    return graph


def find_circle(graph):
    """The modules of one circle, each of which imports the next. Empty if there is none."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []
