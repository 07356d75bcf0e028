"""`unsal serve`: its throughput against `unsal predict`, and its statuses and memory under mixed requests.

    python benchmarks/serving.py PHOTOS MODEL_FILE [--only throughput mixed] [--photo-count 60] [--quality fast]

Crops of PHOTOS, of 400 x 300 pixels, are sent. The mixed requests run the DINOv2 model at an input size of 56.
"""

import argparse
import io
import os
import re
import secrets
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
import psutil
from crops import write_crops
from measure import UNSAL, measure_command
from PIL import Image

from unsal.learner.model import Model
from unsal.learner.quality import DEFAULT_QUALITY

CLIENT_COUNT, OVERLOAD_CLIENT_COUNT = 8, 64
ROUND_COUNT, REQUESTS_PER_ROUND = 10, 200  # the last OVERLOAD_CLIENT_COUNT of a round are simultaneous
SMALL_INPUT_SIZE = 56

type Sender = Callable[[bytes], int | str]  # sends a request with a photo, and returns the status


@contextmanager
def start_server(model_path: Path, *options: str) -> Iterator[tuple[psutil.Popen, httpx.Client]]:
    """Yield the process of `unsal serve`, and a client that has its token."""
    token = secrets.token_hex()
    command = [UNSAL, "serve", "--model", model_path, "--port", "0", *options]
    with psutil.Popen(command, env=os.environ | {"UNSAL_TOKEN": token}, stdout=subprocess.PIPE, text=True) as process:
        try:
            origin = re.findall(r"http://[\d.:]+", process.stdout.readline())[0]
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=origin, headers=headers, trust_env=False, timeout=600) as client:
                yield process, client
        finally:
            process.terminate()


def compare_throughput(source_directory: Path, model_path: Path, directory: Path, count: int, quality: str) -> None:
    """Print both rates without start-up, which the first CLIENT_COUNT photos include."""
    usages = []
    for photo_count in (CLIENT_COUNT, CLIENT_COUNT + count):
        photos = write_crops(source_directory, directory / f"photos-{photo_count}", photo_count)
        masks = directory / f"masks-{photo_count}"
        usages.append(
            measure_command(UNSAL, "predict", photos, "--out", masks, "--model", model_path, "--quality", quality)
        )
    predict_seconds = usages[1].wall_seconds - usages[0].wall_seconds
    predict_cpu_seconds = usages[1].cpu_seconds - usages[0].cpu_seconds
    paths = sorted(photos.iterdir())
    with start_server(model_path) as (process, client), ThreadPoolExecutor(CLIENT_COUNT) as clients:

        def request_mask(path: Path) -> bytes:
            return client.post(f"/predict?quality={quality}", content=path.read_bytes()).raise_for_status().content

        results = list(clients.map(request_mask, paths[:CLIENT_COUNT]))
        start_time, start_cpu_seconds = time.monotonic(), sum(process.cpu_times()[:2])
        results += clients.map(request_mask, paths[CLIENT_COUNT:])
        seconds, cpu_seconds = time.monotonic() - start_time, sum(process.cpu_times()[:2]) - start_cpu_seconds
    equal_count = sum(
        np.array_equal(Image.open(io.BytesIO(result)), Image.open(masks / f"{path.stem}.png"))
        for path, result in zip(paths, results, strict=True)
    )
    print("| Photos for each | predict | serve | Ratio |\n|---|---|---|---|")
    for unit, baseline, value in (
        ("second", predict_seconds, seconds),
        ("CPU second", predict_cpu_seconds, cpu_seconds),
    ):
        print(f"| {unit} | {count / baseline:.2f} | {count / value:.2f} | {baseline / value:.2f} |")
    print(f"\nIdentical masks: {equal_count} of {len(paths)}\n", flush=True)


