"""A private Ray head, as a process that ends, with all of Ray, when its standard input closes.

That also happens when the run is killed, so nothing is left behind.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from typing import Any

import psutil
import ray

# One node with a handful of roles needs none of this bookkeeping, which costs 3% of a core.
_QUIET = {
    "enable_metrics_collection": False,
    "event_stats": False,
    "task_events_report_interval_ms": 0,
    "raylet_report_resources_period_milliseconds": 1000,
}


def serve(options: dict[str, Any], answer: int) -> None:
    """Starts Ray, writes its address to the file descriptor `answer`, and waits."""
    try:
        ray.init(
            "local", include_dashboard=False, log_to_driver=False, _system_config=_QUIET, **options
        )
        os.write(answer, f"{ray.get_runtime_context().gcs_address}\n".encode())
        sys.stdin.read()
    finally:
        # Ray's own shutdown takes seconds, and a stopped worker would survive it.
        processes = psutil.Process().children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(options["_temp_dir"], ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]), int(sys.argv[2]))
