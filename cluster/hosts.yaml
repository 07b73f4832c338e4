# Your own Linux hosts, over SSH. Fill in the addresses and the user, then from the checkout's root:
#   ray up cluster/hosts.yaml
# The recipe is in docs/launching.md.
# `ray up` and `ray down` end every Ray process of this user on these hosts.
cluster_name: distrl
auth_mode: token

provider:
  type: local
  # Addresses on a private network: Ray's traffic is not encrypted.
  head_ip: 192.0.2.1 # the host with the GPU
  worker_ips: [192.0.2.2, 192.0.2.3]
auth:
  ssh_user: REPLACE
  ssh_private_key: ~/.ssh/distrl # copied to the head, so make one just for this cluster

# Not the whole checkout: Ray reads every mounted file to hash it, even excluded ones.
file_mounts:
  ~/checkout/distrl: distrl
  ~/checkout/configs: configs
  ~/checkout/pyproject.toml: pyproject.toml
  ~/checkout/constraints.txt: constraints.txt
  ~/checkout/README.md: README.md
rsync_exclude: ["**/__pycache__"]

# Every host needs rsync and the same release of Python 3.14, with venv.
setup_commands:
  - python3.14 -m venv ~/distrl-venv
  - cd ~/checkout && ~/distrl-venv/bin/pip install -c constraints.txt -e '.[cluster]'
  - grep -q distrl-venv ~/.bashrc || echo 'export PATH=~/distrl-venv/bin:$PATH' >> ~/.bashrc

# `ray job stop` waits 3 s by default, and distrl needs up to 15 s to save.
# Ray's default autoscaler (v2) counts the head as a worker here, and so leaves one host unused.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    RAY_enable_autoscaler_v2=0
    RAY_JOB_STOP_WAIT_TIME_S=20 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
