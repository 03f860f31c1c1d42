"""What the files in deploy/ promise. Their commands are run in workflows/test_batch_cluster.py."""

import re

import yaml

from tests.support.services import COMPOSE, DEPLOY


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for service in COMPOSE["services"].values() for port in service.get("ports", ())]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)


def test_the_image_does_not_run_as_root():
    final_stage = (DEPLOY / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert int(re.findall(r"^USER (\d+)$", final_stage, re.MULTILINE)[-1]) > 0


def test_kubernetes_keeps_the_scheduler_inside_its_namespace():
    text = (DEPLOY / "kubernetes/cluster.yaml").read_text()
    specs = {entry["kind"]: entry.get("spec") for entry in yaml.safe_load_all(text)}
    assert specs["DaskCluster"]["scheduler"]["service"]["type"] == "ClusterIP"
    assert specs["NetworkPolicy"]["podSelector"] == {}
    peers = [peer for rule in specs["NetworkPolicy"]["ingress"] for peer in rule["from"]]
    assert all(peer == {"podSelector": {}} or peer["namespaceSelector"] for peer in peers)
