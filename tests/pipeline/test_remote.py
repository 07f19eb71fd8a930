from latpred.agent.worker.keys import new_key
from latpred.agent.worker.sockets import Sockets
from latpred.pipeline.workers.remote import Remote


def test_a_frame_sent_after_its_host_was_dismissed_does_not_end_the_sockets_thread():
    def ignore(*_):
        pass

    sockets, served = Sockets(new_key()), []
    _, port = sockets.listen("127.0.0.1", 0, ignore)
    remote = Remote("one", ("127.0.0.1", port), sockets, None, ignore)
    sockets.soon(remote.connect)
    sockets.soon(remote.disconnect)
    sockets.soon(lambda: remote.outbox.put({"what": "piece"}, memoryview(b"late")))
    sockets.soon(lambda: served.append("the next job"))
    sockets.stop()
    sockets.serve(ignore)
    assert served == ["the next job"]
