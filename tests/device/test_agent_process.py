"""What latpred makes of an agent that is slow to answer, or is killed."""

from contextlib import closing

import pytest

from latpred.device import agent_process
from latpred.device.transports.local import LocalTransport
from latpred.errors import MeasurementError
from latpred.profiles.target import Target

# The real supervisor, with little patience, over a server that runs `work` for each request.
MAIN = """import os, signal, sys, time
from latpred_agent.agent import supervisor
from latpred_agent.agent.protocol.frames import read_frame, write_frame
if not sys.argv[1:]:
    supervisor._ABANDONED_S = 2
    supervisor.main()
write_frame(sys.stdout.buffer, None)
while True:
    if "action" in read_frame(sys.stdin.buffer)[0]:
        {work}
    write_frame(sys.stdout.buffer, {{"answered": True}})
"""


def answer_after(work, monkeypatch):
    zipapp = agent_process.agent_zipapp(MAIN.format(work=work))
    monkeypatch.setattr(agent_process, "agent_zipapp", lambda: zipapp)
    monkeypatch.setattr(agent_process, "_KEEP_ALIVE_S", 0.1)
    with closing(agent_process.AgentProcess(Target("local"), LocalTransport())) as agent:
        return agent.ask({"action": "health"}, b"", 60)


def test_a_long_request_is_not_taken_for_a_lost_connection(monkeypatch):
    assert answer_after("time.sleep(2.5)", monkeypatch) == {"answered": True}


def test_a_runtime_that_is_killed_points_to_memory(monkeypatch):
    with pytest.raises(MeasurementError, match="memory ran out"):
        answer_after("os.kill(os.getpid(), signal.SIGKILL)", monkeypatch)
