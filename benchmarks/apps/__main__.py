"""Calls APP's FUNCTION with a JSON list of arguments, and leaves the result in result.json."""

import json
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    app, function, arguments = sys.argv[1:]
    result = getattr(import_module(f"benchmarks.apps.{app}_app"), function)(*json.loads(arguments))
    Path("result.json").write_text(json.dumps(result))
