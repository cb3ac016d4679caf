import subprocess
import sys
from pathlib import Path

import pytest

from mcpmint_types import REVISIONS, revision

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", REVISIONS)
def test_the_notes_client_uses_the_notes_server(name):
    lines = subprocess.check_output([sys.executable, EXAMPLES / "notes_client.py", name], text=True).splitlines()
    assert lines[:3] == [f"Speaking {name}", "Tools: add search delete", "Note 1: Milk and flour"]
    if "elicitation/create" in revision(name).methods:
        assert lines[3:] == ["Delete 'Shopping'? Yes.", "Deleted", "Left: []"]
    else:
        assert lines[3:] == [
            "This client cannot ask the user, so nothing was deleted",
            'Left: [{"id":1,"title":"Shopping"}]',
        ]
