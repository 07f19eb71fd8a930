"""Prints a pip requirement for the lowest version of each dependency in pyproject.toml.

Usage: lowest_versions.py [EXTRA...]
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [line for name in sys.argv[1:] for line in project["optional-dependencies"][name]]
for line in (*project["dependencies"], *extras):
    requirement, semicolon, marker = line.partition(";")
    if not re.search(">=|==", requirement):
        sys.exit(f"{line} declares no lowest version. Give it one with >= in pyproject.toml.")
    print(requirement.replace(">=", "==") + semicolon + marker)
