"""The type of `qualityMap`."""

import re
from typing import Annotated

from pydantic import BeforeValidator

_QUALITIES = {"good": 192, "uncertain": 64, "bad": 0}


def _quality_code(given: object) -> int:
    text = str(given).strip().casefold()
    if text in _QUALITIES:
        return _QUALITIES[text]
    if re.fullmatch("[0-9]{1,5}", text) and int(text) < 2**16:
        return int(text)
    raise ValueError(f'"{given}" is not a quality. Give "good", "uncertain", "bad", or an OPC code such as 192.')


QualityMap = dict[str, Annotated[int, BeforeValidator(_quality_code)]]
MAP_WITHOUT_COLUMN = "qualityMap needs a qualityColumn. Name the column whose values it translates."