def create_senders(client: httpx.Client) -> dict[str, Sender]:
    """Return a function for each type of request."""
    Image.new("1", (10_000, 10_000)).save(large_png := io.BytesIO(), "PNG")
    large_body = bytes(6_000_000)

    def post(**options: Any) -> int:
        return client.post("/predict", **options).status_code

    def send_on_socket(photo: bytes, fraction: float, reads_response: bool = True) -> int | str:
        with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
            headers = f"Host: localhost\r\nAuthorization: {client.headers['authorization']}\r\n"
            head = f"POST /predict HTTP/1.1\r\n{headers}Content-Length: {len(photo)}\r\n\r\n"
            connection.sendall(head.encode() + photo[: int(len(photo) * fraction)])
            return int(connection.recv(12)[-3:]) if reads_response else "closed"

    return {
        "Map": lambda photo: post(content=photo),
        "Cut-out, as a form": lambda photo: post(files={"photo": photo}, data={"kind": "cutout"}),
        "Not an image": lambda photo: post(content=photo[::-1]),
        "Truncated JPEG": lambda photo: post(files={"photo": photo[: len(photo) // 2]}),
        "Invalid option": lambda photo: post(content=photo, params={"kind": "mask"}),
        "Wrong token": lambda photo: post(content=photo, headers={"Authorization": "Bearer wrong"}),
        "Too many pixels": lambda _: post(content=large_png.getvalue()),
        "Too many bytes": lambda _: post(content=large_body),
        "Too many bytes, chunked": lambda _: post(content=[large_body]),
        "Abandoned": partial(send_on_socket, fraction=0.5, reads_response=False),
        "Stalled, with a timeout of 1 s": partial(send_on_socket, fraction=0.5),
        "Overload": partial(send_on_socket, fraction=1),  # httpx is slow with many threads
    }


def send_mixed_requests(photos: Sequence[bytes], model_path: Path) -> None:
    """Print the server's memory after each round, and the statuses and latency of each type of request."""
    rng, latencies = np.random.default_rng(0), defaultdict(list)
    with start_server(model_path, "--max-megabytes=5", "--max-queue=16", "--upload-timeout=1") as (process, client):
        senders = create_senders(client)
        names = [name for name in senders if name != "Overload"]

        def send_request(name: str, photo_index: int) -> tuple[str, int | str, float]:
            start_time = time.monotonic()
            return name, senders[name](photos[photo_index]), time.monotonic() - start_time

        print("| Requests | Resident MB, without mapped files | Open files | Threads |\n|---|---|---|---|")
        for round_index in range(ROUND_COUNT):
            mixed_names = rng.choice(names, REQUESTS_PER_ROUND - OVERLOAD_CLIENT_COUNT).tolist()
            overload_names = ["Overload"] * OVERLOAD_CLIENT_COUNT
            for client_count, batch in ((CLIENT_COUNT, mixed_names), (OVERLOAD_CLIENT_COUNT, overload_names)):
                photo_indices = rng.integers(len(photos), size=len(batch))
                with ThreadPoolExecutor(client_count) as clients:
                    for name, status, seconds in clients.map(send_request, batch, photo_indices):
                        latencies[name, status].append(seconds)
            assert client.get("/health").json()["request_count"] == 0
            memory = process.memory_info()
            usage = f"{(memory.rss - memory.shared) / 1e6:.0f} | {process.num_fds()} | {process.num_threads()}"
            print(f"| {(round_index + 1) * REQUESTS_PER_ROUND:,} | {usage} |", flush=True)
    print("\n| Request | Status | Count | Median ms | Maximum ms |\n|---|---|---|---|---|")
    for (name, status), seconds in sorted(latencies.items()):
        print(f"| {name} | {status} | {len(seconds)} | {np.median(seconds) * 1e3:.0f} | {max(seconds) * 1e3:.0f} |")


def save_small_model(model_path: Path, output_path: Path) -> Path:
    """Save the same weights with a small input size, at which thousands of predictions take minutes."""
    network = Model.load(model_path, "cpu").network
    network.config = replace(network.config, size=SMALL_INPUT_SIZE)
    network.backbone.set_input_size((SMALL_INPUT_SIZE, SMALL_INPUT_SIZE))  # resamples the position embedding
    Model(network, SMALL_INPUT_SIZE).save(output_path)
    return output_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--only", nargs="+", choices=("throughput", "mixed"), default=("throughput", "mixed"))
    parser.add_argument("--photo-count", type=int, default=60)
    parser.add_argument("--quality", default=DEFAULT_QUALITY, help="of the throughput comparison")
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        directory = Path(name)
        if "throughput" in arguments.only:
            compare_throughput(arguments.photos, arguments.model, directory, arguments.photo_count, arguments.quality)
        if "mixed" in arguments.only:
            photos = sorted(write_crops(arguments.photos, directory / "mixed", 50).iterdir())
            small_model_path = save_small_model(arguments.model, directory / "small.safetensors")
            send_mixed_requests([path.read_bytes() for path in photos], small_model_path)


if __name__ == "__main__":
    main()
