"""What a killed process leaves behind is removed, and nothing else is."""

import re
import subprocess
import sys
from pathlib import Path

import latpred
from latpred.files import write_atomically
from latpred.scratch import ScratchFolder

HOLDER = """
import pathlib, sys
from latpred.files import writing_atomically
from latpred.scratch import ScratchFolder
with ScratchFolder(sys.argv[1]) as folder, writing_atomically(pathlib.Path(sys.argv[1], "out")):
    pathlib.Path(folder, "weights").touch()
    print(flush=True)
    sys.stdin.read()
"""


def test_a_folder_and_a_partial_file_stay_while_their_process_lives_and_no_longer(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        held = set(tmp_path.rglob("*"))
        assert {x.suffix for x in tmp_path.iterdir()} == {"", ".partial"}
        ScratchFolder(tmp_path).cleanup()
        assert set(tmp_path.rglob("*")) == held
        holder.kill()
    write_atomically(tmp_path / "out", b"whole")
    assert [x.name for x in tmp_path.iterdir()] == ["out"]


def test_this_processs_own_folders_and_what_is_not_latpreds_stay(tmp_path):
    for name in ("latpred-notes", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere" / ".latpred-lock").touch()
    (tmp_path / "latpred-link").symlink_to(tmp_path / "elsewhere")
    for name in ("latpred-notes/todo", "latpred-file", ".video.partial", ".latpred-my.partial"):
        (tmp_path / name).touch()
    before = set(tmp_path.rglob("*"))
    with ScratchFolder(tmp_path) as first, ScratchFolder(tmp_path):
        assert Path(first).is_dir()
    assert set(tmp_path.rglob("*")) == before


def test_latpred_makes_its_temporary_folders_in_no_other_way():
    """The agent's bootstrap comes before the module, and a worker's store lies inside a folder."""
    sources = Path(latpred.__file__).parent.rglob("*.py")
    makers = {x.name for x in sources if re.search("TemporaryDirectory|mkdtemp", x.read_text())}
    assert makers == {"scratch.py", "agent_process.py", "loading.py"}
