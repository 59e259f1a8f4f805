"""Print the requirements of the package and its tests, each held at the least version allowed."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
own = project["tool"]["hatch"]["metadata"]["hooks"]["custom"]
for_tests = project["project"]["optional-dependencies"]["test"]
for requirement in (*own["dependencies"], *own["compilers"], *for_tests):
    is_test_tool = requirement.startswith(("pytest", "hypothesis"))
    print(requirement if is_test_tool else requirement.replace(">=", "=="))
