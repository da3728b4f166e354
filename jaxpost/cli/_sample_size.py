"""`jaxpost sample-size`."""

import json
import math
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxpost as jp
from jaxpost.cli._options import PICTURES, AsJson, Family, plot_option, save_picture, text

_FORMS = "A point, as 0.2; a prior, as beta:1,1 or beta:1,1[0.2,1]; or a mixture, as 1*0.2+3*flat."
UNREACHABLE = 1


def sample_size(
    family: Family,
    hypothesis: Annotated[str, text("POINT|PRIOR", f"What evidence is sought for. {_FORMS}")],
    alternative: Annotated[str, text("POINT|PRIOR", "What it is held against.")],
    factor: Annotated[str, text("NUMBER", "The Bayes factor that is enough.")],
    power: Annotated[str, text("NUMBER", "The chance of reaching it that is wanted, as 0.8.")],
    truth: Annotated[
        str | None, text("POINT|PRIOR", "Where the data come from; the hypothesis by default.")
    ] = None,
    n_min: Annotated[str, text("NUMBER", "The least n allowed; 1 by default.")] = "1",
    n_max: Annotated[str | None, text("NUMBER", "The largest; 1e8 by default.")] = None,
    lookahead: Annotated[
        str | None,
        text(
            "NUMBER",
            "How many further sizes must reach the power too; by default, all that a tooth of the "
            "saw could take below it.",
        ),
    ] = None,
    picture: Annotated[
        Path | None, plot_option("Draw power against n in a PNG, SVG or PDF.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find how many observations give enough evidence. Exits with 1 if no number does."""
    given = {"hypothesis": hypothesis, "alternative": alternative, "truth": truth or hypothesis}
    data: Any = jp.files.build_family(family)
    design: Any = (
        data,
        *map(jp.files.build_point_or_prior, given, given.values()),
        jp.files.number("factor", factor),
    )
    typed = {"power": power, "n_min": n_min, "lookahead": lookahead, "n_max": n_max}
    goal = {
        name: jp.files.number(name, value) for name, value in typed.items() if value is not None
    }
    if picture:
        jp.files.check_writable("--plot", picture, PICTURES)

    found = jp.sample_size(*design, **goal)
    result = {
        name: getattr(found, name).item()
        for name in ("reachable", "n", "first_crossing", "probability", "best_n", "searched_to")
    }
    result = {name: None if value == -1 else value for name, value in result.items()}
    result["critical"] = found.critical
    if picture:
        save_picture(picture, lambda ax: _draw(ax, design, float(goal["power"]), result))
    if as_json:
        # JSON has no infinity.
        runs = [
            [x if math.isfinite(x) else str(x) for x in run] for run in result["critical"] or []
        ]
        print(json.dumps(result | {"critical": runs if result["reachable"] else None}))
    else:
        lines = _summary(result, goal, float(design[-1]), data.statistic_name)
        print("\n".join(textwrap.fill(line, 100) for line in lines))
    raise typer.Exit(0 if result["reachable"] else UNREACHABLE)


def _bound(x: float) -> str:
    """To ten digits, or in full if those could hide where it lies beside a distant centre."""
    return f"{x:.10g}" if abs(x) < 1e4 else repr(x)


def _range(low: float, high: float) -> str:
    if low == high:
        return _bound(low)
    if math.isinf(low):
        return "any number" if math.isinf(high) else f"at most {_bound(high)}"
    return f"at least {_bound(low)}" if math.isinf(high) else f"{_bound(low)} to {_bound(high)}"


def _summary(
    result: "jp.files.Table", goal: "jp.files.Table", factor: float, statistic: str
) -> list[str]:
    power, first = f"{float(goal['power']):.15g}", result["first_crossing"]
    chance = f"P(Bayes factor >= {factor:.10g}) = {result['probability']:.6g}"
    lines = []
    if first not in (None, result["n"]):
        lines.append(f"The power first reaches {power} at n = {first}, but falls back.")
    if not result["reachable"]:
        span = f" for {goal['lookahead']} more sizes" if "lookahead" in goal else ""
        kept = f" and kept{span}" if first else ""
        return [
            f"A power of {power} cannot be reached{kept} with n up to {result['searched_to']:,}.",
            *lines,
            f"The most is {chance}, at n = {result['best_n']:,}.",
        ]
    if "lookahead" in goal:
        checked = result["n"] + goal["lookahead"]
        later = f"is at least {power} as far as was checked, to n = {checked}"
    else:
        later = f"no later tooth of the saw takes it below {power}"
    ranges = " or ".join(_range(*run) for run in result["critical"])
    return [
        f"n = {result['n']}",
        f"There {chance}, and {later}.",
        *lines,
        f"The evidence is enough if the {statistic} of the observations is {ranges}.",
    ]


def _draw(ax: Any, design: Any, power: float, result: "jp.files.Table") -> None:
    n = result["n"] or result["best_n"]
    jp.plot.power(*design, n_max=min(max(3 * n // 2, n + 20), 10**9), ax=ax)
    ax.axhline(power, color="grey", linewidth=0.8)
    ax.scatter(n, result["probability"], color="C3", zorder=3)
    ax.set_title(f"n = {n}" if result["reachable"] else f"A power of {power:g} is out of reach")
