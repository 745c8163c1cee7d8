"""The network families. To add one, subclass `Network`, list it here and select it in `NetworkConfig.family`."""

from paretune.networks.base import Network, NetworkConfig
from paretune.networks.custom import CustomNetwork
from paretune.networks.mlp import SharedBottomMLP

NETWORK_FAMILIES: dict[str, type[Network]] = {"mlp": SharedBottomMLP, "custom": CustomNetwork}


def build_network(config: NetworkConfig) -> Network:
    return NETWORK_FAMILIES[config.family].from_config(config)
