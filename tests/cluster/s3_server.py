"""moto's S3 server on loopback, and the environment that keeps its clients there."""

import json
import logging
import re
from contextlib import contextmanager

import boto3
import requests
from cluster.hosts import CHECKOUT
from moto.server import ThreadedMotoServer

BUCKET = "results"
SECRET_KEY = "dummy/secret+key"


def make_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


def read_documented_policy():
    policy = re.search(r"```json\n(.*?)```", (CHECKOUT / "docs/cluster.md").read_text(), re.DOTALL)[1]
    return json.loads(policy.replace("YOUR_BUCKET", BUCKET))


@contextmanager
def serve_s3(monkeypatch):
    """Yield a boto3 client of a server that has one empty bucket."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    for name, value in make_environment(endpoint).items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    try:
        client = boto3.Session().client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket=BUCKET)
        yield client
    finally:
        requests.post(f"{endpoint}/moto-api/reset")
        server.stop()


@contextmanager
def enforce_policy(client, policy, monkeypatch):
    """Give the environment the keys of a user who has only `policy`."""
    endpoint = client.meta.endpoint_url
    iam = boto3.Session().client("iam", endpoint_url=endpoint)
    iam.create_user(UserName="head")
    iam.put_user_policy(UserName="head", PolicyName="head", PolicyDocument=json.dumps(policy))
    key = iam.create_access_key(UserName="head")["AccessKey"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", key["SecretAccessKey"])
    requests.post(f"{endpoint}/moto-api/reset-auth", data="0")
    try:
        yield
    finally:
        requests.post(f"{endpoint}/moto-api/reset-auth", data="inf")
