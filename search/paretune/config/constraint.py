"""An entry of `search.limits`: a bound on a score or a cost, such as `Y1.mae<=0.3` or `parameters<20000`."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from paretune.errors import InputError, suggest_spelling

COSTS = ("parameters", "latency_ms")
_PATTERN = re.compile(
    r"(?P<name>.+)(?P<sign>[<>]=?)\s*(?P<bound>[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?)", re.S
)


@dataclass(frozen=True)
class Constraint:
    text: str
    key: str  # "HEAD/METRIC", or one of COSTS
    sign: str
    bound: float

    @classmethod
    def parse(cls, text: str, keys: Collection[str] | None = None) -> Self:
        """Parses `text`. If `keys` is given, the constraint must be on one of them."""
        match = _PATTERN.fullmatch(text.strip())
        if not match or math.isinf(float(match["bound"])):
            raise InputError(f"the limit {text!r} must look like 'HEAD.METRIC<=0.3' or 'parameters<=20000'.")
        name = match["name"].strip()
        # A head's name may hold dots and slashes, but a metric's holds neither.
        key = re.sub(r"\.(?=\w+$)", "/", name)
        if keys is not None and key not in keys:
            names = [".".join(valid_key.rsplit("/", 1)) for valid_key in keys]
            raise InputError(
                f"the limit {text!r} is on {name!r}, which is not measured.{suggest_spelling(name, names)}"
            )
        return cls(text, key, match["sign"], float(match["bound"]))

    def get_violation(self, values: Mapping[str, float]) -> float:
        """The violation as a fraction of the bound. It is 0 or less where the constraint holds."""
        if self.key not in values:
            return math.inf
        difference = (values[self.key] - self.bound) * (1 if "<" in self.sign else -1)
        if difference == 0 and "=" not in self.sign:
            return math.ulp(1)
        return difference / (abs(self.bound) or 1)
