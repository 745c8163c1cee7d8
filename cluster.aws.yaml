# AWS: a small head, and spot GPU workers that scale up from zero with a search's demand.
# This file is checked against Ray's schema and a simulated AWS. It has not run on AWS.
#
# Create the bucket, the security group and the head's role as docs/cluster.md shows, fill them in, then:
#
#   ray up cluster.aws.yaml
#   paretune cluster submit cluster.aws.yaml SPACE.yaml --gpus 4
#   ray down cluster.aws.yaml
#   paretune cluster fetch cluster.aws.yaml NAME    # from the bucket
cluster_name: paretune
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # the disks of stopped nodes are billed
  # `ray down` deletes the head's disk, so each search keeps a copy of its run directory under this URI.
  paretune_storage: s3://YOUR_BUCKET/paretune

auth:
  ssh_user: ubuntu

auth_mode: token

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      <<: &node_defaults
        # Ubuntu 24.04 with NVIDIA's driver.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        # The group that Ray would make opens ssh to the world.
        SecurityGroupIds: [YOUR_SECURITY_GROUP]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 120, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      InstanceType: m6i.xlarge
      # The role that Ray would make has full rights to EC2 and S3.
      IamInstanceProfile: {Name: paretune-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *node_defaults
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}  # remove this line for on-demand workers

file_mounts:
  ~/.paretune/source/search: search
  ~/.paretune/source/scripts: scripts
  ~/.paretune/source/.python-version: .python-version
  ~/.paretune/source/pyproject.toml: pyproject.toml
  ~/.paretune/source/constraints.txt: constraints.txt
  ~/.paretune/source/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  # A new instance holds apt's locks until its first boot is over.
  - cloud-init status --wait >/dev/null; sudo apt-get -qq update && sudo apt-get -qq -o DPkg::Lock::Timeout=600 install python3-venv
  - ~/.paretune/source/scripts/install ~/.paretune/venv
  # Only these two commands go on PATH, so that the login keeps its own Python.
  - mkdir -p ~/.paretune/bin && ln -sf ../venv/bin/ray ../venv/bin/paretune ~/.paretune/bin/
  - grep -qsF .paretune/bin ~/.bashrc || printf '\nexport PATH="$HOME/.paretune/bin:$PATH"\n' >> ~/.bashrc

head_setup_commands:
  - ~/.paretune/source/scripts/install ~/.paretune/venv aws

head_start_ray_commands:
  - ray stop
  # The autoscaler is the one that cluster.yaml uses, and that the tests run.
  # Ray sends one usage report even when told not to, so its URL is a closed local port.
  - >-
    ulimit -n hard; RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  # Nodes may have different patch releases of Python.
  - ulimit -n hard; RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor ray start --address="$RAY_HEAD_IP:6379"
