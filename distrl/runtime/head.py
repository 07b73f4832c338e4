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


def serve(options: dict[str, Any], answer: int) -> None:
    try:
        ray.init("local", include_dashboard=False, log_to_driver=False, **options)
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
