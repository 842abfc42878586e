"""Rewriting the fits of each released format as the next one holds them."""

import ast
import re
from collections.abc import Callable
from typing import Any

from sojourn.notes import LEFT_OUT, REMARK

Json = dict[str, Any]
_OF_ROBUST_ERRORS = "n_clusters", "df", "model_root", "plain_root"


def _to_version_2(fit: Json) -> Json:
    """Version 1 had no limits adjusted for skew."""
    fit["fields"]["skews"] = []
    fit["fields"]["estimate"]["fields"]["plain_root"] = None
    return fit


def _to_version_3(old: Json) -> Json:
    """Version 2 named classes, and each family kept its own account of time."""
    model = _as_call(old["fields"].pop("model"))
    fit = _without_classes(old)
    fit["model"], arguments = model, model["arguments"]
    fit["findings"] = {"region": fit.pop("region"), "skews": fit.pop("skews")}
    fit["clock"] = _clock(fit, arguments)
    robust = {name: fit["estimate"].pop(name) for name in _OF_ROBUST_ERRORS}
    fit["estimate"]["variance"] = robust if robust["n_clusters"] else None
    if "penalised_loglik" in fit:
        fit["estimate"]["penalty"] = fit.pop("penalised_loglik") - fit["estimate"]["loglik"]
    if motion := fit.pop("motion", None):
        fit |= {name: motion[name] for name in ("transitions", "exact_entry")}
    if model["name"] == "MultiState" and arguments["censored"]["items"] and not arguments["hidden"]:
        arguments["initial"] = False
    if "condition_on" in arguments:
        arguments["gaps"] = "drop"
    for problem in (*fit["estimate"]["problems"], *fit.get("unestimated", ())):
        problem["message"] = _note(problem["message"], REMARK)
    for equation in fit["equations"]:
        for variable in equation["encoder"]["variables"]:
            if variable["is_code"] and re.search("[&|~]", variable["text"]):
                variable["code"] = _as_python_reads(variable["text"])
    sample = fit["sample"]
    for note in sample["notes"]:
        if named := re.match(r"(Sampling|Frequency) weights (['\"].*?['\"])[,;] ", note):
            sample["weights"] = {"type": named[1].lower(), "column": ast.literal_eval(named[2])}
    sample["notes"] = [
        *(_note(text, REMARK) for text in sample["notes"]),
        *(_note(text, LEFT_OUT) for text in sample.pop("dropped")),
    ]
    return fit


# MIGRATIONS[v] rewrites a fit of version v as one of version v + 1.
MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: _to_version_2, 2: _to_version_3}


def _rewritten(node: Any, record: Callable[[str, Json], Json]) -> Any:
    if isinstance(node, list):
        return [_rewritten(item, record) for item in node]
    if not isinstance(node, dict):
        return node
    inner = {name: _rewritten(item, record) for name, item in node.get("fields", node).items()}
    return record(node["type"], inner) if "fields" in node else inner


def _without_classes(node: Json) -> Json:
    return dict(_rewritten(node, lambda _, fields: fields))


def _as_call(node: Json) -> Json:
    return dict(
        _rewritten(node, lambda name, fields: {"type": "call", "name": name, "arguments": fields})
    )


def _clock(fit: Json, arguments: Json) -> Json:
    """Those formats did not record which covariates ran with time, unless the model used that."""
    clock = {
        "time": fit.pop("time", "time"),
        "unit": fit.pop("time_unit", None),
        "origin": fit.pop("time_origin", None),
        "step": fit.get("motion", {}).get("step"),
        "steady": fit.pop("steady", []),
        "lag": fit.pop("lag", 0.0),
    }
    advancing = dict(arguments.get("advancing", {}).get("items", ()))
    if timing := fit.pop("timing", None):
        step = timing["step"]
        clock |= {"unit": timing["time_unit"], "origin": timing["origin"], "step": step}
        clock["time"] = timing["time"] or "time"
        advancing = {name: gain / step for name, gain in timing["clocks"]["items"]}
        if "memory" in fit:
            fit["lasting"] = timing["lasting"]
    return clock | {"advancing": {"type": "map", "items": [list(p) for p in advancing.items()]}}


def _note(text: str, kind: str) -> Json:
    """Without the rows and subjects that some notes named."""
    text = re.sub(r"(:| at) (rows?|lines?) \d.*?\.(?= [A-Z]|$)", ".", text)
    return {"type": "note", "text": text, "kind": kind}


def _as_python_reads(code: str) -> str:
    """With brackets, since `&` then bound tighter than `==`, and now binds as in R."""
    quoted = re.findall("`[^`]*`", code)
    for index, name in enumerate(quoted):
        code = code.replace(name, f"_quoted_{index}_")

    class Bracketed(ast.NodeTransformer):
        def generic_visit(self, node: ast.AST) -> ast.AST:
            node = super().generic_visit(node)
            is_logical = isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)
            return ast.Name(f"({ast.unparse(node)})") if is_logical else node

    code = ast.unparse(Bracketed().visit(ast.parse(code, mode="eval")))
    return re.sub(r"_quoted_(\d+)_", lambda found: quoted[int(found[1])], code)
