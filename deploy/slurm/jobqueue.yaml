# Copy this to ~/.config/dask/, and fill in your site's queue, account and network.
jobqueue:
  slurm:
    name: tensortap
    queue: null
    account: null
    interface: null # the network between the nodes, such as ib0
    walltime: "01:00:00"
    # One SLURM job holds this many workers, each with one thread.
    cores: 8
    processes: 8
    memory: 32GB
    worker-extra-args: ["--dashboard-address", "127.0.0.1:0"]
