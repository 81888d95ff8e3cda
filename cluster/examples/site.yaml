# What every job on one Slurm cluster shares: cad submit slurm --config site.yaml -- ...
partition: gpu
account: my-project
gpus_per_node: 8
cpus_per_task: 8
mem: 256G
time: 12:00:00
setup:
  - module load cuda
  - export HF_HUB_OFFLINE=1
sbatch:
  - qos=normal
