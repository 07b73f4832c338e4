# A GPU head and optional spot workers on Google Cloud. Fill in REPLACE, then from the checkout's root:
#   ray up cluster/gcp.yaml
# The recipe is in docs/launching.md.
cluster_name: distrl
auth_mode: token
max_workers: 4

provider:
  type: gcp
  project_id: REPLACE
  region: us-central1
  availability_zone: us-central1-a
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 16, GPU: 1}
    node_config:
      machineType: g2-standard-16 # one L4, 64 GiB
      scheduling: {onHostMaintenance: TERMINATE} # a GPU machine cannot migrate
      # A network of your own: the default one opens SSH and RDP to the whole internet.
      networkInterfaces: &network
        - network: global/networks/distrl
          accessConfigs: [{name: external, type: ONE_TO_ONE_NAT}]
      disks:
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 100
            sourceImage: projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580
  actors:
    # The head's own cores keep this GPU busy. If a run's bottleneck is the actors, raise
    # min_workers: actors fill the nodes that exist, and ask for no more.
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      machineType: c2d-highcpu-16
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE}
      networkInterfaces: *network
      disks:
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 50
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64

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
  - cd ~/checkout && ~/distrl-venv/bin/pip install -c constraints.txt -e '.[cluster,gcs]'
  - grep -q distrl-venv ~/.bashrc || echo 'export PATH=~/distrl-venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  - cd ~/checkout && ~/distrl-venv/bin/pip install -c constraints.txt google-api-python-client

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
