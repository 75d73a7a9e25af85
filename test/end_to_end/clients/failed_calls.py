"""failed_calls.py LIBRARY DEVICE INPUTS...: makes each call on one instance, and prints what it left as a JSON line."""

import json
import sys

import fxc
from arrays import load_tensors


def attempt(action, *arguments, **keywords):
    try:
        return action(*arguments, **keywords), None
    except fxc.Error as error:
        return None, str(error)


with fxc.load(sys.argv[1], sys.argv[2], threads=2) as model:
    for path in sys.argv[3:]:
        if path == "reset":
            model.reset_state()
            continue
        inputs = {name: array.copy() for name, array in load_tensors(path).items()}
        message = attempt(model, **inputs)[1]
        left = {info.name: attempt(model.get_state, info.name)[0] for info in model.state}
        left |= {info.name: inputs[info.name] for info in model.inputs if info.mutated}
        print(json.dumps([message, {name: None if a is None else a.tolist() for name, a in left.items()}]))
