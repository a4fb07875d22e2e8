"""tickwell keeps time, and a Dask cluster does the work."""

from concurrent.futures import Executor

from distributed import Client, LocalCluster

import tickwell


def total(shard: int) -> int:
    return sum(range(shard * 1000, (shard + 1) * 1000))


def report(cluster: Executor) -> None:
    print("total:", sum(cluster.map(total, range(8))))


def main() -> None:
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local,
        Client(local) as client,
        tickwell.ScheduledExecutor() as executor,
    ):
        cluster = client.get_executor()
        print("one shard:", executor.schedule(0.1, total, 0, run_on=cluster).result())
        # Fanning out waits for the cluster, so it belongs on a worker thread, not on the loop.
        executor.schedule_at_fixed_rate(
            0.2, report, cluster, times=2, run_on=tickwell.blocking()
        ).result()


if __name__ == "__main__":
    main()
