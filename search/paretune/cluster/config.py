"""What a Ray cluster file says about the head and how to log in to it."""

import io
import re
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from paretune.errors import InputError, RunError


@dataclass(frozen=True)
class Cluster:
    file: Path
    head: str
    user: str
    key: Path | None
    proxy_command: str | None
    is_cloud: bool
    expected_nodes: int  # those that Ray starts without any demand, including the head


def load_cluster(file: str | Path) -> Cluster:
    path = Path(file)
    config = _read_config(path)
    is_cloud = config["provider"]["type"] != "local"
    head, auth = (
        _query_cloud_head(config, path) if is_cloud else (_get_local_head(config, path), config["auth"])
    )
    key = Path(auth["ssh_private_key"]).expanduser() if auth.get("ssh_private_key") else None
    if key and not key.is_file():
        raise InputError(f"{path}: the ssh_private_key {key} does not exist.")
    return Cluster(
        file=path,
        head=head,
        user=str(auth["ssh_user"]),
        key=key,
        proxy_command=auth.get("ssh_proxy_command"),
        is_cloud=is_cloud,
        expected_nodes=1 + _count_min_workers(config),
    )


def get_default_storage(file: str | Path, name: str) -> str | None:
    """Return the URI of the search `name` under the file's provider.paretune_storage."""
    if not (root := _read_config(Path(file))["provider"].get("paretune_storage")):
        return None
    location, separator, query = str(root).partition("?")
    return f"{location.rstrip('/')}/{name}{separator}{query}"


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    match config:
        case {"provider": {"type": str()}, "auth": {"ssh_user": str() | int()}}:
            if placeholders := sorted(set(re.findall(r"\bYOUR_\w+", yaml.safe_dump(config)))):
                raise InputError(f"Fill in {', '.join(placeholders)} in {path}, then run: ray up {path}")
            return config
    raise InputError(f"{path} is not a Ray cluster file: it needs provider.type and auth.ssh_user.")


def _get_local_head(config: dict[str, Any], path: Path) -> str:
    # Ray's own look-up reads a temporary file that a restart of the client deletes.
    match config["provider"]:
        case {"head_ip": str(head), "worker_ips": list()} as provider:
            return str(provider.get("external_head_ip") or head)
    raise InputError(f"{path} needs provider.head_ip and a list under provider.worker_ips.")


def _query_cloud_head(config: dict[str, Any], path: Path) -> tuple[str, dict[str, Any]]:
    """Return the head's address, and `auth` with the key that Ray made."""
    from ray.autoscaler import sdk

    try:
        with redirect_stdout(io.StringIO()):
            # In this order, because bootstrapping a cluster that is not up would create cloud resources.
            return sdk.get_head_node_ip(config), sdk.bootstrap_config(config)["auth"]
    except Exception as error:  # the cloud libraries share no exception type
        raise RunError(
            f"Cannot find the head ({error}). If the cluster is down, run: ray up {path}"
        ) from None


def _count_min_workers(config: dict[str, Any]) -> int:
    if config["provider"]["type"] == "local":
        count = len(config["provider"]["worker_ips"])
        return min(count, config.get("min_workers", count))
    return sum(
        node_type.get("min_workers", 0) for node_type in config.get("available_node_types", {}).values()
    )
