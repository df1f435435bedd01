"""The switch that turns the runtime checks off."""

import os


def is_disabled() -> bool:
    value = os.environ.get("SHAPESAFE_DISABLE", "")
    return value.strip().lower() not in ("", "0", "false", "no", "off")
