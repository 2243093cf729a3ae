"""The paper's notation for training protocols."""

import re
from typing import NamedTuple

from keras_contrast import _checks

_STAGE = re.compile(r"(R|[UD]c?)(\+L1|L1\+|\+)?")


class StageProtocol(NamedTuple):
    pretrained: bool
    discriminative: bool
    convolutional: bool
    fine_tuned: bool
    sparse_state: bool


def parse_protocol(protocol: str, stages: int) -> list[StageProtocol]:
    # The tables' own spelling, such as R_{L1}^+ or D_c⁺, is accepted too.
    text = re.sub(r"[\s_^{}]", "", str(protocol)).replace("⁺", "+")
    parts = _STAGE.findall(text)
    if not parts or "".join(map("".join, parts)) != text:
        raise _checks.invalid(
            "protocol",
            protocol,
            "R, U, D, Uc or Dc for each stage, each optionally followed by + or L1+, as in 'Dc+D+'",
        )
    if len(parts) != stages:
        raise _checks.invalid("protocol", protocol, f"for as many stages as the model's {stages}")
    return [
        StageProtocol(start != "R", start[0] == "D", "c" in start, "+" in rest, "L1" in rest)
        for start, rest in parts
    ]
