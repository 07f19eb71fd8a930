"""The members of a training run, as a cluster file gives them."""

from latpred.placement.io.cluster_file import read_cluster
from latpred.training.planning import fleet


def test_a_limit_on_the_peak_holds_in_training_and_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet.Member, "profile", None)
    path = tmp_path / "fleet.toml"
    path.write_text(
        'server = "s"\n[hosts.s]\ngflops = 9\n[hosts.c]\ndevice = "local"\npeak_memory_mb = 3\n'
        '[[links]]\nbetween = ["s", "c"]\nmbps = 10\n'
    )
    found = fleet.fleet_of(read_cluster(path), None).with_samples([5])
    assert found.clients[0].memory_bytes == 3e6
    assert ["peak_memory_mb" in text for text in found.warnings] == [True]
