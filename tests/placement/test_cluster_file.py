import pytest

from latpred.errors import ClusterError
from latpred.placement.cluster import Cluster, Host
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.problem import Link
from latpred.profiles.target import TargetQuery
from tests.conftest import FROZEN

TEXT = (FROZEN / "cluster-1.toml").read_text()
CLUSTER = Cluster(
    hosts={"camera": Host(5.0), "server": Host(TargetQuery("local", "onnxruntime"), 2e9)},
    links={("camera", "server"): Link(20, 5), ("server", "camera"): Link(50, 5)},
    source="camera",
    sink="camera",
)


def read(tmp_path, data):
    path = tmp_path / "my cluster.toml"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_cluster(path)


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        f"# café\n{TEXT}".encode("cp1252"),
        TEXT.replace("gflops", "GFLOPS")
        .replace("[hosts", "[Hosts")
        .replace('"camera"', '"Camera"'),
    ],
    ids=["clean", "bom", "utf-16", "crlf", "cr", "windows-1252", "letter case"],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, data):
    assert read(tmp_path, data) == CLUSTER


def test_a_preset_is_slower_up_than_down(tmp_path):
    links = read(tmp_path, TEXT.replace("up_mbps = 20\ndown_mbps = 50", 'preset = "LTE"')).links
    assert (links["camera", "server"].mbps, links["server", "camera"].mbps) == (5.85, 13.76)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TEXT, "", "is empty"),
        (TEXT, "a = " + "[\n" * 5000, "not valid TOML"),
        (TEXT, "#" * 2_000_000, "at most 1 MB"),
        ('"local"', "local", "not valid TOML.*line"),
        ("gflops", "gflop", "Did you mean 'gflops'"),
        ('source = "camera"', 'source = "camra"', "Did you mean 'camera'"),
        ('source = "camera"', "", "'source' is missing"),
        ('source = "camera"', 'format = 2\nsource = "camera"', "Upgrade"),
        *[
            ("gflops = 5", f"gflops = {bad}", "positive number")
            for bad in (0, -1, "nan", "inf", '"5"', "true")
        ],
        ("gflops = 5", "", "either 'device'"),
        ("gflops = 5", 'gflops = 5\ndevice = "local"', "either 'device'"),
        ("down_mbps = 50", "", "needs one speed"),
        ("latency_ms = 5", "latency_ms = -1", "zero or a positive"),
        ("[[links]]", "[links]", "double brackets"),
        ('"camera", "server"', '"camera", "camera"', "to itself"),
        ('"camera", "server"', '"camera"', "its two hosts"),
        ("[[links]]", "[hosts.spare]\ngflops = 1\n[[links]]", "No link joins 'camera' and 'spare'"),
        ("gflops = 5", "gflops = 5\npower_mw = 0", "'power_mw' in"),
        ('"local"', '"local"\nmethod = "layers"', "Did you mean 'layer'"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(ClusterError, match=f"my cluster.toml: .*{message}"):
        read(tmp_path, TEXT.replace(old, new))
