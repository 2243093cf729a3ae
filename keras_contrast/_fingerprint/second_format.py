"""Reading the descriptions that checkpoints and searches of format 2 hold."""

from typing import Any

from keras_contrast._fingerprint.comparison import UNKNOWN


def upgraded(old: Any, new: Any) -> Any:
    """A description of format 2 in today's form. `new` tells what each part stands for."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(upgraded, old, new))
    if isinstance(new, dict) and new.get("class") == "stream":
        # It had the same checksum, or else the stream's definition.
        if isinstance(old, str) and not old.startswith("(") and new["samples"] != UNKNOWN:
            return {**new, "samples": old}
        return {**new, "samples": UNKNOWN} if isinstance(old, dict) else old
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return UNKNOWN if new == UNKNOWN else old
    if "hash" in new:
        return {"class": old.get("class"), "hash": UNKNOWN}
    result = {key: upgraded(part, new.get(key)) for key, part in old.items() if key != "reads"}
    if (old.get("floor"), new.get("floor")) == ("mean", "auto"):
        # That was the default, which the stored weights keep.
        result["floor"] = "auto"
    if "reads" in old:
        # It left out what a function writes to, and had an entry for each "variable.attribute".
        result["reads"] = reads = dict(new.get("reads", {}))
        for key, part in old["reads"].items():
            name, _, attribute = key.partition(".")
            if attribute and isinstance(holder := reads.get(name), dict):
                reads[name] = {**holder, attribute: upgraded(part, holder.get(attribute, part))}
            else:
                reads[name] = upgraded(part, reads.get(name))
    return result
