# Your own machines, over ssh. Fill in the addresses and the login, then, in this directory:
#
#   ray up cluster.yaml
#   paretune cluster submit cluster.yaml SPACE.yaml
#
# Every machine needs Linux, rsync, and uv or any python3 with venv. See docs/cluster.md.
cluster_name: paretune

provider:
  type: local
  head_ip: YOUR_HEAD_IP
  worker_ips: [YOUR_WORKER_IP]
  # external_head_ip: 203.0.113.7  # if you reach the head at another address than the workers do

auth:
  ssh_user: YOUR_LOGIN
  # `ray up` copies this key to the head, which logs in to the workers with it.
  # Make one for the cluster alone, with no passphrase.
  ssh_private_key: ~/.ssh/paretune

# Leave min_workers and max_workers unset: a machine that Ray scales down does not return.

auth_mode: token

file_mounts:
  ~/.paretune/source/search: search
  ~/.paretune/source/scripts: scripts
  ~/.paretune/source/.python-version: .python-version
  ~/.paretune/source/pyproject.toml: pyproject.toml
  ~/.paretune/source/constraints.txt: constraints.txt
  ~/.paretune/source/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  - ~/.paretune/source/scripts/install ~/.paretune/venv
  # Only these two commands go on PATH, so that the login keeps its own Python.
  - mkdir -p ~/.paretune/bin && ln -sf ../venv/bin/ray ../venv/bin/paretune ~/.paretune/bin/
  - grep -qsF .paretune/bin ~/.bashrc || printf '\nexport PATH="$HOME/.paretune/bin:$PATH"\n' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Under Ray's default autoscaler, v2, `ray up` succeeds but these workers never join.
  # Ray sends one usage report even when told not to, so its URL is a closed local port.
  # Without --node-ip-address, a head with several networks can pick an address that the workers cannot reach.
  - >-
    ulimit -n hard; RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --node-ip-address="$(grep -Po '"head_ip": "\K[^"]+' ~/ray_bootstrap_config.yaml)"
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  # Nodes may have different patch releases of Python.
  - ulimit -n hard; RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor ray start --address="$RAY_HEAD_IP:6379"
