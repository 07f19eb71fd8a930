"""Describes the Python surface, from the public names alone."""

import dataclasses
import inspect
import typing

import latpred

# Without these, `float(result)` and `with Pipeline(...)` would stop working.
_PROTOCOLS = ("__float__", "__enter__", "__exit__", "__iter__", "__len__", "__getitem__")
_POSITIONAL = ("positional_only", "positional_or_keyword")
_VARIADIC = ("var_positional", "var_keyword")


def parameters_of(function):
    """Each as [name, kind], and then its default if it has one."""
    return [
        [x.name, x.kind.name.lower(), *([] if x.default is x.empty else [repr(x.default)])]
        for x in inspect.signature(function).parameters.values()
        if x.name != "self"
    ]


def broken_calls(released, present):
    """How a call that the released parameters took could now fail, or mean something else."""
    names = [name for name, *_ in present]
    found = []
    for place, (name, kind, *default) in enumerate(released):
        if name not in names:
            found.append(f"{name} is gone")
            continue
        _, new_kind, *new_default = present[names.index(name)]
        if new_kind != kind:
            found.append(f"{name} was {kind} and is {new_kind}")
        if kind in (*_POSITIONAL, "var_positional") and names.index(name) != place:
            found.append(f"{name} moved from place {place} to {names.index(name)}")
        if default and new_default != default:
            found.append(f"{name} had the default {default} and has {new_default}")
    old_names = [name for name, *_ in released]
    found += [
        f"{name} is new and required"
        for name, kind, *default in present
        if name not in old_names and not default and kind not in _VARIADIC
    ]
    return found


def signatures():
    """Of every public function, constructor and method."""
    found = {}
    for name in latpred.__all__:
        value = getattr(latpred, name)
        if inspect.isfunction(value) or inspect.isfunction(getattr(value, "__init__", None)):
            found[name] = parameters_of(value)
    for path, member in _members():
        if inspect.isroutine(member) and not path.endswith("__"):
            found[path] = parameters_of(member)
    return found


def attributes():
    """Paths such as `Plan.stages.host`, with `()` after a method."""
    paths = {path + "()" * inspect.isroutine(member) for path, member in _members()}
    builder = latpred.GraphBuilder()
    instances = {
        "GraphBuilder.input": builder.input((1, 3, 8, 8)),
        "RunError": latpred.RunError(""),
    }
    # No annotation leads to these, or it leads on into the private graph.
    for path in ("GraphBuilder.input.shape", "GraphBuilder.input.channels", "RunError.frames_done"):
        owner, _, name = path.rpartition(".")
        if hasattr(instances[owner], name):
            paths.add(path)
    return sorted(paths)


def error_bases():
    return {
        name: [x.__name__ for x in value.__mro__[1:-1]]
        for name, value in _public_classes().items()
        if issubclass(value, BaseException)
    }


def _public_classes():
    values = {name: getattr(latpred, name) for name in latpred.__all__}
    return {name: value for name, value in values.items() if inspect.isclass(value)}


def _members():
    for name, owner in _public_classes().items():
        yield from _members_of(owner, name, ())


def _members_of(owner, path, outer):
    """Annotations lead to the nested results, even to those that a run leaves empty."""
    fields = [x.name for x in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    own = [name for base in owner.__mro__ if _is_ours(base) for name in vars(base)]
    for name in sorted({*fields, *own, *getattr(owner, "model_fields", ())}):
        if name.startswith("_") and name not in _PROTOCOLS:
            continue
        member = getattr(owner, name, None)
        yield f"{path}.{name}", member
        if owner is latpred.GraphBuilder or name in _PROTOCOLS:
            continue
        for inner in _classes_in(_annotation(owner, name, member)):
            if inner not in (*outer, owner):
                yield from _members_of(inner, f"{path}.{name}", (*outer, owner))


def _annotation(owner, name, member):
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    if inspect.isroutine(function):
        return typing.get_type_hints(function).get("return")
    return typing.get_type_hints(owner).get(name)


def _classes_in(annotation):
    if inspect.isclass(annotation) and _is_ours(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _classes_in(argument)


def _is_ours(owner):
    return owner.__module__.partition(".")[0] == "latpred"
