"""cluster.yaml and cluster.aws.yaml, and what paretune reads from such files."""

import json
import tempfile
from fnmatch import fnmatch

import boto3
import pytest
import yaml
from botocore.client import BaseClient
from cluster.hosts import CHECKOUT
from cluster.s3_server import BUCKET, read_documented_policy
from moto import mock_aws
from ray.autoscaler import sdk, tags
from ray.autoscaler._private.providers import _clear_provider_cache, _get_node_provider
from ray.autoscaler._private.util import prepare_config, validate_config

from paretune.cluster.config import get_default_storage, load_cluster
from paretune.cluster.service import _make_entrypoint
from paretune.errors import InputError, RunError

LOCAL_CONFIG = (
    "provider: {type: local, head_ip: 10.0.0.1, worker_ips: [10.0.0.2, 10.0.0.3]}\nauth: {ssh_user: ann}\n"
)


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster.aws.yaml"])
def test_file_is_valid_and_requires_authentication(name):
    config = prepare_config(yaml.safe_load((CHECKOUT / name).read_text()))
    validate_config(config)
    assert all((CHECKOUT / source).exists() for source in config["file_mounts"].values())
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_both_files_install_the_same():
    local, aws = (
        yaml.safe_load((CHECKOUT / name).read_text()) for name in ("cluster.yaml", "cluster.aws.yaml")
    )
    assert local["file_mounts"] == aws["file_mounts"]
    assert local["setup_commands"] == aws["setup_commands"][1:]


def test_local_provider(tmp_path):
    (tmp_path / "local.yaml").write_text(
        LOCAL_CONFIG.replace("local,", "local, external_head_ip: gate.example,")
    )
    cluster = load_cluster(tmp_path / "local.yaml")
    assert (cluster.head, cluster.user, cluster.expected_nodes) == ("gate.example", "ann", 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((CHECKOUT / "cluster.yaml").read_text(), "Fill in YOUR_HEAD_IP, YOUR_LOGIN, YOUR_WORKER_IP"),
        ((CHECKOUT / "cluster.aws.yaml").read_text(), "Fill in YOUR_BUCKET, YOUR_SECURITY_GROUP"),
        ("data: table.csv\nheads: [y]", "not a Ray cluster file"),
        ("provider: [", "not valid YAML"),
        (LOCAL_CONFIG.replace("head_ip", "head"), "needs provider.head_ip"),
        (LOCAL_CONFIG.replace("ann", "ann, ssh_private_key: no/such/key"), "does not exist"),
    ],
    ids=["placeholders", "aws placeholders", "space file", "broken", "no head", "no key"],
)
def test_invalid_file_is_rejected(tmp_path, text, message):
    (tmp_path / "invalid.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_cluster(tmp_path / "invalid.yaml")


@pytest.fixture
def aws_file(tmp_path, monkeypatch):
    """cluster.aws.yaml, filled in for a simulated account that is prepared as the docs say."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with mock_aws():
        iam = boto3.client("iam")
        iam.create_role(RoleName="paretune-head", AssumeRolePolicyDocument="{}")
        iam.put_role_policy(
            RoleName="paretune-head",
            PolicyName="workers",
            PolicyDocument=json.dumps(read_documented_policy()),
        )
        iam.create_instance_profile(InstanceProfileName="paretune-head")
        group = boto3.client("ec2", "us-west-2").create_security_group(GroupName="own", Description="own")
        text = (CHECKOUT / "cluster.aws.yaml").read_text().replace("YOUR_SECURITY_GROUP", group["GroupId"])
        (tmp_path / "aws.yaml").write_text(text.replace("YOUR_BUCKET", BUCKET))
        yield tmp_path / "aws.yaml"
    _clear_provider_cache()


def launch(config, node_type, kind):
    provider = _get_node_provider(config["provider"], config["cluster_name"])
    labels = {tags.TAG_RAY_NODE_KIND: kind, tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE}
    (node,) = provider.create_node(
        config["available_node_types"][node_type]["node_config"], labels, 1
    ).values()
    return provider, node


@pytest.mark.filterwarnings("ignore:Could not find AMI")
def test_aws_head_is_found_and_workers_scale(aws_file, monkeypatch):
    with pytest.raises(RunError, match="ray up"):
        load_cluster(aws_file)
    config = sdk.bootstrap_config(yaml.safe_load(aws_file.read_text()))
    workers = config["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["resources"]["GPU"]) == (0, 1)
    _, head = launch(config, "head", tags.NODE_KIND_HEAD)
    cluster = load_cluster(aws_file)
    assert (cluster.head, cluster.expected_nodes) == (head.public_ip_address, 1)
    assert cluster.key.is_file()
    assert get_default_storage(aws_file, "demo") == f"s3://{BUCKET}/paretune/demo"
    assert "--wait-for-workers" in _make_entrypoint("demo", "space.yaml", cluster, ["--gpus", "4"])
    assert [group["GroupName"] for group in head.security_groups] == ["own"]
    assert [role["RoleName"] for role in boto3.client("iam").list_roles()["Roles"]] == ["paretune-head"]

    calls, call = set(), BaseClient._make_api_call
    monkeypatch.setattr(
        BaseClient,
        "_make_api_call",
        lambda client, name, parameters: calls.add(name) or call(client, name, parameters),
    )
    provider, worker = launch(config, "gpu", tags.NODE_KIND_WORKER)
    assert (worker.instance_lifecycle, worker.iam_instance_profile) == ("spot", None)
    assert set(provider.non_terminated_nodes({})) == {head.id, worker.id}
    provider.set_node_tags(worker.id, {tags.TAG_RAY_NODE_STATUS: tags.STATUS_SETTING_UP})
    provider.terminate_nodes([worker.id])
    assert provider.non_terminated_nodes({}) == [head.id]
    allowed = [action for entry in read_documented_policy()["Statement"] for action in entry["Action"]]
    assert "TerminateInstances" in calls
    assert [name for name in calls if not any(fnmatch(f"ec2:{name}", action) for action in allowed)] == []
