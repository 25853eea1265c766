# The real readers of the deployment exports, for the long tests. Source it as root, with the
# virtual environment active and $scratch naming a folder that is removed afterwards.
readers=(libjemalloc2 munge slurm-client slurmctld slurmd systemd)
if ! dpkg -s "${readers[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${readers[@]}" >/dev/null
fi
micromamba create -q -y -p "$scratch/readers" -c conda-forge docker-compose kubernetes-client
export PATH=$PATH:/usr/sbin:$scratch/readers/bin
pip install -q dask-jobqueue gunicorn kubernetes-validate
