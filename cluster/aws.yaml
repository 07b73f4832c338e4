# A GPU head and optional spot workers on AWS. Fill in each REPLACE, then from the checkout's root:
#   ray up cluster/aws.yaml
# The recipe is in docs/launching.md.
cluster_name: distrl
auth_mode: token
max_workers: 4

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # stopped nodes keep their disks, and the bill for them
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: g6.4xlarge # one L4, 16 vCPUs, 64 GiB
      ImageId: &image ami-REPLACE # Ubuntu 24.04 with the NVIDIA driver
      # Without a group of your own, Ray makes one that opens SSH to the whole internet.
      SecurityGroupIds: &groups [sg-REPLACE]
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3}
  actors:
    # The head's own cores keep this GPU busy. If a run's bottleneck is the actors, raise
    # min_workers: actors fill the nodes that exist, and ask for no more.
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: c7i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SecurityGroupIds: *groups
      BlockDeviceMappings: *disks

# Not the whole checkout: Ray reads every mounted file to hash it, even excluded ones.
file_mounts:
  ~/checkout/distrl: distrl
  ~/checkout/configs: configs
  ~/checkout/pyproject.toml: pyproject.toml
  ~/checkout/constraints.txt: constraints.txt
  ~/checkout/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # torch.compile needs a compiler. Ubuntu's Python is too old for distrl, so uv fetches another.
  - >-
    sudo apt-get update &&
    sudo apt-get -o DPkg::Lock::Timeout=600 install -y g++ python3-venv
  - python3 -m venv ~/uv && ~/uv/bin/pip install uv
  - ~/uv/bin/uv venv --allow-existing --seed --python 3.14 ~/distrl-venv
  - cd ~/checkout && ~/distrl-venv/bin/pip install -c constraints.txt -e '.[cluster,s3]' boto3
  - grep -q distrl-venv ~/.bashrc || echo 'export PATH=~/distrl-venv/bin:$PATH' >> ~/.bashrc
head_setup_commands: [] # Ray's default installs boto3 without the constraints

# `ray job stop` waits 3 s by default, and distrl needs up to 15 s to save.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    RAY_JOB_STOP_WAIT_TIME_S=20 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
