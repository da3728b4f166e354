"""Run a scan on a SLURM cluster, with one Dask worker for each GPU.

Only this process writes the results, so the workers need jaxpost but no shared file system.
"""

import argparse

from dask_jobqueue import SLURMCluster

import jaxpost as jp


def gpu_cluster(queue: str, interface: str | None) -> SLURMCluster:
    """Each job is one worker process, and SLURM shows it one GPU."""
    return SLURMCluster(
        queue=queue,
        interface=interface,
        cores=4,
        processes=1,
        memory="16GB",
        walltime="04:00:00",
        job_extra_directives=["--gpus=1"],
        scheduler_options={"dashboard_address": None},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the scan file")
    parser.add_argument("--out", required=True, help="the folder for the results")
    parser.add_argument("--gpus", type=int, default=8)
    parser.add_argument("--queue", default="gpu", help="the SLURM partition")
    parser.add_argument("--interface", help="the network that the nodes share, such as ib0")
    options = parser.parse_args()
    with gpu_cluster(options.queue, options.interface) as cluster, cluster.get_client() as client:
        # Unlike a fixed number of jobs, this replaces those that reach their wall time.
        cluster.adapt(minimum_jobs=options.gpus, maximum_jobs=options.gpus)
        print(jp.scan(options.file, options.out, scheduler=client).histogram)


if __name__ == "__main__":
    main()
