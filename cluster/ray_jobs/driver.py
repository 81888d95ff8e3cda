"""What Ray Jobs runs on the cluster: `python -m cluster.ray_jobs.driver SETTINGS_AS_JSON OUT WORDS...`."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from cad_avqa.errors import UserError
from cad_avqa.progress import say
from cad_avqa.quiet_ray import ray_session
from cad_avqa.records import from_plain
from cad_avqa.storage import explained
from cad_avqa.training import stopping
from cad_avqa.training.creation import check_free
from cad_avqa.training.run import Run
from cluster.job import Job
from cluster.local import cad_command
from cluster.ray_jobs.capacity import Need, Resources
from cluster.ray_jobs.referee import News, Referee
from cluster.ray_jobs.settings import RaySettings

REPLACEMENT_SECONDS = 600
"""How long a running job waits for a lost node to be replaced, and one try at placing the ranks may take."""
PLACEMENT_RETRIES = 5


def drive(job: Job, settings: RaySettings) -> int:
    with ray_session():
        need = _need(job, settings)
        while not need.is_met(_cluster(), settings.wait_for_nodes):
            time.sleep(1)
            if stopping.requested.is_set():
                return stopping.STOPPED
        if job.trains:
            return _train(job, settings, need)
    return os.execv(sys.executable, cad_command(job.words))  # `prepare` joins the cluster by itself


def _need(job: Job, settings: RaySettings) -> Need:
    tasks = settings.tasks(job)
    each = {"CPU": settings.cpus_per_task or 1, "GPU": settings.gpus // tasks}
    return Need(settings.nodes, settings.nodes * tasks, {name: size for name, size in each.items() if size})


def _cluster() -> list[Resources]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _train(job: Job, settings: RaySettings, need: Need) -> int:
    import ray

    run, context = Run(Path(job.place.path)), ray.get_runtime_context()
    if job.words[0] == "resume":
        run.about()  # refuses what is no run, before a log is made in it
    elif not run.exists():
        check_free(run.path)
    if not settings.gpus and any("GPU" in node for node in _cluster()):
        say("This cluster has GPUs, and the job asks for none; --gpus-per-node would use them.")
    folder = run.path / "ray" / f"job-{time.strftime('%Y%m%d-%H%M%S')}-{context.get_job_id()}"
    with explained(folder):
        folder.mkdir(parents=True)
    beside_driver = ray.remote(num_cpus=0, label_selector={"ray.io/node-id": context.get_node_id()})
    referee = beside_driver(Referee).remote(job.place, folder / "restarts", settings.retries)
    patience = max(settings.wait_for_nodes, REPLACEMENT_SECONDS)

    # In the main thread Ray Train would take over Ctrl-C, and abort without a save.
    fitting = ThreadPoolExecutor().submit(_trainer(job, need, referee, folder, patience).fit)
    while True:
        ended, stop = bool(wait([fitting], timeout=0.5).done), stopping.requested.is_set()
        news: News = ray.get(referee.tell.remote(stop))
        _show(news.output, folder / "ranks.log")
        if ended or (stop and not news.running):
            break
        need.is_met(_cluster(), patience)
    if ended and (error := fitting.exception()):
        say(f"cad: Ray Train could not keep the ranks running: {error}")
    if news.mistaken:
        return stopping.MISTAKE
    if run.weights.exists():
        return 0
    return stopping.STOPPED if stop else 1


def _show(output: bytes, log: Path) -> None:
    """Ray's copy of the log ends with the cluster; this one stays with the run."""
    if output:
        os.write(sys.stderr.fileno(), output)
        with suppress(OSError), log.open("ab") as file:  # a full disk is for the ranks to report
            file.write(output)


def _trainer(job: Job, need: Need, referee: Any, folder: Path, patience: float) -> Any:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    from cluster.ray_jobs.rank import RanksJoinByThemselves, run_rank

    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(patience)
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # one more process, whose news no rank would read
    working_folder = str(Path.cwd())
    return DataParallelTrainer(
        lambda: run_rank(job.words, working_folder, referee),
        backend_config=RanksJoinByThemselves(),
        scaling_config=ScalingConfig(
            num_workers=need.tasks,
            use_gpu="GPU" in need.each,
            resources_per_worker=dict(need.each),
            placement_strategy="SPREAD" if need.nodes > 1 else "PACK",
        ),
        run_config=RunConfig(
            name=folder.name,
            storage_path=str(folder.parent),
            # The referee ends the restarts: it can see whether they get anywhere.
            failure_config=FailureConfig(max_failures=-1, controller_failure_limit=PLACEMENT_RETRIES),
        ),
    )


def main(settings: str, out: str, *words: str) -> int:
    stopping.listen()
    try:
        return drive(Job(words, out), from_plain(RaySettings, json.loads(settings), "The job's request"))
    except UserError as error:
        say(f"cad: error: {error}")
        return stopping.MISTAKE


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # Ray Train's thread may still be waiting for nodes
